target_sources(gemm_core PRIVATE
  dispatcher.cc fair_share.cc job_table.cc placement.cc scheduler.cc write_backs.cc)
