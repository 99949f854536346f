find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc support/*.cc)
add_executable(ranvier_tests ${sources})
target_include_directories(ranvier_tests PRIVATE .)
target_link_libraries(ranvier_tests PRIVATE ranvier_objects GTest::gtest_main)
# Tests spend their time in the library, so optimizing them would only slow the build.
target_compile_options(ranvier_tests PRIVATE -O0)
# Filling and reading arrays is the exception.
set_source_files_properties(support/array.cc PROPERTIES COMPILE_OPTIONS -O2)

gtest_discover_tests(ranvier_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "-Threads*")
gtest_discover_tests(ranvier_tests DISCOVERY_MODE PRE_TEST TEST_FILTER "Threads*" PROPERTIES LABELS threads)
