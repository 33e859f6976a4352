# The fuzz targets as libFuzzer programs, for scripts/fuzz.sh. A project of its own, since it needs
# clang, and none of gRPC, CUDA and OpenBLAS.
cmake_minimum_required(VERSION 3.25)
project(gemm_fuzz LANGUAGES C CXX)

cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../../..")
set(GEMM_SANITIZE address,undefined,float-cast-overflow)
include("${root}/cmake/compiler.cmake")
add_compile_options(-O1 -gline-tables-only)
include_directories("${root}" "${root}/common/include" "${root}/client/include")
find_package(GTest REQUIRED)
include("${root}/cmake/file-libraries.cmake")

# The fuzzer is guided by what it covers of GUIDED alone; CHECKS run faster for being left out.
function(gemm_add_subject name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "GUIDED;CHECKS")
  list(TRANSFORM arg_GUIDED PREPEND "${root}/")
  list(TRANSFORM arg_CHECKS PREPEND "${root}/")
  add_library(${name} STATIC ${arg_GUIDED} ${arg_CHECKS})
  set_property(SOURCE ${arg_GUIDED} PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  target_link_libraries(${name} PUBLIC GTest::gtest PRIVATE gemm_file_libraries)
endfunction()

# Builds bin/NAME, which calls FUNCTION of targets.h.
function(gemm_add_fuzzer name function subject)
  add_executable(${name} entry.cc)
  target_compile_definitions(${name} PRIVATE GEMM_FUZZ_TARGET=${function})
  target_link_libraries(${name} PRIVATE ${subject} -fsanitize=fuzzer)
endfunction()

gemm_add_subject(planner
  GUIDED
    common/ops/product.cc common/matrix/strided.cc common/matrix/type_rules.cc common/matrix/view_check.cc
    server/engine/fold.cc server/engine/plan.cc server/engine/route.cc server/engine/splitting.cc
    server/engine/tiling.cc tests/fuzz/any_request.cc
  CHECKS
    common/base/text.cc server/device/cuda/cuda_traits.cc tests/fuzz/plan_fuzz.cc tests/fuzz/step_checker.cc
    tests/server/engine/plan_checker.cc tests/support/test_matrix.cc)
gemm_add_fuzzer(plan FuzzPlan planner)
target_compile_definitions(plan PRIVATE GEMM_FUZZ_RANDOM_TAILS)

file(GLOB_RECURSE formats RELATIVE "${root}" CONFIGURE_DEPENDS "${root}/client/formats/*.cc")
gemm_add_subject(readers
  GUIDED ${formats} client/cli/axes.cc common/matrix/strided.cc common/matrix/view.cc common/matrix/view_check.cc
  CHECKS
    client/src/api/matrix.cc client/src/api/matrix_memory.cc common/os/fork.cc common/os/pages.cc
    common/os/process_limits.cc common/os/parallel.cc common/os/task_queue.cc common/base/text.cc common/matrix/type_rules.cc
    common/matrix/packing.cc common/matrix/runs.cc tests/fuzz/file_fuzz.cc)
gemm_add_fuzzer(npy FuzzNpy readers)
gemm_add_fuzzer(npz FuzzNpz readers)
gemm_add_fuzzer(mat FuzzMat readers)
gemm_add_fuzzer(mtx FuzzMatrixMarket readers)
gemm_add_fuzzer(safetensors FuzzSafetensors readers)
gemm_add_fuzzer(text FuzzText readers)
gemm_add_fuzzer(operand FuzzOperand readers)
