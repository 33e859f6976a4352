#!/usr/bin/env bash
# Runs the tests that need a GPU, and fails if there is none.
#
#   scripts/gpu-test.sh [tests] [clients] [huge] [sanitizer] [bench] [unchanged] [nearest] [storage] [capped] [soak]
#   (default: all)
#
# tests      the product tests, in the engine and through a real gemmd
# clients    the tests of Python, the BLAS and Octave, on the GPU
# huge       the cases of several GiB, every shape in bench/shapes.csv, and netlib's LAPACK testers in full
# sanitizer  the small cases under compute-sanitizer
# bench      gemmd against its peers; the figures go to GEMM_BENCH_OUT, or build/compare.json
# unchanged  ordinary programs with and without the drop-in BLAS
# nearest    similarity search against PyTorch
# storage    the speed of the data folder
# capped     a product larger than the device's budget, and urgent products beside it
# soak       64 clients for two minutes
#
# It builds first, unless GEMM_BIN names a folder of programs that were built elsewhere.
set -euo pipefail
cd "$(dirname "$0")/.."

bin=${GEMM_BIN:-build/bin}
[[ -n ${GEMM_BIN:-} ]] || scripts/build.sh all
export GEMM_TEST_REQUIRE_GPU=1 GTEST_BRIEF=1

sanitize() {
  compute-sanitizer --tool "$1" --target-processes all --error-exitcode 1 "$bin/$2" --gtest_filter="$3"
}

run_pytest() {
  if [[ -n ${GEMM_BIN:-} ]]; then
    PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$bin/../python python3 -m pytest --quiet "$@"
  else
    scripts/python-tool.sh pytest --quiet "$@"
  fi
}

run() {
  case $1 in
    tests)
      "$bin/core_tests" --gtest_filter='*Gpu*-*Huge*' &&
        "$bin/service_tests" --gtest_filter='*Gpu*-*Huge*'
      ;;
    clients) run_pytest tests/client/{blas,mex,python,storage} ;;
    huge)
      GEMM_TEST_HUGE=1 "$bin/core_tests" --gtest_filter='*Gpu*Huge*:*Huge*Gpu*' &&
        GEMM_TEST_HUGE=1 "$bin/service_tests" --gtest_filter='*Huge*Gpu*' &&
        GEMM_TEST_HUGE=1 run_pytest tests/client/python/matmul_test.py -k huge &&
        GEMM_TEST_HUGE=1 run_pytest tests/client/blas/netlib_test.py -k lapacks
      ;;
    sanitizer)
      # The race check takes the types that reach our shared-memory kernels and not cuBLAS, whose
      # own can fault under that tool on Hopper. So it does without gemmd, which starts by trying those,
      # and without searches, which fault there even if no kernel is checked.
      sanitize memcheck service_tests 'SweepTest*Gpu*:ProductTest*Gpu*' &&
        sanitize racecheck core_tests 'GpuPlanes.*:SweepTest*/EngineGpu*_i32:SweepTest*/EngineGpu*_i64-*Pipelined*:*Cramped*' &&
        sanitize memcheck core_tests 'SweepTest*/EngineGpuInPlanes_*:SearchTest.*/Gpu:RowCopyTest.*/Gpu'
      ;;
    bench) mkdir -p build && bench/compare.py --out "${GEMM_BENCH_OUT:-build/compare.json}" ;;
    unchanged) bench/unchanged.py ;;
    nearest) bench/nearest.py ;;
    storage) bench/storage.py ;;
    capped) GEMMD_BACKEND=cuda "$bin/capped_bench" ;;
    soak) "$bin/soak" --seconds 120 -- --backend cuda ;;
    *) echo "gpu-test.sh: $1 is not tests, clients, huge, sanitizer, bench, unchanged, nearest, storage, capped or soak" >&2 && exit 2 ;;
  esac
}

(($# > 0)) || set -- tests clients huge sanitizer bench unchanged nearest storage capped soak
failed=()
for part in "$@"; do
  echo "== $part"
  run "$part" || failed+=("$part")
done
((${#failed[@]} == 0)) || { echo "failed: ${failed[*]}" >&2 && exit 1; }
