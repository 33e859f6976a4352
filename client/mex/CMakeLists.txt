# For Octave, if its headers are there. MATLAB's own `mex` builds the same files.
find_program(GEMM_MKOCTFILE mkoctfile)
if(GEMM_MKOCTFILE)
  execute_process(COMMAND "${GEMM_MKOCTFILE}" -p OCTINCLUDEDIR
    OUTPUT_VARIABLE headers OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT GEMM_MKOCTFILE OR NOT EXISTS "${headers}/mex.h")
  message(STATUS "No Octave headers: building no MEX files")
  return()
endif()

add_library(gemm_mex OBJECT support.cc)
target_include_directories(gemm_mex SYSTEM PUBLIC "${headers}")
target_compile_definitions(gemm_mex PUBLIC MX_HAS_INTERLEAVED_COMPLEX=1)
target_link_libraries(gemm_mex PUBLIC gemm::client ${CMAKE_DL_LIBS})

set(folder "${CMAKE_INSTALL_LIBDIR}/gemm/octave")
foreach(function gemm_multiply sgemm_cu)
  add_library(${function} MODULE ${function}.cc)
  target_link_libraries(${function} PRIVATE gemm_mex)
  set_target_properties(${function} PROPERTIES PREFIX "" SUFFIX .mex
    INSTALL_RPATH "$ORIGIN;$ORIGIN/../.." BUILD_WITH_INSTALL_RPATH ON)
  configure_file(${function}.m "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${function}.m" COPYONLY)
  install(TARGETS ${function} LIBRARY DESTINATION "${folder}")
  install(FILES ${function}.m DESTINATION "${folder}")
  add_dependencies(products ${function})
endforeach()
