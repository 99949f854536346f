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
# Unless asked for the build that users get, skip optimizing and all but the baseline kernels.
quick=(-Ccmake.build-type=None -Ccmake.define.RANVIER_KERNEL_OPTIONS=-DHWY_COMPILE_ONLY_STATIC)
[[ ${1-} == --optimized ]] && quick=()
CXX=$CXX venv/bin/pip install --quiet "${quick[@]}" "git+file://$root@$(git -C "$root" rev-parse HEAD)"
venv/bin/python -I - <<'PYTHON'
from importlib.resources import files

import numpy as np
import ranvier as rv

y = rv.conv2d(np.ones((1, 2, 4, 4), np.float32), np.ones((3, 2, 3, 3), np.float32))
np.testing.assert_array_equal(y, np.full((1, 3, 2, 2), 18, np.float32), strict=True)
assert (files("ranvier") / "py.typed").is_file()
print("ranvier", rv.__version__, "runs on", rv.get_isa())
PYTHON
