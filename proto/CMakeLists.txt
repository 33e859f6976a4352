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
  PRIVATE OpenSSL::SSL)

# For a shared library with the client in it, so that it can share a process with other copies of
# the generated code. See wire/unregistered.cc. `exports` is a version script that hides that code.
function(gemm_keep_schema_private target exports)
  set(register _ZN6google8protobuf8internal14AddDescriptorsEPKNS1_15DescriptorTableE)
  set(runner _ZN6google8protobuf8internal20AddDescriptorsRunnerC1EPKNS1_15DescriptorTableE)
  set(stem "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/wire/unregistered")
  target_sources(${target} PRIVATE "${stem}.cc")
  set_source_files_properties("${stem}.cc" PROPERTIES COMPILE_DEFINITIONS
    "GEMM_REGISTER_SCHEMA=\"${register}\";GEMM_REGISTER_SCHEMA_RUNNER=\"${runner}\"")
  target_link_options(${target} PRIVATE
    LINKER:--wrap=${register} LINKER:--wrap=${runner} "LINKER:--version-script=${exports}")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${exports}")
endfunction()
