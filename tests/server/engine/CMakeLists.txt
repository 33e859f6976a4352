target_sources(core_tests PRIVATE
  plan_checker.cc plan_test.cc)
