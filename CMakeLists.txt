cmake_minimum_required(VERSION 3.25)
project(gemm VERSION 0.1.0 DESCRIPTION "An asynchronous GEMM service" LANGUAGES C CXX)

set(GEMM_CUDA AUTO CACHE STRING "Build the CUDA device: AUTO (if there is a toolkit), ON or OFF")
set(GEMM_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")
option(GEMM_WERROR "Treat C++ compiler warnings as errors" OFF)
option(GEMM_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/cuda.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(common)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)
if(GEMM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

include(cmake/install.cmake)
