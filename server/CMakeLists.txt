add_subdirectory(device)

# All that lies between gRPC and the devices.
add_library(gemm_core STATIC
  store/buffer.cc store/catalog.cc store/device_memory.cc store/matrix_entry.cc store/store.cc
  engine/fold.cc engine/plan.cc engine/run.cc engine/tiling.cc
  jobs/placement.cc jobs/scheduler.cc)
target_link_libraries(gemm_core PUBLIC gemm_device)

add_library(gemm_rpc STATIC rpc/frontend.cc rpc/listener.cc rpc/server.cc rpc/service.cc)
target_compile_definitions(gemm_rpc PUBLIC GEMM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemm_rpc PUBLIC gemm_core gemm_wire spdlog::spdlog gRPC::grpc++_reflection)

add_executable(gemmd main.cc daemon.cc options.cc)
target_link_libraries(gemmd PRIVATE gemm_rpc CLI11::CLI11)
