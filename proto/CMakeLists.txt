set(generated
  gemm/v1/gemm.pb.cc gemm/v1/gemm.pb.h gemm/v1/gemm.grpc.pb.cc gemm/v1/gemm.grpc.pb.h)
list(TRANSFORM generated PREPEND "${CMAKE_CURRENT_BINARY_DIR}/")
add_custom_command(OUTPUT ${generated}
  COMMAND protobuf::protoc "-I${CMAKE_CURRENT_SOURCE_DIR}" --cpp_out=. --grpc_out=.
    "--plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>" gemm/v1/gemm.proto
  DEPENDS gemm/v1/gemm.proto
  VERBATIM)
set_source_files_properties(${generated} PROPERTIES COMPILE_OPTIONS -w)

add_library(gemm_wire STATIC ${generated}
  wire/chunk.cc wire/convert.cc wire/pem.cc wire/status.cc)
target_include_directories(gemm_wire SYSTEM PUBLIC "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(gemm_wire PUBLIC gemm_common gRPC::grpc++ protobuf::libprotobuf
  PRIVATE OpenSSL::Crypto)
