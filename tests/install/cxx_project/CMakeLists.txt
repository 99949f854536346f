# A user's project, built against an installed Ranvier.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

foreach(request IN ITEMS 1.0 0.99 0.1...0.3)
  find_package(ranvier ${request} QUIET)
  if(ranvier_FOUND)
    message(FATAL_ERROR "Ranvier ${ranvier_VERSION} was taken for ${request}")
  endif()
endforeach()
find_package(ranvier 0.1 REQUIRED)

add_executable(model ../model.cc)
target_link_libraries(model PRIVATE ranvier::ranvier)
