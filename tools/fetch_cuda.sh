#!/usr/bin/env bash
# fetch_cuda.sh PYTHON LIST FOLDER: lays NVIDIA's wheels out in FOLDER as a CUDA toolkit.
set -euo pipefail

python=$1
list=$2
folder=$3

rm -rf "$folder"
"$python" -m pip install --quiet --no-deps --target "$folder/wheels" --requirement "$list"
cd "$folder"
cp --recursive --link wheels/nvidia/{cu13,cudnn}/* .
rm -r wheels
# A wheel cannot hold the links that nvcc and the linker look for.
ln -s lib lib64
cd lib
for library in *.so.*; do
  ln -sf "$library" "${library%%.so.*}.so"
done
