find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
find_package(dnnl 3.13 CONFIG QUIET)
find_package(libxsmm 2 CONFIG QUIET)

add_compile_options($<$<CONFIG:Release>:-O2>)

# Everything but the peers, so that the tests can bring their own.
file(GLOB sources CONFIGURE_DEPENDS text.cc input/*.cc kinds/*.cc measure/*.cc report/*.cc)
add_library(ranvier_bench STATIC ${sources})
target_include_directories(ranvier_bench PUBLIC .)
target_link_libraries(ranvier_bench
  PUBLIC ranvier::ranvier PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads)
# Optimizing these two header libraries would double the build's time.
set_source_files_properties(input/command_line.cc report/json.cc peers/pytorch.cc PROPERTIES
  COMPILE_OPTIONS -O0)
# The peak is measured in every build type, and needs its sums in registers and fused.
set_source_files_properties(measure/limits.cc PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=fast;-fno-sanitize=all")

add_executable(ranvier-bench main.cc peers/peers.cc peers/process.cc peers/pytorch.cc)
target_link_libraries(ranvier-bench PRIVATE ranvier_bench nlohmann_json::nlohmann_json)

# The program carries PyTorch's side as text, so that it runs from anywhere.
set(python python3)
if(Python_EXECUTABLE)
  set(python ${Python_EXECUTABLE})
endif()
foreach(script IN ITEMS pytorch_server pytorch_calls)
  file(READ peers/${script}.py ${script})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS peers/${script}.py)
endforeach()
configure_file(peers/pytorch_scripts.h.in generated/pytorch_scripts.h @ONLY)
target_include_directories(ranvier-bench PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

if(dnnl_FOUND)
  message(STATUS "ranvier-bench compares with oneDNN ${dnnl_VERSION}")
  find_package(OpenMP REQUIRED)
  file(GLOB onednn_sources CONFIGURE_DEPENDS peers/onednn*.cc)
  target_sources(ranvier-bench PRIVATE ${onednn_sources})
  # GCC 14 misreads the vectors in dnnl.hpp.
  target_compile_options(ranvier-bench PRIVATE -Wno-free-nonheap-object)
  target_compile_definitions(ranvier-bench PRIVATE RANVIER_BENCH_HAS_ONEDNN)
  target_link_libraries(ranvier-bench PRIVATE DNNL::dnnl OpenMP::OpenMP_CXX)
else()
  message(STATUS "ranvier-bench does not compare with oneDNN, which was not found")
endif()

include(../cmake/xsmm_glibc.cmake)
set(has_xsmm FALSE)
if(libxsmm_FOUND)
  ranvier_xsmm_link_options(xsmm_options)
endif()
if(xsmm_options)
  set(has_xsmm TRUE)
  message(STATUS "ranvier-bench compares with LIBXSMM ${libxsmm_VERSION}")
  target_sources(ranvier-bench PRIVATE peers/xsmm.cc)
  target_compile_definitions(ranvier-bench PRIVATE RANVIER_BENCH_XSMM_VERSION="${libxsmm_VERSION}")
  target_link_libraries(ranvier-bench PRIVATE libxsmm::libxsmm)
  target_link_options(ranvier-bench PRIVATE ${xsmm_options})
else()
  message(STATUS "ranvier-bench does not compare with LIBXSMM, which was not found or cannot load")
endif()

if(RANVIER_BUILD_TESTS)
  add_subdirectory(tests)
endif()
