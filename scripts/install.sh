#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages that are missing, and nothing if none is.
#
#   scripts/install.sh [tests] [lint] [package] [fuzz]
#
# It never installs a GPU driver or the CUDA toolkit.
set -euo pipefail

packages=(g++ cmake ninja-build ccache pkg-config libgrpc++-dev libprotobuf-dev protobuf-compiler
  protobuf-compiler-grpc libopenblas-dev libspdlog-dev libfmt-dev libcli11-dev nlohmann-json3-dev
  libssl-dev prometheus-cpp-dev libsqlite3-dev zlib1g-dev libarchive-dev libmatio-dev libhdf5-dev)
for group in "$@"; do
  case $group in
    tests) packages+=(libgtest-dev libgmock-dev libcpp-httplib-dev python3-dev python3-venv openssl sqlite3
      libblas-test liblapack-test octave octave-dev r-base-core) ;;
    lint) packages+=(git clang-format-19 clang-tidy-22 clang-tools-22 shellcheck python3-venv) ;;
    package) packages+=(git dpkg-dev file python3-dev python3-venv) ;;
    # The sanitizers name source lines with llvm-22's symbolizer.
    fuzz) packages+=(clang-22 libclang-rt-22-dev llvm-22) ;;
    *) echo "install.sh: $group is not tests, lint, package or fuzz" >&2 && exit 2 ;;
  esac
done

if ! command -v dpkg-query >/dev/null; then
  echo "This is not Debian or Ubuntu, so nothing is installed. The build needs: ${packages[*]}" >&2
  exit 0
fi
missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}" >&2
apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
((EUID == 0)) || apt=(sudo "${apt[@]}")
{
  "${apt[@]}" update
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
} </dev/null >&2
