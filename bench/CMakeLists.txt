add_executable(soak soak.cc soak_user.cc)
add_executable(capped_bench capped_bench.cc)

add_executable(measure
  measure/bare_tcp.cc measure/callers.cc measure/first_call.cc measure/gemmd.cc
  measure/grpc_echo.cc measure/main.cc measure/memory.cc measure/openblas.cc measure/trial.cc)
target_link_libraries(measure PRIVATE
  gemm_cli gRPC::grpc++ PkgConfig::OpenBLAS nlohmann_json::nlohmann_json)
if(GEMM_HAS_CUDA)
  target_sources(measure PRIVATE measure/cuda.cc)
  target_compile_definitions(measure PRIVATE GEMM_HAS_CUDA)
  target_link_libraries(measure PRIVATE gemm_device CUDA::cudart_static CUDA::cublas)
endif()
if(GEMM_HAS_CUDA AND TARGET CUDA::cupti)
  add_library(kernel_clock MODULE measure/kernel_clock.cc)
  target_link_libraries(kernel_clock PRIVATE gemm_common CUDA::cupti)
  add_dependencies(measure kernel_clock)
endif()

# Each starts a gemmd of its own.
foreach(program soak capped_bench measure)
  target_link_libraries(${program} PRIVATE gemm_client_static)
  add_dependencies(${program} gemmd)
endforeach()

add_executable(dgemm_caller dgemm_caller.c)
target_link_libraries(dgemm_caller PRIVATE PkgConfig::OpenBLAS m)

if(GEMM_PYTHON)
  add_test(NAME Compare COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/compare_test.py")
  set_tests_properties(Compare PROPERTIES ENVIRONMENT "GEMM_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endif()
