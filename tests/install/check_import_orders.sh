#!/usr/bin/env bash
# Installs the x86-64 wheel beside PyPI's PyTorch, ONNX Runtime and PaddlePaddle, and uses all four
# in each order.
usage="usage: check_import_orders.sh FOLDER PYTHON_VERSION"
wheels=$(realpath "${1:?$usage}")
version=${2:?$usage}
source "$(dirname "$0")/common.sh"

"$root/.env/cpython-$version-x86_64/bin/python" -m venv venv
venv/bin/pip install --quiet --no-compile "$wheels"/ranvier-*-cp"${version/./}"-*x86_64.whl \
  onnxruntime paddlepaddle torch
"$root/.env/python/bin/python" "$here/write_model.py" model.onnx
venv/bin/python -I "$here/import_orders.py" model.onnx
