# The module has its own copy of the client, so that it loads no libgemm_client.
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
  set(programs gemm-client)
  if(GEMM_DAEMON)
    # Where NVIDIA's wheels have cuBLAS and cuSOLVER, for CUDA 13 and for 12.
    set_target_properties(gemmd PROPERTIES BUILD_WITH_INSTALL_RPATH ON
      INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib;$ORIGIN/../nvidia/cublas/lib;$ORIGIN/../nvidia/cusolver/lib")
    list(APPEND programs gemmd)
  endif()
  # The last three are for `gemm-client run`.
  set(contents _native ${programs} gemm_blas gemm_blas_sender gemm_client)
  add_custom_target(wheel DEPENDS ${contents})
  install(TARGETS ${contents}
    RUNTIME DESTINATION gemm_client COMPONENT wheel
    LIBRARY DESTINATION gemm_client COMPONENT wheel NAMELINK_SKIP)
  foreach(program ${programs})
    install(PROGRAMS launcher.py RENAME ${program} DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT wheel)
  endforeach()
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
