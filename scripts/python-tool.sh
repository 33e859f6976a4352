#!/usr/bin/env bash
# Runs a pinned Python tool, from a virtual environment in build/ that it makes if need be.
#
#   scripts/python-tool.sh ruff|mypy [ARGUMENT]...     on all Python
#   scripts/python-tool.sh python FILE [ARGUMENT]...   with NumPy, SciPy and safetensors
set -euo pipefail
cd "$(dirname "$0")/.."

pins=(ruff==0.17.8 mypy==2.5.0)
venv=build/lint-venv
if [[ $1 == python ]]; then
  pins=(numpy==2.4.6 scipy==1.17.1 safetensors==0.8.0 ml_dtypes==0.7.0)
  venv=build/numpy-venv
fi
if [[ ! -f $venv/pins || $(<$venv/pins) != "${pins[*]}" ]]; then
  python3 -m venv --clear $venv
  $venv/bin/pip install --quiet --disable-pip-version-check "${pins[@]}"
  echo "${pins[*]}" >$venv/pins
fi
[[ $1 != python ]] || exec $venv/bin/python "${@:2}"
git ls-files -z --cached --others --exclude-standard '*.py' | xargs -0 "$venv/bin/$1" "${@:2}"
