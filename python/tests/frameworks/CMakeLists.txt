# Builds the extension for one more Python into the release build's package, with that build's library.
cmake_minimum_required(VERSION 3.25)
project(ranvier_extension LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
set(release ${root}/build/release)
load_cache(${release} READ_WITH_PREFIX ""
  CMAKE_BUILD_RPATH CMAKE_BUILD_TYPE RANVIER_DLPACK_INCLUDE_DIR)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

add_library(ranvier::ranvier SHARED IMPORTED)
set_target_properties(ranvier::ranvier PROPERTIES
  IMPORTED_LOCATION ${release}/src/libranvier.so INTERFACE_INCLUDE_DIRECTORIES ${root}/include)

include(${root}/cmake/exports.cmake)
include(${root}/cmake/find_headers.cmake)
add_subdirectory(${root}/python python)
set_target_properties(ranvier_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${release}/python/ranvier)
