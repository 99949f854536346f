add_executable(convolution convolution.cc)
target_link_libraries(convolution PRIVATE ranvier::ranvier)

find_package(dnnl 3 CONFIG QUIET)
if(dnnl_FOUND)
  find_package(OpenMP REQUIRED)
  add_executable(openmp_host openmp_host.cc)
  target_link_libraries(openmp_host PRIVATE ranvier::ranvier DNNL::dnnl OpenMP::OpenMP_CXX)
endif()
