# Runs ranvier_find_acl on folders that hold only the file names and the version string that it
# looks for. Each case runs this script again, as some end in an error.
cmake_minimum_required(VERSION 3.25)

if(DEFINED CMAKE_SYSTEM_PROCESSOR)
  set(CMAKE_FIND_LIBRARY_PREFIXES lib)
  set(CMAKE_FIND_LIBRARY_SUFFIXES .so .a)
  include(${CMAKE_CURRENT_LIST_DIR}/../../cmake/find_acl.cmake)
  ranvier_find_acl()
  message(STATUS "library=<${ACL_LIBRARY}> headers=<${ACL_INCLUDE_DIRS}>")
  return()
endif()

set(root ${CMAKE_CURRENT_BINARY_DIR}/find_acl)
unset(ENV{ACL_ROOT_DIR})

function(make_tree headers library version)
  file(REMOVE_RECURSE ${root})
  file(WRITE ${root}/${headers}/arm_compute/core/Types.h "")
  file(WRITE ${root}/${library} "other text\n${version}\n")
endfunction()

function(make_prefix version)
  make_tree(include lib/libarm_compute.so "arm_compute_version=${version} Build options: {}")
endfunction()

# `outcome` is quiet, warning or error. Later arguments override the definitions.
function(expect outcome pattern)
  execute_process(
    COMMAND ${CMAKE_COMMAND} -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
            -DACL_ROOT_DIR=${root} ${ARGN} -P ${CMAKE_CURRENT_LIST_FILE}
    RESULT_VARIABLE status OUTPUT_VARIABLE text ERROR_VARIABLE text)
  string(REGEX REPLACE "[ \n]+" " " text "${text}")
  set(actual quiet)
  if(NOT status EQUAL 0)
    set(actual error)
  elseif(text MATCHES "CMake Warning")
    set(actual warning)
  endif()
  if(NOT actual STREQUAL outcome OR NOT text MATCHES "${pattern}")
    message(SEND_ERROR "Expected ${outcome} and \"${pattern}\", but got ${actual}: ${text}")
  endif()
endfunction()

set(found "library=<[^>]+libarm_compute")

foreach(version 24.11 24.11.1 25.02 52.0.0 52.10.1)
  make_prefix(v${version})
  expect(quiet "Library ${version}: .*${found}")
endforeach()

foreach(version 24.09 23.11 19.05)
  make_prefix(v${version})
  expect(error "is version ${version}, but Ranvier needs 24.11")
endforeach()

make_prefix(v0.0-unreleased)
expect(warning "unknown or unreleased .*0.0-unreleased.*${found}")
make_tree(include lib/libarm_compute.so "")
expect(warning "unknown or unreleased.*${found}")

# A source tree, with the version beside its objects.
make_tree(. build/libarm_compute-static.a "")
file(WRITE ${root}/include/half/half.hpp "")
file(WRITE ${root}/build/src/core/arm_compute_version.embed "\"arm_compute_version=v52.1.0 Build\"")
expect(quiet "Library 52.1.0: .*${found}.*headers=<[^>]+/include>")
file(WRITE ${root}/build/src/core/arm_compute_version.embed "\"arm_compute_version=v24.08 Build\"")
expect(error "is version 24.08, but Ranvier needs 24.11")

make_prefix(v24.11)
expect(quiet "${found}" -DACL_ROOT_DIR= -DCMAKE_PREFIX_PATH=${root})
set(ENV{ACL_ROOT_DIR} ${root})
expect(quiet "${found}" -DACL_ROOT_DIR=)
unset(ENV{ACL_ROOT_DIR})

expect(warning "switched off.*x86_64.*library=<>" -DCMAKE_SYSTEM_PROCESSOR=x86_64)
expect(warning "switched off.*armv7l.*library=<>" -DCMAKE_SYSTEM_PROCESSOR=armv7l)
expect(warning "switched off.*Darwin.*library=<>" -DCMAKE_SYSTEM_NAME=Darwin)

# A folder that was named is not passed over for the system's.
expect(error "not found in .*absent" -DACL_ROOT_DIR=${root}/absent -DCMAKE_PREFIX_PATH=${root})
expect(error "not found on the system" -DACL_ROOT_DIR= -DCMAKE_FIND_USE_SYSTEM_ENVIRONMENT_PATH=OFF)
file(REMOVE ${root}/lib/libarm_compute.so)
expect(error "not found in")
