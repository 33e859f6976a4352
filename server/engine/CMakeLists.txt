target_sources(gemm_core PRIVATE
  fold.cc plan.cc run.cc tiling.cc)
