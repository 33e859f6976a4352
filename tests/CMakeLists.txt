find_package(GTest REQUIRED)
include(GoogleTest)

# Objects, because the tests in products/ register themselves in each of two programs.
add_library(gemm_test_support OBJECT
  support/reference.cc support/rig.cc support/service_rig.cc
  support/test_device.cc support/test_matrix.cc support/test_product.cc
  products/known_answers_test.cc products/product_test.cc products/sweep_test.cc)
target_link_libraries(gemm_test_support PUBLIC gemm_frontend GTest::gmock_main)

function(gemm_add_tests name label)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE gemm_test_support)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>) # A third quicker to build.
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" PROPERTIES LABELS ${label})
endfunction()

# All that needs no gRPC, which ThreadSanitizer cannot see into.
gemm_add_tests(core_tests core
  products/engine_targets.cc
  common/product_test.cc common/small_float_test.cc common/text_test.cc
  server/device/cuda_device_test.cc server/device/pool_test.cc
  server/frontend/faults_test.cc server/frontend/jobs_test.cc server/frontend/matrices_test.cc
  server/frontend/callers_test.cc server/frontend/lifecycle_test.cc
  server/frontend/sharing_test.cc server/frontend/stress_test.cc
  server/store/catalog_test.cc server/store/store_test.cc)
add_subdirectory(server/engine)
add_subdirectory(fuzz)
add_subdirectory(server/jobs)

gemm_add_tests(service_tests service
  support/process.cc support/relay.cc support/watched_daemon.cc
  products/daemon_targets.cc products/real_shapes_test.cc
  server/access_test.cc server/daemon_test.cc server/monitoring_test.cc server/shutdown_test.cc
  server/device/usable_memory_test.cc
  server/rpc/job_protocol_test.cc server/rpc/protocol_test.cc server/rpc/region_protocol_test.cc
  client/client_test.cc client/interruption_test.cc client/jobs_test.cc client/recovery_test.cc
  client/retry_test.cc client/servers_test.cc client/shared_memory_test.cc
  client/formats/array_files_test.cc client/formats/files_test.cc client/formats/text_test.cc
  fuzz/file_fuzz.cc)
add_subdirectory(client/cli)
target_link_libraries(service_tests PRIVATE
  gemm_cli gemm_rpc OpenSSL::Crypto httplib::httplib nlohmann_json::nlohmann_json)

add_executable(breakable_gemmd support/breakable_gemmd.cc support/test_device.cc)
target_link_libraries(breakable_gemmd PRIVATE gemm_daemon)
add_dependencies(service_tests breakable_gemmd gemmd gemm-client)

# A sanitized library does not link into a plain program.
if(NOT GEMM_SANITIZE)
  add_test(NAME Examples COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/examples_test.sh" "${PROJECT_BINARY_DIR}")
endif()

# Each needs the Python package, if only to start its daemons.
if(GEMM_PYTHON)
  foreach(script blas/blas_test.py mex/mex_test.py python/dask_test.py python/example_test.py
      python/matmul_test.py python/process_test.py python/stored_test.py)
    add_test(NAME ${script} COMMAND "${Python_EXECUTABLE}" -m pytest --quiet tests/client/${script}
      WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${script} PROPERTIES LABELS python ENVIRONMENT
      "PYTHONPATH=${PROJECT_BINARY_DIR}/python;GEMM_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  endforeach()
endif()

# Never built: it gives clang-tidy the commands for what the tests compile themselves.
add_library(examples_for_lint OBJECT EXCLUDE_FROM_ALL
  ../examples/cpp/layer.cc ../examples/cpp/network.cc ../examples/grpc/multiply.cc
  client/blas/caller.c)
target_link_libraries(examples_for_lint PRIVATE gemm::client gemm_wire)
