# Includes point only down this list.
add_library(gemm_common STATIC
  ops/product.cc ops/routine.cc ops/row_copy.cc ops/search.cc
  matrix/labels.cc matrix/packing.cc matrix/runs.cc matrix/strided.cc matrix/type_rules.cc matrix/view.cc
  matrix/view_check.cc
  os/address.cc os/clock.cc os/combiner.cc os/fork.cc os/frame_socket.cc os/mapping.cc os/pages.cc os/parallel.cc
  os/process_limits.cc os/settings_file.cc os/task_queue.cc os/unix_socket.cc
  base/text.cc)
target_include_directories(gemm_common PUBLIC include "${PROJECT_SOURCE_DIR}")
target_link_libraries(gemm_common PUBLIC Threads::Threads)
