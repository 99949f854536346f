#!/usr/bin/env bash
# Builds one manylinux_2_28 wheel from the unpacked source distribution. `make wheels` runs this.
set -euo pipefail

usage="usage: build_wheel.sh FOLDER PYTHON_VERSION MACHINE [PIP_OPTION...]"
folder=$(realpath "${1:?$usage}")
version=${2:?$usage}
machine=${3:?$usage}
shift 3
environments=$(cd "$(dirname "$0")/../.env" && pwd)

# The Python that builds runs here, and the other gives the headers.
venv=$folder/venv-$version
[[ -d $venv ]] || "$environments/cpython-$version-x86_64/bin/python" -m venv "$venv"
options=(
  -DPython_INCLUDE_DIR="$environments/cpython-$version-$machine/include/python$version"
  -DCMAKE_PREFIX_PATH="$environments/wheels"
  -DRANVIER_ONNXRUNTIME_INCLUDE_DIR="$environments/onnxruntime/include"
  -DRANVIER_WITH_CUDA=OFF
)
[[ $machine == x86_64 ]] || options+=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR="$machine")

export PATH=$environments/wheels/bin:$PATH
export CXX=$machine-conda-linux-gnu-g++
# The platform promises only GCC 8's C++ library, so each file holds what it needs of ours, unexported.
# Exceptions pass between the files, so they share the system's unwinder. conda-forge's own specs
# would add the compiler's folder to the run path.
export LDFLAGS="-static-libstdc++ -specs=builtin.specs"
export _PYTHON_HOST_PLATFORM=linux-$machine
export SETUPTOOLS_EXT_SUFFIX=.cpython-${version/./}-$machine-linux-gnu.so

# All versions of Python share the build folder, and so the compiled library.
plain=$folder/plain-$version-$machine
"$venv/bin/pip" wheel "$folder/source" --no-deps --wheel-dir "$plain" \
  -Cbuild-dir="$folder/$machine" "${options[@]/#/-Ccmake.args=}" "$@"
# auditwheel cannot be told another machine's platform, and picks the oldest that has our symbols.
# The tag names the one that is tested.
auditwheel repair "$plain"/*.whl --wheel-dir "$plain/repaired"
wheel tags --remove --platform-tag="manylinux_2_28_$machine" "$plain"/repaired/*.whl
mv "$plain"/repaired/*.whl "$folder/dist"
