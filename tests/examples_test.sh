#!/usr/bin/env bash
# Installs a build, builds the examples as stand-alone projects, and runs them on the installed gemmd.
#
#   examples_test.sh BUILD_FOLDER
set -euo pipefail
examples=$(dirname "$(readlink -f "$0")")/../examples
build=$(readlink -f "$1")
prefix=$build/examples/prefix

cmake --install "$build" --prefix "$prefix"
if grep -rE '#include *[<"](grpc|google|cuda|cublas)' "$prefix/include"; then
  echo "a public header includes gRPC, Protobuf or CUDA" >&2
  exit 1
fi
for example in cpp grpc; do
  cmake -S "$examples/$example" -B "$build/examples/$example" -G Ninja \
    -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror"
  cmake --build "$build/examples/$example"
done

folder=$(mktemp -d)
export GEMM_SERVER=unix:$folder/socket XDG_STATE_HOME=$folder
mkfifo "$folder/ready"
"$prefix/bin/gemmd" --listen "$GEMM_SERVER" --parent-pid $$ --ready-fd 3 3>"$folder/ready" &
daemon=$!
trap 'kill $daemon && wait $daemon; rm -r "$folder"' EXIT
read -r _ <"$folder/ready"

"$build/examples/cpp/layer" | diff - <(printf '4.5 6\n12.5 0\n')
"$build/examples/cpp/network" | diff - <(printf '6 -3.5\n18 4.5\n')
"$build/examples/grpc/multiply" "$GEMM_SERVER" | diff - <(printf '17\n39\n')
