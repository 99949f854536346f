set(RANVIER_GOOGLETEST_SOURCES "" CACHE PATH "GoogleTest's sources, for a target that has no build of it")
if(RANVIER_GOOGLETEST_SOURCES)
  set(googletest "${RANVIER_GOOGLETEST_SOURCES}/googletest")
  add_library(gtest_main STATIC ${googletest}/src/gtest-all.cc ${googletest}/src/gtest_main.cc)
  add_library(GTest::gtest_main ALIAS gtest_main)
  target_include_directories(gtest_main SYSTEM PUBLIC ${googletest}/include PRIVATE ${googletest})
  target_compile_options(gtest_main PRIVATE -O0 -w)
else()
  find_package(GTest REQUIRED)
endif()
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc fuzz/*.cc support/*.cc support/draw/*.cc)
if(NOT RANVIER_WITH_ACL)
  list(FILTER sources EXCLUDE REGEX "/acl_[a-z_]+\\.cc$")
endif()
list(FILTER sources EXCLUDE REGEX "/cuda_[a-z_]+\\.cc$")
add_executable(ranvier_tests ${sources})
target_include_directories(ranvier_tests PRIVATE .)
target_link_libraries(ranvier_tests PRIVATE ranvier_objects GTest::gtest_main)
target_compile_definitions(ranvier_tests PRIVATE
  RANVIER_EMULATED=$<BOOL:${CMAKE_CROSSCOMPILING_EMULATOR}>)
target_precompile_headers(ranvier_tests PRIVATE
  <gtest/gtest.h> <algorithm> <cmath> <functional> <random> <span> <thread> <variant>)
# Tests spend their time in the library, so optimizing them would only slow the build.
target_compile_options(ranvier_tests PRIVATE -O0)
# Filling and reading arrays, and modelling AMX, are the exceptions.
set_source_files_properties(support/array.cc support/amx_model.cc PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

if(RANVIER_HAS_CUDA)
  find_package(CUDAToolkit REQUIRED)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*_test.cc)
  target_sources(ranvier_tests PRIVATE ${cuda_sources})
  target_link_libraries(ranvier_tests PRIVATE CUDA::cudart_static)
  # The program holds the library's objects, so it is the one that looks for the back end.
  set_property(TARGET ranvier_tests APPEND PROPERTY BUILD_RPATH $ORIGIN/../src)
  add_dependencies(ranvier_tests ranvier_cuda)
  set_source_files_properties(support/gpu_memory.cc device_test.cc PROPERTIES
    COMPILE_DEFINITIONS RANVIER_HAS_CUDA)

  # For the check that no kernel spills.
  set_property(TARGET ranvier_cuda_objects PROPERTY CUDA_COMPILER_LAUNCHER
    ${PROJECT_SOURCE_DIR}/tools/keep_ptxas_report.sh ${CMAKE_CURRENT_BINARY_DIR}/ptxas
    ${CMAKE_CUDA_COMPILER_LAUNCHER})

  add_executable(ranvier_cuda_launch_tests cuda_launch_test.cc)
  target_link_libraries(ranvier_cuda_launch_tests PRIVATE
    ranvier_cuda_objects ranvier_objects GTest::gtest_main)
  target_compile_options(ranvier_cuda_launch_tests PRIVATE -O0)
  gtest_discover_tests(ranvier_cuda_launch_tests ${discovery})
endif()

gtest_discover_tests(ranvier_tests ${discovery} TEST_FILTER "-Threads*")
gtest_discover_tests(ranvier_tests ${discovery} TEST_FILTER "Threads*" PROPERTIES LABELS threads)

if(TARGET ranvier::c)
  add_subdirectory(c)
endif()
if(TARGET ranvier::c AND TARGET ranvier_bench)
  add_subdirectory(libfuzzer)
endif()

# Too long and too large for CTest: see `make test-endurance`.
add_executable(ranvier_endurance_tests EXCLUDE_FROM_ALL endurance/giant_test.cc endurance/soak_test.cc)
target_link_libraries(ranvier_endurance_tests PRIVATE ranvier GTest::gtest_main)

add_test(NAME xsmm.configuration COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}
  "-DGENERATOR=${CMAKE_GENERATOR}" -DMAKE=${CMAKE_MAKE_PROGRAM}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/xsmm_configuration.cmake)
add_test(NAME acl.configuration
  COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/cmake/find_acl_test.cmake)
add_test(NAME cuda.configuration COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR}
  "-DGENERATOR=${CMAKE_GENERATOR}" -DMAKE=${CMAKE_MAKE_PROGRAM}
  -P ${CMAKE_CURRENT_SOURCE_DIR}/cmake/cuda_test.cmake)
