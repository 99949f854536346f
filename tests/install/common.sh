# Sourced by each check, which then runs in an empty folder outside the checkout.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(cd "$here/../.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
unset PYTHONPATH LD_LIBRARY_PATH LD_PRELOAD

fail() {
  echo "$*" >&2
  exit 1
}

# The machine's own compiler, if it has one, makes a test of a second compiler too.
system_cxx=$(command -v c++ || echo "$root/.env/build/bin/g++")

# Fails unless the library $1 exports something, and only what matches the pattern $2.
expect_exports() {
  local nm symbols
  nm=$("$root/.env/build/bin/gcc" -print-prog-name=nm)
  symbols=$("$nm" --dynamic --defined-only --format=just-symbols "$1")
  [[ $symbols ]] || fail "$1 exports nothing"
  if grep --invert-match --extended-regexp "^($2)\$" <<<"$symbols"; then
    fail "$1 exports those symbols, which are not its API"
  fi
}

# Members of the namespace ranvier and their type information, as the linker spells them.
cxx_api='_Z(T[ISV])?N[KRO]*7ranvier.*'

# The same check for the libraries of the Python package in the folder $1.
expect_package_exports() {
  expect_exports "$1"/libranvier.so.* "$cxx_api"
  expect_exports "$1"/_core.*.so PyInit__core
  expect_exports "$1"/libranvier_onnxruntime.so 'CreateEpFactories|ReleaseEpFactory'
}
