# The fuzz targets as libFuzzer programs, for scripts/fuzz.sh. A project of its own, since it needs
# clang, and none of gRPC, CUDA and OpenBLAS.
cmake_minimum_required(VERSION 3.25)
project(gemm_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../../..")
set(GEMM_SANITIZE address,undefined,float-cast-overflow)
include("${root}/cmake/compiler.cmake")
add_compile_options(-O1 -gline-tables-only)
include_directories("${root}" "${root}/common/include")
find_package(GTest REQUIRED)

# Builds bin/NAME, which calls FUNCTION of targets.h. The fuzzer is guided by what it covers of
# GUIDED alone; CHECKS run faster for being left out.
function(gemm_add_fuzzer name function)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "GUIDED;CHECKS")
  list(TRANSFORM arg_GUIDED PREPEND "${root}/")
  list(TRANSFORM arg_CHECKS PREPEND "${root}/")
  add_library(${name}_guided OBJECT ${arg_GUIDED})
  target_compile_options(${name}_guided PRIVATE -fsanitize=fuzzer-no-link)
  add_executable(${name} entry.cc ${arg_CHECKS})
  target_compile_definitions(${name} PRIVATE GEMM_FUZZ_TARGET=${function})
  target_link_libraries(${name} PRIVATE ${name}_guided GTest::gtest -fsanitize=fuzzer)
endfunction()

gemm_add_fuzzer(plan FuzzPlan
  GUIDED
    common/product.cc common/strided.cc common/type_rules.cc common/view_check.cc
    server/engine/fold.cc server/engine/plan.cc server/engine/route.cc server/engine/tiling.cc
    tests/fuzz/any_request.cc
  CHECKS
    common/text.cc tests/fuzz/plan_fuzz.cc tests/fuzz/step_checker.cc
    tests/server/engine/plan_checker.cc tests/support/test_matrix.cc)
