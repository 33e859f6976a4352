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

# auditwheel puts gRPC, OpenBLAS and the other libraries that it loads into the wheel.
make_wheel() {
  local tools=build/wheel-venv
  rm -f dist/gemm_client-*.whl
  "${PYTHON:-python3}" -m venv --clear $tools
  $tools/bin/pip install --quiet --disable-pip-version-check auditwheel==6.8.2 patchelf==0.19.3.0
  $tools/bin/pip wheel --disable-pip-version-check --no-deps --wheel-dir $tools/plain .
  PATH=$PWD/$tools/bin:$PATH auditwheel repair --wheel-dir dist $tools/plain/*.whl 2>$tools/log ||
    { cat $tools/log >&2 && exit 1; }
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
