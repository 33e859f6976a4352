#!/usr/bin/env bash
# Prints the path of the first nvcc of version 12 or later, or nothing if there is none.
# CUDACXX, when set, is the only place looked at.
set -euo pipefail

if [[ -n ${CUDACXX:-} ]]; then
  candidates=("$CUDACXX")
else
  candidates=("${CUDA_HOME:-/nonexistent}/bin/nvcc" nvcc /usr/local/cuda/bin/nvcc)
fi
for candidate in "${candidates[@]}"; do
  if path=$(command -v "$candidate") && [[ $("$path" --version) =~ release\ ([0-9]+) ]] &&
    ((BASH_REMATCH[1] >= 12)); then
    echo "$path"
    break
  fi
done
