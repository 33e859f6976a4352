#!/usr/bin/env bash
# Makes the .deb and the wheel in dist/, for this machine's distribution and for python3.
#
#   scripts/package.sh [deb] [wheel]     (default: both)
#
# PYTHON names another interpreter. From 3.12 on, its wheel serves all later ones too.
set -euo pipefail
cd "$(dirname "$0")/.."

make_deb() {
  scripts/build.sh
  rm -f dist/gemmd_*.deb
  cpack --config build/CPackConfig.cmake -B build/cpack
  mv build/cpack/*.deb dist
}

# The dynamic linker keeps one instance in a process of each symbol that is marked unique, even among
# libraries with different names. The wheel's gRPC would share such state with the system's, which
# the drop-in BLAS loads, and crash. So in an unpacked wheel, they get names of their own.
rename_unique_symbols() {
  local binaries
  mapfile -t binaries < <(find "$1" -type f \( -name '*.so*' -o -name gemmd -o -name gemm-client \) \
    -not -path '*.data/*')
  nm --dynamic --defined-only --without-symbol-versions "${binaries[@]}" |
    awk '$2 == "u" && !seen[$3]++ { print $3, $3 ".gemm_client" }' >"$1.names"
  patchelf --rename-dynamic-symbols "$1.names" "${binaries[@]}"
}

# auditwheel puts gRPC, OpenBLAS and the other libraries that it loads into the wheel.
make_wheel() {
  local tools=build/wheel-venv
  rm -f dist/gemm_client-*.whl
  "${PYTHON:-python3}" -m venv --clear $tools
  $tools/bin/pip install --quiet --disable-pip-version-check auditwheel==6.8.2 patchelf==0.19.3.0 \
    wheel==0.48.0
  $tools/bin/pip wheel --disable-pip-version-check --no-deps --wheel-dir $tools/plain .
  local PATH=$PWD/$tools/bin:$PATH
  auditwheel repair --wheel-dir $tools/repaired $tools/plain/*.whl 2>$tools/log ||
    { cat $tools/log >&2 && exit 1; }
  wheel unpack --dest $tools/unpacked $tools/repaired/*.whl
  rename_unique_symbols $tools/unpacked
  wheel pack --dest-dir dist $tools/unpacked/*
}

(($# > 0)) || set -- deb wheel
scripts/install.sh package
mkdir -p dist
for kind in "$@"; do
  case $kind in
    deb) make_deb ;;
    wheel) make_wheel ;;
    *) echo "package.sh: $kind is not deb or wheel" >&2 && exit 2 ;;
  esac
done
ls dist/*
