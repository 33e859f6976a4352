# The library's code. The CLI and the Python module have it in them, and the tests reach into it.
add_library(gemm_client_static STATIC
  # Includes point only down this list.
  src/api/client.cc src/api/job.cc src/api/matrix.cc src/api/matrix_memory.cc src/api/rows.cc
  src/call/job_call.cc src/call/retry.cc src/call/routing.cc src/call/transfer.cc
  src/cluster/daemon_process.cc src/cluster/fleet.cc src/cluster/locator.cc src/cluster/roster.cc
  src/session/allocation.cc src/session/calls.cc src/session/link.cc src/session/session.cc
  src/transport/grpc/channel.cc src/transport/grpc/grpc_carrier.cc src/transport/grpc/stream.cc
  src/transport/local/local_carrier.cc
  src/transport/credentials.cc src/transport/lending.cc src/transport/waiting.cc)
target_include_directories(gemm_client_static PUBLIC include)
target_link_libraries(gemm_client_static PUBLIC gemm_common PRIVATE gemm_wire)

# What users link: gRPC and Protobuf stay behind it.
add_library(gemm_client SHARED $<TARGET_OBJECTS:gemm_client_static> $<TARGET_OBJECTS:gemm_common>)
add_library(gemm::client ALIAS gemm_client)
set_target_properties(gemm_client PROPERTIES EXPORT_NAME client SOVERSION ${PROJECT_VERSION})
target_compile_features(gemm_client PUBLIC cxx_std_20)
target_include_directories(gemm_client INTERFACE
  "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>"
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/common/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(gemm_client PRIVATE gemm_wire)
gemm_keep_schema_private(gemm_client "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_options(gemm_client PRIVATE LINKER:-z,nodelete) # Its threads may outlast every Client.

add_subdirectory(formats)
add_subdirectory(cli)
if(NOT GEMM_SANITIZE) # These are loaded into programs that are not sanitized.
  add_subdirectory(blas)
  add_subdirectory(mex)
endif()
if(GEMM_PYTHON)
  add_subdirectory(python)
endif()
