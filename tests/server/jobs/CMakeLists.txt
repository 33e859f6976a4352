target_sources(core_tests PRIVATE
  fair_share_test.cc scheduler_test.cc)
