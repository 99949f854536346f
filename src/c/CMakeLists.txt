# The C API is a library of its own, so that its ABI and its soname outlast the C++ library's.
set(RANVIER_WITH_C_API AUTO CACHE STRING "Build the C API: ON, OFF, or AUTO if DLPack is found")
if(NOT RANVIER_WITH_C_API)
  return()
endif()
if(RANVIER_WITH_C_API STREQUAL AUTO)
  set(optional OPTIONAL)
endif()
# The Python package takes the same header, and needs a later one.
set(version 1.0)
if(RANVIER_BUILD_PYTHON)
  set(version 1.3)
endif()
ranvier_find_headers(RANVIER_DLPACK_INCLUDE_DIR ${optional}
  PACKAGE dlpack VERSION ${version}
  HEADERS dlpack/dlpack.h MACROS DLPACK_MAJOR_VERSION DLPACK_MINOR_VERSION)
if(NOT RANVIER_DLPACK_INCLUDE_DIR)
  message(STATUS "Ranvier's C API is not built, since dlpack/dlpack.h ${version} or later was not found")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(ranvier_c ${sources})
add_library(ranvier::c ALIAS ranvier_c)
target_include_directories(ranvier_c PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(ranvier_c SYSTEM PUBLIC $<BUILD_INTERFACE:${RANVIER_DLPACK_INCLUDE_DIR}>)
target_compile_options(ranvier_c PRIVATE $<$<CONFIG:Release>:-O2> ${RANVIER_SHORT_COPY_OPTIONS})
target_link_libraries(ranvier_c PRIVATE ranvier::ranvier)
set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/symbols.map)
target_link_options(ranvier_c PRIVATE LINKER:--version-script=${symbols})
set_target_properties(ranvier_c PROPERTIES
  EXPORT_NAME c SOVERSION 1 LINK_DEPENDS ${symbols} INSTALL_RPATH $ORIGIN
  POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
