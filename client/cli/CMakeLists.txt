add_library(gemm_cli STATIC
  advice.cc array.cc axes.cc bench_command.cc grammar.cc help_text.cc host_blas.cc job_commands.cc
  json_records.cc manual.cc matmul_rules.cc matrix_commands.cc operand_text.cc product_commands.cc
  product_operands.cc progress.cc put_command.cc quantised.cc read_flags.cc result_writer.cc run_command.cc
  search_command.cc spot_check.cc status_commands.cc terminal.cc text_records.cc thin_product.cc verify.cc
  ../blas/report.cc)
file(RELATIVE_PATH libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
if(SKBUILD)
  set(libraries .) # The Python package has them all in one folder.
endif()
set_source_files_properties(run_command.cc PROPERTIES
  COMPILE_DEFINITIONS GEMM_LIBRARIES_FROM_PROGRAMS="${libraries}")
target_compile_definitions(gemm_cli PRIVATE GEMM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemm_cli
  PUBLIC gemm_formats fmt::fmt
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_executable(gemm-client main.cc)
target_link_libraries(gemm-client PRIVATE gemm_cli)

add_executable(man_page man_page.cc)
target_link_libraries(man_page PRIVATE gemm_cli)
set_target_properties(man_page PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
set(page "${PROJECT_BINARY_DIR}/gemm-client.1")
add_custom_command(OUTPUT "${page}" COMMAND man_page > "${page}" DEPENDS man_page)
add_custom_target(manual ALL DEPENDS "${page}")
