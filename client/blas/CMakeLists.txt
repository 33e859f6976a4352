# What is preloaded. It must bring no library into the program but libc and libm.
add_library(gemm_blas SHARED
  arguments.cc counts.cc description.cc entry_points.cc float_environment.cc forks.cc jump.cc
  libraries.cc offload.cc own_blas.cc report.cc)
target_include_directories(gemm_blas PRIVATE "${PROJECT_SOURCE_DIR}" ../../common/include)
target_compile_options(gemm_blas PRIVATE -fno-exceptions)
target_link_options(gemm_blas PRIVATE LINKER:--as-needed LINKER:-z,nodelete)
target_link_libraries(gemm_blas PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(gemm_blas PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# It has its own, hidden copy of what it uses of common/.
add_library(gemm_blas_sender MODULE
  sender/choice.cc sender/execution.cc sender/sender.cc sender/speed_file.cc sender/speeds.cc
  sender/value_range.cc)
target_link_libraries(gemm_blas_sender PRIVATE gemm_common gemm::client)
target_link_options(gemm_blas_sender PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
add_dependencies(gemm_blas gemm_blas_sender)

# CMake's own path for a build folder ends in an empty entry, which means the current folder.
set_target_properties(gemm_blas gemm_blas_sender PROPERTIES
  INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
install(TARGETS gemm_blas gemm_blas_sender LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
add_dependencies(products gemm_blas)
