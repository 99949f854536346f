# Sets `result` to the version that Arm Compute Library records, or to "" if it records none.
function(_ranvier_acl_version result root library)
  set(files)
  if(root)
    file(GLOB_RECURSE files "${root}/arm_compute_version.embed")
  endif()
  set(${result} "" PARENT_SCOPE)
  foreach(file IN LISTS files library)
    file(STRINGS "${file}" line REGEX "arm_compute_version=" LIMIT_COUNT 1)
    if(line MATCHES "arm_compute_version=v?([^ \"]+)")
      set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# Finds Arm Compute Library in ACL_ROOT_DIR (a variable, or else one of the environment), and if
# that is not set on the system. Sets ACL_LIBRARY and ACL_INCLUDE_DIRS, which are empty on a
# platform that the back end does not support.
function(ranvier_find_acl)
  set(minimum 24.11)
  set(ACL_LIBRARY "" PARENT_SCOPE)
  set(ACL_INCLUDE_DIRS "" PARENT_SCOPE)
  if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    message(WARNING "RANVIER_WITH_ACL is switched off: it needs Linux on AArch64, and the target "
                    "is ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
    return()
  endif()

  set(root "${ACL_ROOT_DIR}")
  if(NOT root)
    set(root "$ENV{ACL_ROOT_DIR}")
  endif()
  set(where)
  set(place "on the system")
  if(root)
    set(where PATHS "${root}" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
    set(place "in ${root}")
  endif()
  # A source tree, a release's archive, an installed prefix and Debian's packages all differ.
  find_path(acl_headers arm_compute/core/Types.h ${where} NO_CACHE
    PATH_SUFFIXES include include/aarch64-linux-gnu)
  find_library(acl_library NAMES arm_compute arm_compute-static ${where} NO_CACHE
    PATH_SUFFIXES build lib lib64 lib/aarch64-linux-gnu lib/armv8a-neon)
  if(NOT acl_headers OR NOT acl_library)
    message(FATAL_ERROR "RANVIER_WITH_ACL is on, but Arm Compute Library was not found ${place}. "
                        "Set ACL_ROOT_DIR to the folder that holds its headers and its library.")
  endif()

  # Releases went from year.month (25.04) to 52.0.0, which still compares in the right order.
  _ranvier_acl_version(version "${root}" "${acl_library}")
  if(NOT version MATCHES "^[1-9][0-9]*(\\.[0-9]+)+$")
    message(WARNING "The version of ${acl_library} is unknown or unreleased (\"${version}\"). "
                    "Ranvier needs ${minimum} or later.")
  elseif(version VERSION_LESS minimum)
    message(FATAL_ERROR
      "${acl_library} is version ${version}, but Ranvier needs ${minimum} or later.")
  else()
    message(STATUS "Found Arm Compute Library ${version}: ${acl_library}")
  endif()

  # A source tree keeps the header of its float16 type apart.
  if(EXISTS "${acl_headers}/include/half")
    list(APPEND acl_headers "${acl_headers}/include")
  endif()
  set(ACL_LIBRARY "${acl_library}" PARENT_SCOPE)
  set(ACL_INCLUDE_DIRS "${acl_headers}" PARENT_SCOPE)
endfunction()
