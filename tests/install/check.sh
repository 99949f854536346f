#!/usr/bin/env bash
# Installs Ranvier both ways, and uses it from outside the checkout.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
tools=$root/.env/build/bin
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

echo "Checking cmake --install"
"$tools/cmake" --install "$root/build/release" --prefix prefix >/dev/null
for module in "$root"/build/release/src/libranvier_cuda-*.so; do
  [[ -e $module ]] || continue
  library=$(find prefix -name libranvier.so)
  # This fails if the back end is not beside the library, or cannot find what it links.
  "$root/.env/python/bin/python" -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])' \
    "${library%/*}/${module##*/}"
done
mkdir consumer
cp "$root/tests/install/CMakeLists.txt" "$root/examples/convolution.cc" consumer
PATH=$tools:$PATH CXX=g++ cmake -S consumer -B consumer/build -G Ninja \
  -DCMAKE_PREFIX_PATH="$folder/prefix" --log-level=WARNING
"$tools/cmake" --build consumer/build
consumer/build/convolution

# The machine's own compiler, if it has one, makes this a test of a second compiler too.
CXX=$(command -v c++ || echo "$tools/g++")
echo "Checking pip install of the last commit, with $CXX"
"$root/.env/python/bin/python" -m venv venv
# Unless asked for the build that users get, skip optimizing, CUDA and all but the baseline kernels.
quick=(-Ccmake.build-type=None -Ccmake.define.RANVIER_KERNEL_OPTIONS=-DHWY_COMPILE_ONLY_STATIC
  -Ccmake.define.RANVIER_WITH_CUDA=OFF)
[[ ${1-} == --optimized ]] && quick=()
commit=$(git -C "$root" rev-parse HEAD)
CXX=$CXX venv/bin/pip install --quiet "${quick[@]}" "ranvier[onnx] @ git+file://$root@$commit"
venv/bin/python -I - <<'PYTHON'
from importlib.resources import files

import numpy as np
import ranvier as rv

y = rv.conv2d(np.ones((1, 2, 4, 4), np.float32), np.ones((3, 2, 3, 3), np.float32))
np.testing.assert_array_equal(y, np.full((1, 3, 2, 2), 18, np.float32), strict=True)
assert (files("ranvier") / "py.typed").is_file()
print("ranvier", rv.__version__, "runs on", rv.get_isa())
PYTHON

PYTHONPATH=$root/build/release/python "$root/.env/python/bin/python" "$root/examples/onnx_session.py" model.onnx >/dev/null
venv/bin/ranvier compare model.onnx --seconds 0 --json >report.json
venv/bin/python -I - <<'PYTHON'
import json
from pathlib import Path

import ranvier as rv

report = json.loads(Path("report.json").read_text())
assert len(report["partitions"]) == 1 and not report["left"], report
assert report["largest_difference"] < 1e-4, report

rv.onnx.session("model.onnx")
loaded = {line.split()[-1] for line in Path("/proc/self/maps").open() if "/libranvier.so" in line}
assert [Path(each).parent for each in loaded] == [Path(rv.__file__).resolve().parent], loaded
print("The provider runs, and shares the extension's library")
PYTHON
