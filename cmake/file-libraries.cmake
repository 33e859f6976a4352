# What client/formats reads and writes files with.
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_package(LibArchive REQUIRED)

# By Debian's names first. FindHDF5 and pkg-config give links in a folder of its own, which would
# put a search path into the program.
find_path(GEMM_HDF5_HEADERS hdf5_hl.h PATH_SUFFIXES hdf5/serial REQUIRED)
find_library(GEMM_HDF5 NAMES hdf5_serial hdf5 REQUIRED)
find_library(GEMM_HDF5_HL NAMES hdf5_serial_hl hdf5_hl REQUIRED)
find_path(GEMM_MATIO_HEADERS matio.h REQUIRED)
find_library(GEMM_MATIO matio REQUIRED)

add_library(gemm_file_libraries INTERFACE)
target_include_directories(gemm_file_libraries SYSTEM INTERFACE
  "${GEMM_HDF5_HEADERS}" "${GEMM_MATIO_HEADERS}")
target_link_libraries(gemm_file_libraries INTERFACE nlohmann_json::nlohmann_json ZLIB::ZLIB
  LibArchive::LibArchive "${GEMM_MATIO}" "${GEMM_HDF5_HL}" "${GEMM_HDF5}")
