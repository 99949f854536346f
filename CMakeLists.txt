cmake_minimum_required(VERSION 3.25)
project(ranvier VERSION 0.4.0 LANGUAGES CXX DESCRIPTION "Neural-network primitives")

if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library" ON)
endif()
option(RANVIER_INSTALL "Add the rules that install the library" ${PROJECT_IS_TOP_LEVEL})
option(RANVIER_BUILD_TESTS "Build the C++ tests" OFF)
option(RANVIER_BUILD_BENCH "Build ranvier-bench" OFF)
option(RANVIER_BUILD_EXAMPLES "Build the C++ examples" OFF)
option(RANVIER_BUILD_PYTHON "Build the Python package" OFF)
option(RANVIER_BUILD_ONNXRUNTIME "Build the provider for ONNX Runtime" OFF)
option(RANVIER_FETCH_HEADERS "Get missing headers from conda-forge, with py-rattler" OFF)
option(RANVIER_WERROR "Treat warnings as errors" OFF)
set(RANVIER_KERNELS_FROM "" CACHE PATH "Another build of this checkout, whose compiled kernels to link")
set(RANVIER_KERNEL_OPTIONS "" CACHE STRING "A list of compiler options for src/kernels alone")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()

if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${RANVIER_WERROR})
add_compile_options(-Wall -Wextra -Wshadow $<$<COMPILE_LANGUAGE:CXX>:-Wpedantic>)
if(NOT PROJECT_IS_TOP_LEVEL)
  # We inherit the parent's options, and this one would break the handling of NaN and infinity.
  add_compile_options(-fno-fast-math)
endif()
# GCC's generic tuning clears each shape and copies each view with a `rep` instruction, which is slow
# to start on every CPU. This tuning uses plain stores, and needs no newer instruction.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(RANVIER_SHORT_COPY_OPTIONS -mtune=znver2)
endif()

# Nearly every file outside the kernels reads these, which is a third of its compile time.
set(RANVIER_COMMON_HEADERS <algorithm> <cmath> <functional> <memory> <ranges> <string> <variant>
  <vector> ${PROJECT_SOURCE_DIR}/include/ranvier/plan.h)

include(cmake/unity.cmake)
include(cmake/exports.cmake)
include(cmake/find_headers.cmake)
# Ranvier uses Highway's headers alone and does not link its library.
ranvier_find_headers(RANVIER_HIGHWAY_INCLUDE_DIR
  PACKAGE libhwy VERSION 1.2
  HEADERS hwy/base.h hwy/highway.h MACROS HWY_MAJOR HWY_MINOR)

add_subdirectory(src)
include(cmake/xsmm.cmake)
include(cmake/acl.cmake)
include(cmake/cuda.cmake)
add_subdirectory(src/c)
if(RANVIER_INSTALL)
  include(cmake/install.cmake)
endif()

if(RANVIER_BUILD_TESTS)
  enable_testing()
endif()
if(RANVIER_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(RANVIER_BUILD_ONNXRUNTIME)
  add_subdirectory(integrations/onnxruntime)
endif()
if(RANVIER_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(RANVIER_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(RANVIER_BUILD_TESTS)
  add_subdirectory(tests)
endif()

if(CMAKE_UNITY_BUILD)
  ranvier_unite_folders(${PROJECT_SOURCE_DIR})
endif()
