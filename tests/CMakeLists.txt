find_package(GTest REQUIRED)
include(GoogleTest)

# Objects, because the tests in products/ register themselves in each of two programs.
add_library(gemm_test_support OBJECT
  support/reference.cc support/test_matrix.cc support/test_product.cc
  products/known_answers_test.cc products/product_test.cc products/sweep_test.cc)
target_link_libraries(gemm_test_support PUBLIC gemm_device GTest::gmock_main)

function(gemm_add_tests name label)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE gemm_test_support)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" PROPERTIES LABELS ${label})
endfunction()

# All that needs no gRPC, which ThreadSanitizer cannot see into.
gemm_add_tests(core_tests core
  support/rig.cc support/test_device.cc products/engine_targets.cc)
target_link_libraries(core_tests PRIVATE gemm_core)

gemm_add_tests(service_tests service
  support/process.cc products/daemon_targets.cc products/real_shapes_test.cc)
target_link_libraries(service_tests PRIVATE gemm_cli gemm_wire)
add_dependencies(service_tests gemmd gemm-client)
