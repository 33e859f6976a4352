include(CMakePackageConfigHelpers)

if(GEMM_DAEMON)
  set_target_properties(gemmd PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS gemmd)
  install(FILES deploy/gemmd.service DESTINATION lib/systemd/system)
  install(FILES deploy/gemmd.sysusers RENAME gemmd.conf DESTINATION lib/sysusers.d)
  add_dependencies(products gemmd)
endif()

add_dependencies(products gemm-client gemm_client manual)
install(TARGETS gemm-client)
install(FILES "${PROJECT_BINARY_DIR}/gemm-client.1" DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
install(FILES client/cli/completion.bash RENAME gemm-client
  DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
install(TARGETS gemm_client EXPORT gemm)
install(DIRECTORY common/include/ client/include/ TYPE INCLUDE)
install(FILES proto/gemm/v1/gemm.proto DESTINATION "${CMAKE_INSTALL_DATADIR}/gemm/proto/gemm/v1")

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/gemm")
install(EXPORT gemm NAMESPACE gemm:: FILE gemm-config.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(gemm-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/gemm-config-version.cmake" DESTINATION "${package_dir}")
