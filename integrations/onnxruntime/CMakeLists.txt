# The provider takes the runtime's functions from whoever loads it, so it needs only headers.
# They are the same for every architecture.
ranvier_find_headers(RANVIER_ONNXRUNTIME_INCLUDE_DIR
  PACKAGE onnxruntime-cpp VERSION 24 FETCH "1.24.* *cpu" FETCH_PLATFORM linux-64
  HEADERS onnxruntime/core/session/onnxruntime_c_api.h MACROS ORT_API_VERSION)
ranvier_find_headers(RANVIER_JSON_INCLUDE_DIR
  PACKAGE nlohmann_json VERSION 3.11
  HEADERS nlohmann/json.hpp nlohmann/detail/abi_macros.hpp
  MACROS NLOHMANN_JSON_VERSION_MAJOR NLOHMANN_JSON_VERSION_MINOR)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(ranvier_onnxruntime MODULE ${sources})
target_include_directories(ranvier_onnxruntime PRIVATE .)
target_include_directories(ranvier_onnxruntime SYSTEM PRIVATE
  ${RANVIER_ONNXRUNTIME_INCLUDE_DIR}/onnxruntime/core/session ${RANVIER_JSON_INCLUDE_DIR})
target_compile_options(ranvier_onnxruntime PRIVATE
  $<$<CONFIG:Release>:-O2> ${RANVIER_SHORT_COPY_OPTIONS})
target_precompile_headers(ranvier_onnxruntime PRIVATE ${RANVIER_COMMON_HEADERS} <map> <sstream>)
target_link_libraries(ranvier_onnxruntime PRIVATE ranvier::ranvier)
# Each has its own table, and functions that are named after ONNX's operators.
file(GLOB rule_sources CONFIGURE_DEPENDS rules/*.cc)
set_source_files_properties(${rule_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Threads keep scratch memory with a destructor, which must outlive the runtime's unloading of us.
target_link_options(ranvier_onnxruntime PRIVATE LINKER:-z,nodelete)
ranvier_export_only(ranvier_onnxruntime CreateEpFactories ReleaseEpFactory)
set_target_properties(ranvier_onnxruntime PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON INSTALL_RPATH $ORIGIN)

if(RANVIER_INSTALL)
  install(TARGETS ranvier_onnxruntime LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
if(RANVIER_BUILD_PYTHON)
  set_target_properties(ranvier_onnxruntime PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/ranvier)
  install(TARGETS ranvier_onnxruntime LIBRARY DESTINATION ranvier COMPONENT python EXCLUDE_FROM_ALL)
endif()
