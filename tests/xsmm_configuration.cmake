# What RANVIER_WITH_XSMM says where it cannot have its way. Each case configures a project that sees
# no package but those in a folder of its own.
cmake_minimum_required(VERSION 3.25)
include(CMakePackageConfigHelpers)

set(folder ${CMAKE_CURRENT_BINARY_DIR}/xsmm_configuration)
file(REMOVE_RECURSE ${folder})
file(WRITE ${folder}/CMakeLists.txt "
  cmake_minimum_required(VERSION 3.25)
  project(example NONE)
  set(CMAKE_SYSTEM_PROCESSOR \${PROCESSOR})
  set(CMAKE_FIND_ROOT_PATH ${folder}/root)
  set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
  include(${SOURCE}/cmake/xsmm.cmake)")

function(expect processor status pattern)
  execute_process(COMMAND ${CMAKE_COMMAND} --fresh -S ${folder} -B ${folder}/build -G ${GENERATOR}
      -DCMAKE_MAKE_PROGRAM=${MAKE} -DRANVIER_WITH_XSMM=ON -DPROCESSOR=${processor}
    RESULT_VARIABLE actual OUTPUT_VARIABLE text ERROR_VARIABLE text)
  string(REGEX REPLACE "[ \n]+" " " text "${text}")
  if(NOT actual EQUAL status OR NOT text MATCHES "${pattern}")
    message(FATAL_ERROR "Expected status ${status} and '${pattern}', not ${actual} and: ${text}")
  endif()
endfunction()

expect(aarch64 0 "Warning.* is for x86-64, not aarch64")
expect(x86_64 1 "needs LIBXSMM 2.0 or later, but none was found")

set(package ${folder}/root/usr/lib/cmake/libxsmm)
file(WRITE ${package}/libxsmmConfig.cmake "")
write_basic_package_version_file(${package}/libxsmmConfigVersion.cmake
  VERSION 1.17 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
expect(x86_64 1 "needs LIBXSMM 2.0 or later, but only 1.17 was found")
