target_sources(service_tests PRIVATE
  cli_test.cc job_commands_test.cc matrix_commands_test.cc operand_text_test.cc)
