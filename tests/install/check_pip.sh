#!/usr/bin/env bash
# Installs the last commit with pip into a new environment, and uses it.
source "$(dirname "$0")/common.sh"

echo "Checking pip install of the last commit, with $system_cxx"
"$root/.env/python/bin/python" -m venv venv
# Unless asked for the build that users get, skip optimizing and CUDA, and borrow the kernels.
quick=(-Ccmake.build-type=None -Ccmake.define.RANVIER_KERNELS_FROM="$root/build/release"
  -Ccmake.define.RANVIER_WITH_CUDA=OFF)
[[ ${1-} == --optimized ]] && quick=()
commit=$(git -C "$root" rev-parse HEAD)
CXX=$system_cxx venv/bin/pip install --quiet --no-compile "${quick[@]}" \
  "ranvier[onnx] @ git+file://$root@$commit"
expect_package_exports venv/lib/python*/site-packages/ranvier

"$root/.env/python/bin/python" "$here/write_model.py" model.onnx
venv/bin/python -I "$here/use_package.py" model.onnx
venv/bin/ranvier compare model.onnx --seconds 0 --json >report.json
venv/bin/python -I - <<'PYTHON'
import json
from pathlib import Path

report = json.loads(Path("report.json").read_text())
assert len(report["partitions"]) == 1 and not report["left"], report
assert report["largest_difference"] < 1e-4, report
PYTHON
