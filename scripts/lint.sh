#!/usr/bin/env bash
# Checks the format, and runs shellcheck on the scripts, ruff and mypy on Python, and clang-tidy on C++.
# clang cannot parse CUDA 13, so the .cu files have nvcc's warnings as errors instead.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install.sh lint
scripts/build.sh all
scripts/format.sh --check
shellcheck .ci/run scripts/*.sh tests/*.sh client/cli/completion.bash \
  deploy/image/{collect.sh,healthcheck} deploy/debian/p*
scripts/python-tool.sh ruff check --quiet
scripts/python-tool.sh mypy --strict

# Without the toolkit, the files that include its headers are not built.
git ls-files -z '*.cc' '*.c' | while IFS= read -r -d '' file; do
  if grep -qF "/$file\"" build/compile_commands.json || [[ $file == */no_cuda.cc ]]; then
    printf '%s\0' "$file"
  else
    echo "not built here, so not linted: $file" >&2
  fi
done | xargs -0 -n 1 -P "$(nproc)" clang-tidy-22 -p build --quiet 2>&1 |
  sed '/^[0-9]* warnings\? generated\.$/d'
