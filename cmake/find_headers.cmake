# A validator for find_path. It reads the arguments of the ranvier_find_headers call around it.
function(_ranvier_headers_are_recent result folder)
  set(numbers)
  foreach(macro IN LISTS arg_MACROS)
    foreach(header IN LISTS arg_HEADERS)
      if(NOT EXISTS "${folder}/${header}")
        continue()
      endif()
      file(STRINGS "${folder}/${header}" definition REGEX "^#define ${macro} [0-9]+")
      string(REGEX MATCH "[0-9]+" number "${definition}")
      list(APPEND numbers ${number})
    endforeach()
  endforeach()
  list(JOIN numbers . version)
  if(version VERSION_LESS arg_VERSION)
    message(STATUS "Passing over ${arg_PACKAGE} ${version} in ${folder}: it is too old")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Sets the cache variable `variable` to the include folder of a header-only dependency.
#   PACKAGE  its name on conda-forge
#   VERSION  the oldest that will do
#   HEADERS  the files that may define its version
#   MACROS   the macros that hold the parts of its version
#   FETCH    the versions and builds to fetch, if not any from VERSION on
#   FETCH_PLATFORM  conda-forge's name for the platform to take them from, if not this one
#   OPTIONAL  it is no error if there is none
function(ranvier_find_headers variable)
  cmake_parse_arguments(PARSE_ARGV 1 arg OPTIONAL "PACKAGE;VERSION;FETCH;FETCH_PLATFORM" "HEADERS;MACROS")
  list(GET arg_HEADERS 0 header)
  find_path(${variable} ${header} VALIDATOR _ranvier_headers_are_recent)

  if(NOT ${variable} AND RANVIER_FETCH_HEADERS)
    set(prefix "${PROJECT_BINARY_DIR}/fetched/${arg_PACKAGE}")
    find_package(Python REQUIRED COMPONENTS Interpreter)
    if(NOT arg_FETCH)
      set(arg_FETCH ">=${arg_VERSION}")
    endif()
    list(TRANSFORM arg_FETCH_PLATFORM PREPEND --platform=)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/tools/environment.py" "${prefix}"
              --package "${arg_PACKAGE} ${arg_FETCH}" ${arg_FETCH_PLATFORM}
      COMMAND_ERROR_IS_FATAL ANY)
    find_path(${variable} ${header} VALIDATOR _ranvier_headers_are_recent
      PATHS "${prefix}/include" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
  endif()

  if(NOT ${variable} AND NOT arg_OPTIONAL)
    message(FATAL_ERROR
      "Ranvier needs ${header} from ${arg_PACKAGE} ${arg_VERSION} or later. Add its prefix to "
      "CMAKE_PREFIX_PATH, or install py-rattler and set RANVIER_FETCH_HEADERS=ON.")
  endif()
endfunction()
