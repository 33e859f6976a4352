find_package(GTest REQUIRED)
include(GoogleTest)

# Debian builds cpp-httplib as a library, and describes it to pkg-config alone.
find_package(httplib CONFIG QUIET)
if(NOT httplib_FOUND)
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET GLOBAL cpp-httplib)
  add_library(httplib::httplib ALIAS PkgConfig::httplib)
endif()

# Objects, because the tests in products/ register themselves in each of two programs.
add_library(gemm_test_support OBJECT
  support/reference.cc support/rig.cc support/service_rig.cc support/temporary_folder.cc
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

# A file named *_test.cc joins a program by its folder, so that none can be forgotten.
function(gemm_find_tests out)
  list(TRANSFORM ARGN APPEND "/*_test.cc")
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(${out} ${files} PARENT_SCOPE)
endfunction()

# All that needs no gRPC, which ThreadSanitizer cannot see into.
gemm_find_tests(files common fuzz server/device server/engine server/frontend server/jobs server/store)
gemm_add_tests(core_tests core ${files}
  products/engine_targets.cc server/engine/plan_checker.cc support/test_search.cc support/faulty_disk.cc
  fuzz/any_request.cc fuzz/plan_fuzz.cc fuzz/step_checker.cc)
add_subdirectory(fuzz)

# The client and the daemon in one process, on the local transport, which starts no gRPC either.
gemm_find_tests(files client/local)
gemm_add_tests(local_tests core ${files} client/local/local_rig.cc client/local/manual_client.cc)
target_link_libraries(local_tests PRIVATE gemm_calls gemm_client_static)

gemm_find_tests(files client client/cli client/formats server server/rpc)
gemm_add_tests(service_tests service ${files}
  support/process.cc support/relay.cc support/watched_daemon.cc
  products/daemon_targets.cc products/real_shapes_test.cc fuzz/file_fuzz.cc)
set_target_properties(service_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 6) # Its files are slow.
target_link_libraries(service_tests PRIVATE
  gemm_cli gemm_rpc OpenSSL::Crypto httplib::httplib nlohmann_json::nlohmann_json)

add_executable(breakable_gemmd support/breakable_gemmd.cc support/test_device.cc)
target_link_libraries(breakable_gemmd PRIVATE gemm_daemon)
add_dependencies(service_tests breakable_gemmd gemmd gemm-client gemm_client)

# A sanitized library does not link into a plain program.
if(NOT GEMM_SANITIZE)
  add_test(NAME Examples COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/examples_test.sh" "${PROJECT_BINARY_DIR}")
  set_tests_properties(Examples PROPERTIES COST 100)
endif()

# Each needs the Python package, if only to start its daemons. They are long, so they start first.
if(GEMM_PYTHON)
  file(GLOB scripts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
    client/*/*_test.py docs/*_test.py)
  foreach(script ${scripts})
    string(REGEX REPLACE "^client/" "" name ${script})
    add_test(NAME ${name} COMMAND "${Python_EXECUTABLE}" -m pytest --quiet tests/${script}
      WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${name} PROPERTIES LABELS python COST 100 ENVIRONMENT
      "PYTHONPATH=${PROJECT_BINARY_DIR}/python;GEMM_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  endforeach()
  # Netlib's testers make many tiny calls in turn, which crawl beside any other load.
  set_tests_properties(blas/netlib_test.py PROPERTIES RUN_SERIAL ON)
endif()

# Never built: it gives clang-tidy the commands for what the tests compile themselves, and for
# what only a build without CUDA has.
file(GLOB callers CONFIGURE_DEPENDS client/blas/*.c)
add_library(examples_for_lint OBJECT EXCLUDE_FROM_ALL ${callers}
  ../examples/cpp/layer.cc ../examples/cpp/network.cc ../examples/grpc/multiply.cc
  ../server/device/cuda/no_cuda.cc)
target_compile_definitions(examples_for_lint PRIVATE $<$<COMPILE_LANGUAGE:C>:INT=int64_t>)
set_target_properties(examples_for_lint PROPERTIES UNITY_BUILD OFF)
target_link_libraries(examples_for_lint PRIVATE gemm::client gemm_wire)
