#!/usr/bin/env bash
# Formats all C++, CUDA and Python in place. With --check, only fails if any is not formatted.
set -euo pipefail
cd "$(dirname "$0")/.."

mode=(-i)
[[ ${1:-} == --check ]] && mode=(--dry-run --Werror)
git ls-files -z --cached --others --exclude-standard '*.h' '*.c' '*.cc' '*.cu' '*.cuh' |
  xargs -0 clang-format-19 "${mode[@]}"
scripts/python-tool.sh ruff format --quiet "$@"
