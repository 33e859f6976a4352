add_subdirectory(device)

# All that lies between the calls and the devices.
add_library(gemm_core STATIC
  store/catalog.cc store/device_memory.cc store/ids.cc store/matrix_entry.cc store/names.cc
  store/settlement.cc store/store.cc
  engine/fold.cc engine/plan.cc engine/run.cc engine/tiling.cc
  jobs/dispatcher.cc jobs/fair_share.cc jobs/job_table.cc jobs/placement.cc jobs/scheduler.cc
  jobs/write_backs.cc)
target_link_libraries(gemm_core PUBLIC gemm_device)

add_library(gemm_frontend STATIC
  frontend/fingerprint.cc frontend/frontend.cc frontend/holdings.cc frontend/intake.cc)
target_compile_definitions(gemm_frontend PUBLIC GEMM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemm_frontend PUBLIC gemm_core spdlog::spdlog)

add_library(gemm_rpc STATIC rpc/listener.cc rpc/server.cc rpc/service.cc)
target_link_libraries(gemm_rpc PUBLIC gemm_frontend gemm_wire gRPC::grpc++_reflection)

add_executable(gemmd main.cc daemon.cc options.cc)
target_link_libraries(gemmd PRIVATE gemm_rpc CLI11::CLI11)
