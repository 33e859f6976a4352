cmake_minimum_required(VERSION 3.16)
project(gemm_example LANGUAGES CXX)

find_package(gemm REQUIRED)
foreach(example layer network)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE gemm::client)
endforeach()
