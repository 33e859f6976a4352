# `cpack` makes gemmd's .deb, or gemm-client's from a build without the daemon.
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_PACKAGE_CONTACT "gemmd")
set(CPACK_DEBIAN_PACKAGE_SECTION math)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libopenblas0, octave")

set(clients "gemm-client, the C++ library with its headers, and a drop-in BLAS")
if(GEMM_DAEMON)
  set(CPACK_PACKAGE_NAME gemmd)
  set(CPACK_PACKAGE_DESCRIPTION "The daemon and its systemd unit,\n${clients}.")
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "systemd | systemd-standalone-sysusers | systemd-sysusers")
  if(GEMM_HAS_CUDA)
    # NVIDIA's names for them, and then Debian's. Without them the daemon still runs, on the CPU.
    set(toolkit "${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR}")
    math(EXPR cusolver "${CUDAToolkit_VERSION_MAJOR} - 1")
    string(JOIN ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS
      "libcublas-${toolkit} | libcublas${CUDAToolkit_VERSION_MAJOR}"
      "libcusolver-${toolkit} | libcusolver${cusolver}"
      "libcusparse-${toolkit} | libcusparse12"
      "libnvjitlink-${toolkit} | libnvjitlink${CUDAToolkit_VERSION_MAJOR}")
  endif()
  foreach(field PROVIDES CONFLICTS REPLACES)
    set(CPACK_DEBIAN_PACKAGE_${field} gemm-client)
  endforeach()
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
  list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND "${PROJECT_SOURCE_DIR}/deploy/debian/")

  # Only the package has it: `cmake --install` would overwrite what has been edited.
  install(FILES deploy/gemmd.conf DESTINATION /etc/gemmd COMPONENT configuration EXCLUDE_FROM_ALL)
  set(CPACK_INSTALL_CMAKE_PROJECTS
    "${PROJECT_BINARY_DIR};gemm;ALL;/" "${PROJECT_BINARY_DIR};gemm;configuration;/")
else()
  set(CPACK_PACKAGE_NAME gemm-client)
  set(CPACK_PACKAGE_DESCRIPTION "The clients of gemmd:\n${clients}.")
endif()
include(CPack)
