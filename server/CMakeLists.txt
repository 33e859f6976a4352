add_subdirectory(device)

# All that lies between gRPC and the devices.
add_library(gemm_core STATIC
  store/buffer.cc store/catalog.cc store/device_memory.cc store/matrix_entry.cc store/store.cc
  engine/plan.cc engine/run.cc engine/tiling.cc
  jobs/placement.cc jobs/scheduler.cc)
target_link_libraries(gemm_core PUBLIC gemm_device)

add_executable(gemmd main.cc daemon.cc options.cc
  rpc/frontend.cc rpc/listener.cc rpc/server.cc rpc/service.cc)
target_compile_definitions(gemmd PRIVATE GEMM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemmd PRIVATE
  gemm_core gemm_wire gRPC::grpc++_reflection spdlog::spdlog CLI11::CLI11)
