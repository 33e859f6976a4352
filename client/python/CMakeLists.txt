# The module has its own copy of the client, so that a wheel needs no libgemm_client.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS
  native/completions.cc native/convert.cc native/gil.cc native/listings.cc native/module.cc)
foreach(library nanobind-static nanobind-static-abi3)
  if(TARGET ${library})
    target_compile_options(${library} PRIVATE -w)
  endif()
endforeach()
target_compile_definitions(_native PRIVATE GEMM_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE gemm_client_static)
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
gemm_keep_schema_private(_native "${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")

if(SKBUILD)
  add_custom_target(wheel DEPENDS _native)
  install(TARGETS _native LIBRARY DESTINATION gemm_client COMPONENT wheel)
  if(GEMM_DAEMON)
    # Where NVIDIA's wheels have cuBLAS and cuSOLVER, for CUDA 13 and for 12.
    set_target_properties(gemmd PROPERTIES BUILD_WITH_INSTALL_RPATH ON
      INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cublas/lib;$ORIGIN/../nvidia/cusolver/lib")
    install(TARGETS gemmd RUNTIME DESTINATION gemm_client COMPONENT wheel)
    add_dependencies(wheel gemmd)
  endif()
  return()
endif()

# Otherwise the package is laid out in python/, with links to its source.
set(package "${PROJECT_BINARY_DIR}/python/gemm_client")
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(CREATE_LINK "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/gemmd" "${package}/gemmd" SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/gemm_client" gemm_client/*.py)
foreach(module ${modules})
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/gemm_client/${module}" "${package}/${module}" SYMBOLIC)
endforeach()
