enable_language(C)

# The manual's one block of C is the body of a test.
set(manual ${PROJECT_SOURCE_DIR}/docs/c.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual})
file(READ ${manual} text)
string(REGEX MATCH "```c\n([^`]*)```" block "${text}")
file(CONFIGURE OUTPUT manual.inc CONTENT "${CMAKE_MATCH_1}" @ONLY)

add_executable(ranvier_c_tests errors.c functions.c graph.c main.c)
target_include_directories(ranvier_c_tests PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(ranvier_c_tests PRIVATE -O0 -pedantic-errors -Wstrict-prototypes)
target_compile_definitions(ranvier_c_tests PRIVATE RANVIER_SANITIZED=$<CONFIG:Sanitize>)
target_link_libraries(ranvier_c_tests PRIVATE ranvier::c)
# The sanitizers' options are among C++'s.
set_target_properties(ranvier_c_tests PROPERTIES
  C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX UNITY_BUILD OFF)
add_test(NAME c.api COMMAND ranvier_c_tests)

if(BUILD_SHARED_LIBS)
  add_test(NAME c.symbols COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
    -DLIBRARY=$<TARGET_FILE:ranvier_c> -DHEADER=${PROJECT_SOURCE_DIR}/include/ranvier.h
    -P ${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake)
endif()
