# A framework that builds Ranvier from its source, and links it into its own shared library.
cmake_minimum_required(VERSION 3.25)
project(framework LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
add_compile_options(-ffast-math)

# Sets `variable` to the settings that a user of this project would see.
function(list_settings variable)
  get_cmake_property(names CACHE_VARIABLES)
  list(FILTER names EXCLUDE REGEX "^(RANVIER_|libxsmm_)")
  foreach(name IN LISTS names)
    get_property(type CACHE ${name} PROPERTY TYPE)
    if(NOT type MATCHES "INTERNAL|STATIC")
      list(APPEND settings "${name}=$CACHE{${name}}")
    endif()
  endforeach()
  set(${variable} "${settings}" PARENT_SCOPE)
endfunction()

list_settings(before)
add_subdirectory(${RANVIER_SOURCE} ranvier)
list_settings(changed)
list(REMOVE_ITEM changed ${before})
if(changed)
  message(FATAL_ERROR "Ranvier changed the framework's settings: ${changed}")
endif()

add_library(framework SHARED ../model.cc)
target_link_libraries(framework PRIVATE ranvier::ranvier)
# The library holds `main`.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_executable(model ${PROJECT_BINARY_DIR}/empty.cc)
target_link_libraries(model PRIVATE framework)
install(TARGETS framework LIBRARY DESTINATION lib)
