# A user's project, built against an installed Ranvier.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

find_package(ranvier 0.1 REQUIRED)

add_executable(convolution convolution.cc)
target_link_libraries(convolution PRIVATE ranvier::ranvier)
