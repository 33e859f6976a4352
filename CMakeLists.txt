cmake_minimum_required(VERSION 3.25)
project(gemm VERSION 0.1.0 DESCRIPTION "An asynchronous GEMM service" LANGUAGES C CXX)

include(CMakeDependentOption)
option(GEMM_DAEMON "Build gemmd; the clients alone need no CUDA and no OpenBLAS" ON)
option(GEMM_PYTHON "Build the Python package, for a Python_EXECUTABLE that has nanobind" OFF)
set(GEMM_CUDA AUTO CACHE STRING "Build the CUDA device: AUTO (if there is a toolkit), ON or OFF")
set(GEMM_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")
option(GEMM_WERROR "Treat C++ compiler warnings as errors" OFF)
cmake_dependent_option(GEMM_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL}
  GEMM_DAEMON OFF)

include(GNUInstallDirs)
include(cmake/compiler.cmake)
if(GEMM_DAEMON)
  include(cmake/cuda.cmake)
endif()
include(cmake/dependencies.cmake)

# All that `cmake --install` needs.
add_custom_target(products)

add_subdirectory(common)
add_subdirectory(proto)
if(GEMM_DAEMON)
  add_subdirectory(server)
endif()
add_subdirectory(client)
if(GEMM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

if(NOT SKBUILD)
  include(cmake/install.cmake)
  include(cmake/package.cmake)
endif()
