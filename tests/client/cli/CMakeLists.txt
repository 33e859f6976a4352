target_sources(service_tests PRIVATE
  bench_command_test.cc cli_test.cc job_commands_test.cc matrix_commands_test.cc
  operand_text_test.cc spot_check_test.cc usability_test.cc verify_test.cc)
