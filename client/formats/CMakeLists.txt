add_library(gemm_formats STATIC
  binary_array.cc checkpoint.cc convert.cc format.cc input_file.cc literal.cc matrix_market.cc npy.cc
  number.cc output_file.cc safetensors.cc safetensors_header.cc scale_names.cc spelling.cc
  tensor_scale.cc text/text_layout.cc text/text_lines.cc
  text/text_numbers.cc text/text_separator.cc text/text_table.cc text/text_writer.cc)
target_link_libraries(gemm_formats PUBLIC gemm_client_static PRIVATE nlohmann_json::nlohmann_json)
