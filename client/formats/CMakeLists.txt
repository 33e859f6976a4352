add_library(gemm_formats STATIC
  archive.cc binary_array.cc checkpoint.cc collection.cc compression.cc convert.cc file_name.cc
  foreign.cc format.cc input_file.cc literal.cc matrix_file.cc matrix_market.cc npy.cc npz.cc number.cc
  output_file.cc raw.cc read_limits.cc safetensors.cc safetensors_header.cc scale_names.cc slice.cc
  spelling.cc tensor_scale.cc
  hdf5/dataset.cc hdf5/hdf5_file.cc hdf5/object.cc
  matlab/mat_elements.cc matlab/mat_reader.cc matlab/mat_writer.cc matlab/matio_support.cc
  matlab/variables.cc
  text/text_layout.cc text/text_lines.cc text/text_numbers.cc text/text_separator.cc
  text/text_table.cc text/text_writer.cc)
target_link_libraries(gemm_formats PUBLIC gemm_client_static PRIVATE gemm_file_libraries)
