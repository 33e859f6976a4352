#!/usr/bin/env bash
# Runs ruff or mypy on all Python, from a virtual environment in build/ that it makes if need be.
#
#   scripts/python-tool.sh ruff|mypy [ARGUMENT]...
set -euo pipefail
cd "$(dirname "$0")/.."

pins=(ruff==0.17.8 mypy==2.5.0)
venv=build/lint-venv
if [[ ! -f $venv/pins || $(<$venv/pins) != "${pins[*]}" ]]; then
  python3 -m venv --clear $venv
  $venv/bin/pip install --quiet --disable-pip-version-check "${pins[@]}"
  echo "${pins[*]}" >$venv/pins
fi
git ls-files -z --cached --others --exclude-standard '*.py' | xargs -0 "$venv/bin/$1" "${@:2}"
