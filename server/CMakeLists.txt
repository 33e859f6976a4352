add_subdirectory(device)

# All that lies between the calls and the devices.
add_library(gemm_core STATIC)
foreach(folder store engine jobs)
  add_subdirectory(${folder})
endforeach()
target_link_libraries(gemm_core PUBLIC gemm_device PRIVATE spdlog::spdlog SQLite::SQLite3 ZLIB::ZLIB)

add_library(gemm_frontend STATIC
  frontend/courier.cc frontend/fingerprint.cc frontend/frontend.cc frontend/holdings.cc
  frontend/intake.cc frontend/job_summary.cc frontend/loan.cc frontend/metrics.cc
  frontend/rehearsal.cc frontend/resolution.cc frontend/saving.cc)
target_compile_definitions(gemm_frontend PUBLIC GEMM_VERSION="${PROJECT_VERSION}")
target_link_libraries(gemm_frontend PUBLIC gemm_core spdlog::spdlog PRIVATE prometheus-cpp::core)

# The calls, and the local socket that carries them without gRPC.
add_library(gemm_calls STATIC
  rpc/acceptor.cc rpc/calls.cc rpc/connections.cc rpc/conversation.cc rpc/gate.cc
  rpc/local_connection.cc rpc/local_socket.cc rpc/tokens.cc rpc/unix_socket.cc rpc/watched_files.cc)
set_target_properties(gemm_calls PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(gemm_calls PUBLIC gemm_frontend gemm_wire PRIVATE OpenSSL::Crypto)

add_library(gemm_rpc STATIC
  rpc/grpc_log.cc rpc/listener.cc rpc/server.cc rpc/service.cc rpc/tcp_socket.cc)
target_link_libraries(gemm_rpc PUBLIC gemm_calls gRPC::grpc++_reflection)
if(gRPC_VERSION VERSION_GREATER_EQUAL 1.65)
  set_source_files_properties(rpc/grpc_log.cc PROPERTIES COMPILE_DEFINITIONS GEMM_GRPC_LOGS_TO_ABSEIL)
  target_link_libraries(gemm_rpc PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry)
endif()
if(gRPC_VERSION VERSION_GREATER_EQUAL 1.66)
  target_compile_definitions(gemm_rpc PRIVATE GEMM_GRPC_HAS_PASSIVE_LISTENER)
endif()

add_library(gemm_daemon STATIC config_file.cc daemon.cc data_dir.cc log.cc monitor.cc options.cc shutdown.cc)
target_link_libraries(gemm_daemon PUBLIC gemm_rpc
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(gemmd main.cc)
target_link_libraries(gemmd PRIVATE gemm_daemon)
