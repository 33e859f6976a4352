#!/usr/bin/env bash
# Checks the format, and runs shellcheck on the scripts, ruff and mypy on Python, and clang-tidy on C++.
# clang cannot parse CUDA 13, so the .cu files have nvcc's warnings as errors instead.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install.sh lint
scripts/build.sh all
scripts/format.sh --check
shellcheck .ci/run scripts/*.sh tests/*.sh tests/docs/setup/*.sh client/cli/completion.bash \
  deploy/image/{collect.sh,healthcheck} deploy/debian/p*
scripts/python-tool.sh ruff check --quiet
scripts/python-tool.sh mypy --strict
scripts/python-tool.sh python scripts/tidy.py
