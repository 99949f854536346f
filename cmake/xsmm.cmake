# The LIBXSMM back end. See docs/xsmm.md.
option(RANVIER_WITH_XSMM "Build the LIBXSMM back end" OFF)

# Sets `variable` to whether the back end is to be built. If so, libxsmm::libxsmm exists.
function(ranvier_find_xsmm variable)
  set(minimum 2.0)
  set(${variable} FALSE PARENT_SCOPE)
  if(NOT RANVIER_WITH_XSMM)
    return()
  endif()
  if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    message(WARNING
      "The LIBXSMM back end is for x86-64, not ${CMAKE_SYSTEM_PROCESSOR}, so it is left out.")
    return()
  endif()
  find_package(libxsmm ${minimum} CONFIG QUIET)
  if(NOT libxsmm_FOUND)
    set(found "none was found (those before 2.0 may have no CMake package)")
    if(libxsmm_CONSIDERED_VERSIONS)
      list(REMOVE_DUPLICATES libxsmm_CONSIDERED_VERSIONS)
      list(JOIN libxsmm_CONSIDERED_VERSIONS " and " versions)
      set(found "only ${versions} was found")
    endif()
    message(FATAL_ERROR "RANVIER_WITH_XSMM needs LIBXSMM ${minimum} or later, but ${found}. "
      "Set libxsmm_ROOT to its prefix.")
  endif()
  get_target_property(type libxsmm::libxsmm TYPE)
  if(NOT type STREQUAL SHARED_LIBRARY)
    message(FATAL_ERROR "RANVIER_WITH_XSMM needs LIBXSMM as a shared library, unlike ${libxsmm_DIR}.")
  endif()
  set(${variable} TRUE PARENT_SCOPE)
endfunction()

ranvier_find_xsmm(RANVIER_HAS_XSMM)
if(NOT RANVIER_HAS_XSMM)
  return()
endif()

file(GLOB xsmm_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/xsmm/*.cc)
target_sources(ranvier_objects PRIVATE ${xsmm_sources})
get_target_property(xsmm_headers libxsmm::libxsmm INTERFACE_INCLUDE_DIRECTORIES)
get_target_property(xsmm_path libxsmm::libxsmm LOCATION)
# The file's name, cut after its major version, as the dynamic linker knows it.
string(REGEX REPLACE "(\\.so\\.[0-9]+)[.0-9]*$" "\\1" xsmm_path "${xsmm_path}")
cmake_path(GET xsmm_path FILENAME xsmm_name)
target_compile_definitions(ranvier_objects PUBLIC RANVIER_WITH_XSMM)
# It is loaded at its first use, so neither Ranvier nor its users link it.
set_property(SOURCE ${xsmm_sources} TARGET_DIRECTORY ranvier_objects APPEND PROPERTY
  COMPILE_DEFINITIONS RANVIER_XSMM_NAME="${xsmm_name}" RANVIER_XSMM_PATH="${xsmm_path}")
# Its header undefines __STRICT_ANSI__, which breaks the standard library's in strict mode.
set_property(SOURCE ${xsmm_sources} TARGET_DIRECTORY ranvier_objects APPEND PROPERTY
  COMPILE_OPTIONS -std=gnu++20 -isystem${xsmm_headers})
set_property(SOURCE ${xsmm_sources} TARGET_DIRECTORY ranvier_objects PROPERTY
  SKIP_PRECOMPILE_HEADERS ON)

include(${CMAKE_CURRENT_LIST_DIR}/xsmm_glibc.cmake)
ranvier_xsmm_link_options(xsmm_options)
if(xsmm_options)
  target_link_options(ranvier_objects INTERFACE ${xsmm_options})
endif()
