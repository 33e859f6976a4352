add_library(gemm_formats STATIC
  binary_array.cc convert.cc file.cc format.cc literal.cc matrix_market.cc npy.cc number.cc
  safetensors.cc spelling.cc text_columns.cc text_header.cc text_layout.cc text_lines.cc
  text_numbers.cc text_sample.cc text_table.cc text_top.cc text_writer.cc)
target_link_libraries(gemm_formats PUBLIC gemm_client_static PRIVATE nlohmann_json::nlohmann_json)
