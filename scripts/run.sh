#!/usr/bin/env bash
# Installs what is missing, builds, and runs gemm-client with these arguments.
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")/..

"$root/scripts/build.sh"
exec "$root/build/bin/gemm-client" "$@"
