find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# tenure_test(NAME DIRECTORY... DEPS ...): one program of all the .cc files in the directories. DEPS
# supplies main. Test code is not optimised, which halves the time that it takes to compile.
function(tenure_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;DEPS" ${ARGN})
  if(arg_UNPARSED_ARGUMENTS)
    tenure_glob_sources(arg_SOURCES ${arg_UNPARSED_ARGUMENTS})
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_DEPS} GTest::gmock)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120 LABELS ${name})
endfunction()

add_subdirectory(support)

tenure_test(cli_test cli DEPS tenure_cli_format GTest::gmock_main)
tenure_test(common_test common common/* DEPS test_ipc test_fakes GTest::gmock_main)
tenure_test(core_worker_test core_worker DEPS tenure_core_worker_inspect test_fakes
                                              GTest::gmock_main)
tenure_test(gcs_test gcs DEPS tenure_common_discovery tenure_gcs_storage_sqlite tenure_raylet_drain test_fakes
                              GTest::gmock_main)
tenure_test(object_store_test object_store DEPS test_fakes GTest::gmock_main)
tenure_test(raylet_test raylet raylet/* DEPS tenure_common_logging tenure_raylet test_ipc test_fakes
                                             GTest::gmock_main)
add_dependencies(common_test ipc_peer)
add_dependencies(raylet_test ipc_peer)
target_compile_definitions(
  gcs_test PRIVATE TENURE_VERSION_1_SQL="${CMAKE_CURRENT_SOURCE_DIR}/gcs/version_1.sql")

tenure_test(async_scenarios scenarios/async DEPS test_scenario)
tenure_test(cli_scenarios scenarios/cli DEPS test_scenario)
tenure_test(cluster_scenarios scenarios/cluster DEPS test_scenario OpenSSL::SSL)
tenure_test(errors_scenarios scenarios/errors DEPS test_scenario)
tenure_test(gcs_scenarios scenarios/gcs DEPS test_scenario tenure_proto_grpc tenure_common_grpc)
tenure_test(one_node_scenarios scenarios/one_node DEPS test_scenario)
tenure_test(streams_scenarios scenarios/streams DEPS test_scenario)
tenure_test(scheduling_scenarios scenarios/scheduling DEPS test_scenario)
tenure_test(placement_scenarios scenarios/placement DEPS test_scenario)
tenure_test(workers_scenarios scenarios/workers DEPS test_scenario)
tenure_test(services_scenarios scenarios/services DEPS test_scenario)
add_dependencies(services_scenarios task_library)
target_compile_definitions(services_scenarios
                           PRIVATE TENURE_TASK_LIBRARY="$<TARGET_FILE:task_library>")
add_dependencies(cli_scenarios population_training)
add_dependencies(cluster_scenarios sort word_count)
target_compile_definitions(
  gcs_scenarios PRIVATE TENURE_SLURM_SCRIPT="${PROJECT_SOURCE_DIR}/deploy/slurm/tenure.sbatch")
target_compile_definitions(
  cli_scenarios
  PRIVATE
    TENURE_TRAINING_SOURCE="${PROJECT_SOURCE_DIR}/examples/population_training/population_training.cc"
)
# Its static functions have the same names as the tests', on purpose.
set_source_files_properties(scenarios/one_node/duplicate_symbol.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(api)
add_subdirectory(chaos)
add_subdirectory(docs)
add_subdirectory(examples)
add_subdirectory(fuzz)
add_subdirectory(package)
add_subdirectory(sanitizer)
add_subdirectory(scenarios/values)
add_subdirectory(sim)
