cmake_minimum_required(VERSION 3.16)
project(gemm_example LANGUAGES CXX)

find_package(gemm REQUIRED)
add_executable(layer layer.cc)
target_link_libraries(layer PRIVATE gemm::client)
