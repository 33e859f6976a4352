#!/usr/bin/env bash
# Installs what is missing, and builds into build/. It prints to standard error alone, and nothing
# if all is up to date.
#
#   scripts/build.sh [all]     "all" adds the Python package, the tests and the benchmarks
set -euo pipefail
cd "$(dirname "$0")/.."
exec </dev/null >&2

mkdir -p build
exec 9>build/.lock
flock 9

if [[ ${1:-} == all ]]; then
  scripts/install.sh tests
  scripts/python-tool.sh python -c ""
  targets=(all)
  tests=ON
else
  scripts/install.sh
  targets=(products)
  tests=OFF
fi

configure() {
  cmake --preset default --log-level=NOTICE --no-warn-unused-cli -DGEMM_BUILD_TESTS=$tests \
    -DGEMM_PYTHON=$tests -DPython_EXECUTABLE="$PWD/build/venv/bin/python" "$@"
}

# A CUDA toolkit or an Octave that has come, gone or moved needs a new configuration.
toolkit=$(scripts/find-nvcc.sh; command -v mkoctfile || true)
if [[ -f build/.toolkit && $(<build/.toolkit) != "$toolkit" ]]; then
  configure --fresh
elif [[ ! -f build/build.ninja ]]; then
  configure
elif [[ $tests == ON ]] && ! grep -qs '^GEMM_PYTHON:BOOL=ON' build/CMakeCache.txt; then
  configure
fi
echo "$toolkit" >build/.toolkit

# A compiler takes up to a GiB on the files that include gRPC. A container may have a limit of its own.
bytes=$(awk '/MemAvailable/ { printf "%.0f", $2 * 1024 }' /proc/meminfo)
limit=$(grep -sx '[0-9]*' /sys/fs/cgroup/memory.max || echo "$bytes")
jobs=$(((limit < bytes ? limit : bytes) >> 30))
jobs=$((jobs < 1 ? 1 : jobs < $(nproc) ? jobs : $(nproc)))
if [[ $(ninja -C build -n "${targets[@]}") != *"no work to do"* ]]; then
  ninja -C build -j "$jobs" "${targets[@]}"
fi
