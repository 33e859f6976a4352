target_sources(gemm_core PRIVATE
  fold.cc plan.cc product_steps.cc route.cc routine_steps.cc row_copy_steps.cc run.cc
  search_steps.cc search_tiling.cc self_check.cc splitting.cc step_writer.cc tiling.cc)
