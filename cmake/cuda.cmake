# Sets GEMM_HAS_CUDA. A missing toolkit is not cached, so the next configure looks again.
set(GEMM_HAS_CUDA OFF)
if(NOT GEMM_CUDA)
  message(STATUS "GEMM_CUDA is off: building with the CPU device alone")
  return()
endif()

if(CMAKE_CUDA_COMPILER)
  set(nvcc "${CMAKE_CUDA_COMPILER}")
else()
  execute_process(COMMAND "${PROJECT_SOURCE_DIR}/scripts/find-nvcc.sh"
    OUTPUT_VARIABLE nvcc OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(NOT nvcc)
  if(NOT GEMM_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "GEMM_CUDA is on, but no CUDA toolkit of version 12 or later was found")
  endif()
  message(NOTICE "No CUDA toolkit of version 12 or later: building with the CPU device alone")
  return()
endif()

set(GEMM_HAS_CUDA ON)
set(CMAKE_CUDA_COMPILER "${nvcc}" CACHE FILEPATH "The CUDA compiler")
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(architectures_given "${CMAKE_CUDA_ARCHITECTURES}")
if(NOT architectures_given)
  set(CMAKE_CUDA_ARCHITECTURES 75) # For the compiler check; a plain variable, so it is not cached.
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)
set(CMAKE_CUDA_STANDARD 20)
if(CMAKE_VERSION VERSION_LESS 3.25.2) # Debian 12's does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

if(NOT architectures_given)
  # Machine code serves its whole major version; the driver compiles the PTX for any other. 90a
  # has the instructions that only Hopper has.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90a-real 90-virtual)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()
