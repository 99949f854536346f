# A user's project that has no C++ compiler, built against an installed Ranvier.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

find_package(ranvier 0.4 REQUIRED COMPONENTS c)

add_executable(model ../c_api.c)
target_link_libraries(model PRIVATE ranvier::c)
