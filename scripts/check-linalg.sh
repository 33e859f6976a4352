#!/usr/bin/env bash
# Runs NumPy's and SciPy's own linalg tests without gemmd, and then with every call sent. It fails if
# a test passes only without, and names those. Further arguments go to pytest.
#
# It builds first, unless GEMM_BIN names a folder of programs that were built elsewhere.
set -euo pipefail
cd "$(dirname "$0")/.."

bin=$(realpath "${GEMM_BIN:-build/bin}")
python=python3
if [[ -z ${GEMM_BIN:-} ]]; then
  scripts/build.sh all
  python=$PWD/build/venv/bin/python
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

passed() {
  local pytest=("$python" -m pytest -p no:cacheprovider --quiet --tb=line -rpf -m "not slow")
  "${@:2}" "${pytest[@]}" "${extra[@]}" --pyargs numpy.linalg scipy.linalg >"$1.log" || true
  tail -1 "$1.log"
  grep '^PASSED' "$1.log" | sort >"$1"
}

extra=("$@")
passed alone env
passed aided env XDG_RUNTIME_DIR="$work" GEMM_BLAS_MIN_FLOPS=0 "$bin/gemm-client" run --
[[ -s alone ]] || { cat alone.log && exit 1; }
lost=$(comm -23 alone aided | sed 's/^PASSED/fails with gemmd:/')
[[ -z $lost ]] || { grep -vE '^(PASSED|[.sxXFE]+ +\[)' aided.log | cut -c1-300 && echo "$lost" && exit 1; }
