add_subdirectory(device)

# All that lies between the calls and the devices.
add_library(gemm_core STATIC)
foreach(folder store engine jobs)
  add_subdirectory(${folder})
endforeach()
target_link_libraries(gemm_core PUBLIC gemm_device)

add_library(gemm_frontend STATIC
  frontend/fingerprint.cc frontend/frontend.cc frontend/holdings.cc frontend/intake.cc)
target_compile_definitions(gemm_frontend PUBLIC GEMM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemm_frontend PUBLIC gemm_core spdlog::spdlog)

add_library(gemm_rpc STATIC
  rpc/listener.cc rpc/local_calls.cc rpc/local_socket.cc rpc/server.cc rpc/service.cc)
target_link_libraries(gemm_rpc PUBLIC gemm_frontend gemm_wire gRPC::grpc++_reflection)

add_executable(gemmd main.cc daemon.cc options.cc)
target_link_libraries(gemmd PRIVATE gemm_rpc CLI11::CLI11)
