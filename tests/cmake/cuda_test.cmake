# What RANVIER_WITH_CUDA does where the toolkit is missing or too old.
cmake_minimum_required(VERSION 3.25)

set(folder ${CMAKE_CURRENT_BINARY_DIR}/cuda_configuration)
file(REMOVE_RECURSE ${folder})
file(WRITE ${folder}/CMakeLists.txt "
  cmake_minimum_required(VERSION 3.25)
  project(example NONE)
  set(CMAKE_MODULE_PATH ${folder})
  include(${SOURCE}/cmake/cuda.cmake)
  message(STATUS \"Has CUDA: \${RANVIER_HAS_CUDA}\")")
file(WRITE ${folder}/FindCUDAToolkit.cmake "
  set(CUDAToolkit_FOUND TRUE)
  set(CUDAToolkit_INCLUDE_DIRS ${folder})
  add_library(CUDA::cublasLt INTERFACE IMPORTED)")
file(WRITE ${folder}/cub/version.cuh "#define CUB_VERSION 200800\n")
set(ENV{CUDACXX} ${folder}/absent)

# The other arguments are options for the configuration.
function(expect status pattern)
  execute_process(OUTPUT_VARIABLE text ERROR_VARIABLE text RESULT_VARIABLE actual
    COMMAND ${CMAKE_COMMAND} --fresh -G ${GENERATOR} -DCMAKE_MAKE_PROGRAM=${MAKE} ${ARGN}
      -S ${folder} -B ${folder}/build)
  string(REGEX REPLACE "[ \n]+" " " text "${text}")
  if(NOT "${actual}: ${text}" MATCHES "^${status}: .*${pattern}")
    message(FATAL_ERROR "'${ARGN}' should give ${status} and '${pattern}', not ${actual}: ${text}")
  endif()
endfunction()

expect(0 "left out: it needs nvcc.*Has CUDA: FALSE")
expect(0 "Has CUDA: FALSE" -DRANVIER_WITH_CUDA=OFF)
expect(1 "RANVIER_WITH_CUDA needs nvcc" -DRANVIER_WITH_CUDA=ON)
expect(0 "left out: it needs CUB 3.0.*Has CUDA: FALSE" -DCMAKE_CUDA_COMPILER=nvcc)
expect(1 "RANVIER_WITH_CUDA needs CUB 3.0" -DCMAKE_CUDA_COMPILER=nvcc -DRANVIER_WITH_CUDA=ON)
