add_library(gemm_cli STATIC
  ../formats/convert.cc ../formats/file.cc ../formats/npy.cc ../formats/number.cc
  ../formats/text_table.cc
  array.cc axes.cc operand_text.cc result_writer.cc spot_check.cc terminal.cc)
target_link_libraries(gemm_cli PUBLIC gemm_client_static fmt::fmt)

add_executable(gemm-client
  main.cc bench_command.cc host_blas.cc job_commands.cc matrix_commands.cc product_commands.cc
  status_commands.cc json_records.cc text_records.cc)
target_compile_definitions(gemm-client PRIVATE GEMM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemm-client PRIVATE
  gemm_cli CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
