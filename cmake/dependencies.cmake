find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(OpenSSL REQUIRED)
include(cmake/file-libraries.cmake)

# Debian's Protobuf has no CMake package of its own; later versions need theirs.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC CONFIG REQUIRED)

if(NOT GEMM_DAEMON)
  return()
endif()

find_package(spdlog REQUIRED)
find_package(SQLite3 3.35 REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)

find_package(PkgConfig REQUIRED)
pkg_check_modules(OpenBLAS REQUIRED IMPORTED_TARGET openblas)
