#!/usr/bin/env bash
# Installs one of the wheels into a new environment, and uses it on glibc 2.28.
usage="usage: check_wheel.sh FOLDER PYTHON_VERSION MACHINE"
wheels=$(realpath "${1:?$usage}")
version=${2:?$usage}
machine=${3:?$usage}
source "$(dirname "$0")/common.sh"

tools=$root/.env/wheels
wheel=$(ls "$wheels"/ranvier-*-cp"${version/./}"-*manylinux_2_28_"$machine".whl)
echo "Checking ${wheel##*/}"
"$tools/bin/auditwheel" show "$wheel"

# pip runs here, so it is told which machine it installs for.
"$root/.env/cpython-$version-x86_64/bin/python" -m venv installer
packages=venv/lib/python$version/site-packages
installer/bin/pip install --quiet --no-compile --target "$packages" --only-binary=:all: \
  --platform "manylinux_2_28_$machine" --platform "manylinux2014_$machine" "$wheel[onnx]"

expect_package_exports "$packages/ranvier"
for library in "$packages"/ranvier/*.so*; do
  path=$("$tools/bin/patchelf" --print-rpath "$library")
  [[ $path == '$ORIGIN' ]] || fail "$library looks for libraries in $path"
done

sysroot=$tools/$machine-conda-linux-gnu/sysroot
python=$root/.env/cpython-$version-$machine/bin/python
if [[ $machine == x86_64 ]]; then
  # NumPy needs a C++ library, and the machine's own would need the machine's glibc.
  run=("$sysroot/lib64/ld-linux-x86-64.so.2" --library-path "$sysroot/lib64:$tools/lib")
else
  run=("$tools/bin/qemu-execve-aarch64" -L "$sysroot" -cpu neoverse-v1)
fi
"$root/.env/python/bin/python" "$here/write_model.py" model.onnx
PYTHONPATH=$packages "${run[@]}" "$python" -s "$here/use_package.py" model.onnx
