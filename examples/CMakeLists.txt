add_executable(convolution convolution.cc)
target_link_libraries(convolution PRIVATE ranvier::ranvier)

if(TARGET ranvier::c)
  enable_language(C)
  add_executable(c_api c_api.c)
  target_link_libraries(c_api PRIVATE ranvier::c)
endif()

find_package(dnnl 3 CONFIG QUIET)
if(dnnl_FOUND)
  find_package(OpenMP REQUIRED)
  add_executable(openmp_host openmp_host.cc)
  target_link_libraries(openmp_host PRIVATE ranvier::ranvier DNNL::dnnl OpenMP::OpenMP_CXX)
endif()

# A client links ONNX Runtime and nothing of Ranvier's.
if(RANVIER_BUILD_ONNXRUNTIME)
  find_package(onnxruntime CONFIG QUIET HINTS ${RANVIER_ONNXRUNTIME_INCLUDE_DIR}/..)
  if(onnxruntime_FOUND)
    add_executable(onnxruntime_client onnxruntime_client.cc)
    target_link_libraries(onnxruntime_client PRIVATE onnxruntime::onnxruntime)
    # conda-forge's headers are not where its CMake package says.
    target_include_directories(onnxruntime_client SYSTEM PRIVATE
      ${RANVIER_ONNXRUNTIME_INCLUDE_DIR}/onnxruntime/core/session)
  endif()
endif()
