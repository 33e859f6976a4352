target_sources(gemm_core PRIVATE
  fold.cc plan.cc product_steps.cc route.cc routine_steps.cc run.cc self_check.cc splitting.cc tiling.cc)
