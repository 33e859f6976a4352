target_sources(core_tests PRIVATE
  fair_share_test.cc join_test.cc scheduler_test.cc)
