add_executable(convolution convolution.cc)
target_link_libraries(convolution PRIVATE ranvier::ranvier)
