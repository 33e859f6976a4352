cmake_minimum_required(VERSION 3.16)
project(gemm_stub_example LANGUAGES C CXX)

set(GEMM_PROTO_DIR "${CMAKE_CURRENT_SOURCE_DIR}/../../proto" CACHE PATH "Holds gemm/v1/gemm.proto")
find_package(Protobuf REQUIRED)
find_package(gRPC CONFIG REQUIRED)

set(stubs gemm/v1/gemm.pb.cc gemm/v1/gemm.pb.h gemm/v1/gemm.grpc.pb.cc gemm/v1/gemm.grpc.pb.h)
add_custom_command(OUTPUT ${stubs}
  COMMAND protobuf::protoc "-I${GEMM_PROTO_DIR}" --cpp_out=. --grpc_out=.
    "--plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>" gemm/v1/gemm.proto
  DEPENDS "${GEMM_PROTO_DIR}/gemm/v1/gemm.proto"
  VERBATIM)

add_executable(multiply multiply.cc ${stubs})
target_compile_features(multiply PRIVATE cxx_std_17)
target_include_directories(multiply PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(multiply PRIVATE gRPC::grpc++ protobuf::libprotobuf)
