#!/usr/bin/env bash
# A compiler launcher that takes the library's objects from another build, and compiles the rest.
# usage: borrow_object.sh BUILD COMPILER ARGUMENT...
build=$1
shift
if [[ " $* " =~ \ -o\ (([^ ]*/)?(src/([a-z]+/)?CMakeFiles/[^ ]+\.o))\  && -e $build/${BASH_REMATCH[3]} ]]; then
  exec cp "$build/${BASH_REMATCH[3]}" "${BASH_REMATCH[1]}"
fi
exec "$@"
