find_package(benchmark CONFIG REQUIRED)

add_executable(tenure-bench-one-task one_task.cc)
target_link_libraries(tenure-bench-one-task PRIVATE tenure::tenure)

add_executable(tenure-bench scalability.cc main.cc placement_groups.cc programs.cc services.cc streams.cc sweeps.cc
                            call_options.cc scheduling.cc targets.cc workload.cc)
target_link_libraries(tenure-bench PRIVATE tenure::tenure tenure_common_discovery tenure_common_text CLI11::CLI11)
add_dependencies(tenure-bench tenure-bench-one-task)
# Nothing in it is timed, and CLI11 is slow to optimise.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(tenure-bench-async async.cc workload.cc)
target_link_libraries(tenure-bench-async PRIVATE tenure::tenure tenure_common_text)

add_executable(tenure-bench-serialization serialization.cc)
target_link_libraries(tenure-bench-serialization PRIVATE tenure::tenure benchmark::benchmark)

add_executable(tenure-bench-memory-listing memory_listing.cc programs.cc)
target_link_libraries(tenure-bench-memory-listing PRIVATE tenure::tenure tenure_common_discovery)
add_dependencies(tenure-bench-memory-listing tenure-product)

add_executable(tenure-bench-ipc ipc.cc)
target_link_libraries(tenure-bench-ipc PRIVATE test_ipc benchmark::benchmark)
add_dependencies(tenure-bench-ipc ipc_peer)
# It starts ipc_peer from its own directory.
set_target_properties(tenure-bench-ipc PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                  ${PROJECT_BINARY_DIR}/tests/bin)
