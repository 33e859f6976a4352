#!/usr/bin/env bash
# Runs a tool from the virtual environment build/venv, which it makes from requirements.txt if need be.
#
#   scripts/python-tool.sh ruff|mypy|pytest|python [ARGUMENT]...
#
# gemm_client is the one that scripts/build.sh all has built.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=build/venv
if ! cmp -s scripts/requirements.txt $venv/requirements.txt; then
  python3 -m venv --clear $venv
  $venv/bin/pip install --quiet --disable-pip-version-check --no-compile -r scripts/requirements.txt
  cp scripts/requirements.txt $venv
fi >&2
export PYTHONPATH=$PWD/build/python
exec "$venv/bin/$1" "${@:2}"
