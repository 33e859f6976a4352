add_library(gemm_device STATIC
  backend.cc budgets.cc pool.cc routines.cc usable_memory.cc cpu/cpu_device.cc cpu/cpu_kernels.cc
  cpu/cpu_planes.cc cpu/cpu_routines.cc cpu/cpu_search.cc
  cuda/cuda_traits.cc cuda/environment.cc cuda/known_faults.cc)
target_link_libraries(gemm_device PUBLIC gemm_common PRIVATE PkgConfig::OpenBLAS ${CMAKE_DL_LIBS})
# A search needs the same bits from one expression in two places.
set_source_files_properties(cpu/cpu_search.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

if(NOT GEMM_HAS_CUDA)
  target_sources(gemm_device PRIVATE cuda/no_cuda.cc)
  return()
endif()

add_library(gemm_kernels STATIC cuda/copy_kernel.cu cuda/elementwise_kernels.cu
  cuda/integer_kernel.cu cuda/plane_kernel.cu cuda/realign_kernel.cu cuda/routine_kernels.cu
  cuda/search_kernels.cu)
set_source_files_properties(cuda/search_kernels.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
set_target_properties(gemm_kernels PROPERTIES UNITY_BUILD OFF) # CMake 3.31 would join them too.
target_link_libraries(gemm_kernels PRIVATE gemm_common)
target_compile_options(gemm_kernels PRIVATE --expt-relaxed-constexpr
  --Werror=all-warnings -Xcompiler=-Wall,-Wextra,-Werror)

target_sources(gemm_device PRIVATE
  cuda/blas.cc cuda/cuda_device.cc cuda/cuda_lane.cc cuda/handles.cc
  cuda/cuda_routines.cc cuda/plane_products.cc)
target_link_libraries(gemm_device PRIVATE gemm_kernels CUDA::cudart_static spdlog::spdlog)

# cuBLAS and cuSOLVER are loaded by name, so the linker does not learn of their folder.
get_target_property(cublas CUDA::cublasLt IMPORTED_LOCATION)
cmake_path(GET cublas PARENT_PATH cublas_folder)
target_link_options(gemm_device INTERFACE "LINKER:-rpath,${cublas_folder}")
