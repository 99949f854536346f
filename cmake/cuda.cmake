# The CUDA back end, a library of its own that the main one loads. See docs/cuda.md.
# Looking for nvcc would choose the CUDA compiler of a project that embeds us.
set(default OFF)
if(PROJECT_IS_TOP_LEVEL)
  set(default AUTO)
endif()
set(RANVIER_WITH_CUDA ${default} CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO if it can be")
set_property(CACHE RANVIER_WITH_CUDA PROPERTY STRINGS AUTO ON OFF)
set(RANVIER_HAS_CUDA FALSE)
if(NOT RANVIER_WITH_CUDA)
  return()
endif()

# Sets `variable` to the number that `header` defines `macro` as.
function(ranvier_read_number variable header macro)
  file(STRINGS ${header} line REGEX "^#define ${macro} +[0-9]+" LIMIT_COUNT 1)
  string(REGEX MATCH " [0-9]+" number "${line}")
  string(STRIP "${number}" number)
  set(${variable} "${number}" PARENT_SCOPE)
endfunction()

# Sets `variable` to what is missing, or to nothing.
function(ranvier_find_cuda variable)
  set(${variable} "" PARENT_SCOPE)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    set(${variable} "CMake 3.25.2 or later, for C++20 in nvcc" PARENT_SCOPE)
    return()
  endif()
  if(NOT CMAKE_CUDA_COMPILER)
    set(${variable} "nvcc, which was not found or does not work with this C++ compiler" PARENT_SCOPE)
    return()
  endif()
  # CMake would prefer a stray CUDA library of the system's to the compiler's own.
  file(REAL_PATH ${CMAKE_CUDA_COMPILER} nvcc)
  cmake_path(GET nvcc PARENT_PATH programs)
  list(PREPEND CMAKE_LIBRARY_PATH ${programs}/../lib64)
  find_package(CUDAToolkit 13.0 QUIET)
  if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublasLt)
    set(${variable} "the CUDA toolkit 13.0 or later, with cuBLAS" PARENT_SCOPE)
    return()
  endif()
  find_file(RANVIER_CUB_VERSION_FILE cub/version.cuh HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES cccl)
  if(RANVIER_CUB_VERSION_FILE)
    ranvier_read_number(cub ${RANVIER_CUB_VERSION_FILE} CUB_VERSION)
  endif()
  if(NOT cub GREATER_EQUAL 300000)
    set(${variable} "CUB 3.0 or later" PARENT_SCOPE)
    return()
  endif()
  find_path(RANVIER_CUDNN_INCLUDE_DIR cudnn_version.h HINTS ${CUDNN_ROOT}/include ${CUDAToolkit_INCLUDE_DIRS})
  find_library(RANVIER_CUDNN_LIBRARY libcudnn.so.9 HINTS ${CUDNN_ROOT}/lib ${CUDAToolkit_LIBRARY_DIR})
  if(NOT RANVIER_CUDNN_INCLUDE_DIR OR NOT RANVIER_CUDNN_LIBRARY)
    set(${variable} "cuDNN 9, whose prefix CUDNN_ROOT can give" PARENT_SCOPE)
  endif()
endfunction()

if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT DEFINED ENV{CUDAHOSTCXX})
  # Through the environment, since check_language ignores the variable.
  set(ENV{CUDAHOSTCXX} ${CMAKE_CXX_COMPILER})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Later GPUs compile the second's portable code when they first load it.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
include(CheckLanguage)
check_language(CUDA)
ranvier_find_cuda(missing)
if(missing AND RANVIER_WITH_CUDA STREQUAL AUTO)
  message(STATUS "The CUDA back end is left out: it needs ${missing}")
  return()
elseif(missing)
  message(FATAL_ERROR "RANVIER_WITH_CUDA needs ${missing}.")
endif()
enable_language(CUDA)
set(RANVIER_HAS_CUDA TRUE)

# The shape rules come from the main library's objects. The linker keeps only what is reached.
add_library(ranvier_archive STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:ranvier_objects>)

set(folder ${PROJECT_SOURCE_DIR}/src/backends/cuda)
file(GLOB cuda_sources CONFIGURE_DEPENDS ${folder}/*.cc ${folder}/kernels/*.cu)
add_library(ranvier_cuda_objects OBJECT ${cuda_sources})
target_include_directories(ranvier_cuda_objects PUBLIC src include)
target_include_directories(ranvier_cuda_objects SYSTEM PRIVATE ${RANVIER_CUDNN_INCLUDE_DIR})
target_link_libraries(ranvier_cuda_objects PUBLIC CUDA::cudart_static CUDA::cublasLt ${RANVIER_CUDNN_LIBRARY})
# As on the CPU, a fused multiply-add happens only where the code asks for one.
target_compile_options(ranvier_cuda_objects PRIVATE
  $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr --fmad=false>
  $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O2>)
set_target_properties(ranvier_cuda_objects PROPERTIES
  CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

add_library(ranvier_cuda MODULE)
target_link_libraries(ranvier_cuda PRIVATE ranvier_cuda_objects ranvier_archive)
target_link_options(ranvier_cuda PRIVATE LINKER:--gc-sections,--exclude-libs,ALL,--no-undefined)
ranvier_export_only(ranvier_cuda ranvier_gpu_backend)
set_target_properties(ranvier_cuda PROPERTIES
  OUTPUT_NAME ranvier_cuda-${PROJECT_VERSION} LINKER_LANGUAGE CXX INSTALL_RPATH_USE_LINK_PATH ON
  LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:ranvier>)
