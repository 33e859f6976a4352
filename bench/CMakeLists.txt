if(GEMM_HAS_CUDA)
  add_executable(engine_bench engine_bench.cc)
  target_link_libraries(engine_bench PRIVATE gemm_core CUDA::cudart CUDA::cublas)
endif()
