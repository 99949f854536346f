#!/usr/bin/env bash
# Builds C and C++ programs against the shared, the static and the embedded library.
source "$(dirname "$0")/common.sh"

release=$root/build/release
export PATH=$root/.env/build/bin:$PATH CC=gcc CXX=g++ CMAKE_GENERATOR=Ninja
cp -r "$here"/{cxx_project,c_project,framework,model.cc} "$root/examples/c_api.c" .

# Configures and builds the project $1 in the folder $2, with the options that follow.
build() {
  cmake -S "$1" -B "$2" "${@:3}" &>"$2.log" && cmake --build "$2" &>>"$2.log" ||
    fail "$(<"$2.log")"
}

# Installs the build $1, moves it to $2 as a package may be moved, and runs programs against it.
# The other arguments are options for pkg-config.
check_installed() {
  local prefix=$folder/$2 project program
  cmake --install "$1" --prefix staging >/dev/null
  mv staging "$prefix"
  for project in cxx_project c_project; do
    build $project "$2-$project" -DCMAKE_PREFIX_PATH="$prefix"
    "$2-$project/model" >/dev/null
  done

  local -x PKG_CONFIG_LIBDIR
  PKG_CONFIG_LIBDIR=$(find "$prefix" -name pkgconfig)
  gcc -std=c99 c_api.c $(pkg-config --cflags --libs "${@:3}" ranvier) -o from_c
  [[ -e model.o ]] || g++ -std=c++20 -c model.cc $(pkg-config --cflags ranvier)
  g++ model.o $(pkg-config --libs "${@:3}" ranvier) -o from_cxx
  for program in from_c from_cxx; do
    LD_LIBRARY_PATH=$(pkg-config --variable=libdir ranvier) ./$program >/dev/null
  done
}

echo "Checking the shared library"
check_installed "$release" shared
library=$(find shared -name libranvier.so)
expect_exports "$library" "$cxx_api"
expect_exports "${library%/*}/libranvier_c.so" '(ranvier_.*@@)?RANVIER_[0-9.]+'
for module in "$release"/src/libranvier_cuda-*.so; do
  [[ -e $module ]] || continue
  module=${library%/*}/${module##*/}
  expect_exports "$module" ranvier_gpu_backend
  # This fails if the back end is not beside the library, or cannot find what it links.
  "$root/.env/python/bin/python" -c 'import ctypes, sys; ctypes.CDLL(sys.argv[1])' "$module"
done

# The release build's dependencies and back ends, so that its objects fit.
mapfile -t options < <(sed -nE \
  's/^(RANVIER_(WITH_XSMM|WITH_ACL|HIGHWAY_INCLUDE_DIR|DLPACK_INCLUDE_DIR)|libxsmm_ROOT):/-D&/p' \
  "$release/CMakeCache.txt")
borrow=(-DCMAKE_CXX_COMPILER_LAUNCHER="$here/borrow_object.sh;$release"
  -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON)

echo "Checking the static library"
build "$root" static-build "${options[@]}" "${borrow[@]}" -DBUILD_SHARED_LIBS=OFF -DRANVIER_WITH_CUDA=OFF
check_installed static-build static --static
[[ -z $(find static -name '*.so*') ]] || fail "A static build installed a shared library"

echo "Checking add_subdirectory"
[[ ${1-} == --optimized ]] && borrow=(-DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_COMPILER="$system_cxx")
build framework embedded "${options[@]}" "${borrow[@]}" -DRANVIER_SOURCE="$root" \
  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
embedded/model
commands=$(grep '"command"' embedded/compile_commands.json)
if grep framework.dir <<<"$commands" | grep -E -- ' -(W|mtune|fno-fast-math|fvisibility|ffp-contract)'; then
  fail "Ranvier's compiler options reached the framework"
fi
if grep ranvier_objects.dir <<<"$commands" | grep -v -- '-ffast-math.*-fno-fast-math'; then
  fail "The framework's -ffast-math reached Ranvier"
fi
cmake --install embedded --prefix framework-prefix >/dev/null
installed=$(find framework-prefix -type f -printf '%f\n')
[[ $installed == libframework.so ]] || fail "The framework installed more than itself: $installed"
