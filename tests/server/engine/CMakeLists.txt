target_sources(core_tests PRIVATE
  forms_test.cc plan_checker.cc plan_test.cc)
