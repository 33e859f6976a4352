#!/usr/bin/env bash
# Builds the libFuzzer targets into build-fuzz/, runs each for SECONDS, and fails on a finding.
#
#   scripts/fuzz.sh [SECONDS [TARGET]...]     600 seconds and every target by default; 0 only builds
#
# A finding is saved in build-fuzz/findings/, and `build-fuzz/bin/TARGET FILE` repeats it. Each run
# goes on from the inputs in build-fuzz/corpus/. tests/fuzz/libfuzzer/ lists the targets.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
if [[ ! $seconds =~ ^(0|[1-9][0-9]*)$ ]]; then
  echo "fuzz.sh: $seconds is not a whole number of seconds" >&2
  exit 2
fi
targets=("${@:2}")

scripts/install.sh tests fuzz
cmake -S tests/fuzz/libfuzzer -B build-fuzz -G Ninja --log-level=NOTICE \
  -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_BUILD_TYPE=None
ninja -C build-fuzz -j "$(nproc)" "${targets[@]}"
((seconds > 0)) || exit 0
((${#targets[@]} > 0)) || mapfile -t targets < <(ls build-fuzz/bin)

export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
for target in "${targets[@]}"; do
  mkdir -p "build-fuzz/corpus/$target" build-fuzz/findings
  seeds=tests/client/formats/fixtures/$target
  [[ ! -d $seeds ]] || cp "$seeds"/* "build-fuzz/corpus/$target"
  "build-fuzz/bin/$target" -max_total_time="$seconds" -timeout=20 -max_len=512 -malloc_limit_mb=64 \
    -entropic_scale_per_exec_time=1 -print_funcs=0 -print_final_stats=1 \
    -artifact_prefix="build-fuzz/findings/$target-" "build-fuzz/corpus/$target"
done
