if(GEMM_HAS_CUDA)
  add_executable(engine_bench engine_bench.cc)
  target_link_libraries(engine_bench PRIVATE gemm_core CUDA::cudart CUDA::cublas)
endif()

# These start a gemmd of their own.
add_executable(soak soak.cc soak_user.cc)
add_executable(capped_bench capped_bench.cc)
foreach(program soak capped_bench)
  target_link_libraries(${program} PRIVATE gemm_client_static)
  add_dependencies(${program} gemmd)
endforeach()
