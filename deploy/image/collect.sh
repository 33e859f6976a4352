#!/usr/bin/env bash
# Gathers programs, the libraries of the active conda environment that they load, and the licences
# of those, which the Dockerfile has put in /opt/licenses. The folder works wherever it is put.
#
#   collect.sh FOLDER PROGRAM...
set -euo pipefail
shopt -s inherit_errexit

out=$1
shift
mkdir -p "$out"/{bin,lib,licenses}
cp "$@" "$out/bin"

# ldd does not see cuBLAS, cuSOLVER and NVRTC, which are opened by name.
libraries=$(
  ldd "$@" "$CONDA_PREFIX"/lib/lib{cublasLt.so.13,cusolver.so.12} |
    awk -v prefix="$CONDA_PREFIX/" 'index($3, prefix) == 1 { print $3 }'
  ls "$CONDA_PREFIX"/lib/lib{cublasLt.so.13,cublas.so.13,cusolver.so.12,nvrtc.so.13,nvrtc-builtins.so.13.2}
)
# These are compiled in.
records=$(ls "$CONDA_PREFIX"/conda-meta/{cli11,cuda-cudart-static,nlohmann_json}-[0-9]*.json)

while read -r library; do
  cp --dereference "$library" "$out/lib"
  file=$(realpath --relative-to "$CONDA_PREFIX" "$library")
  records+=$'\n'$(grep -lF "\"$file\"" "$CONDA_PREFIX"/conda-meta/*.json)
done < <(sort -u <<<"$libraries")

while read -r record; do
  package=$(basename "$record" .json)
  if [[ $package == libsqlite-* && ! -d /opt/licenses/$package ]]; then
    # Its package has no licence file.
    mkdir "$out/licenses/$package"
    echo "SQLite is in the public domain: https://sqlite.org/copyright.html" >"$out/licenses/$package/NOTICE"
  else
    cp -r "/opt/licenses/$package" "$out/licenses"
  fi
done < <(sort -u <<<"$records")

"$STRIP" --strip-debug "$out"/bin/* "$out"/lib/lib{stdc++,gcc_s,gfortran}.so.*
# An RPATH, unlike a RUNPATH, also serves the libraries' own dependencies.
patchelf --force-rpath --set-rpath "\$ORIGIN/../lib" "$out"/bin/*
