target_sources(gemm_core PRIVATE
  dispatcher.cc fair_share.cc fitting.cc group_placement.cc job_table.cc join.cc partners.cc placement.cc
  routine_placement.cc scheduler.cc write_backs.cc
  fingerprint.cc saved_jobs.cc)
