tenure_glob_sources(sources .)
add_executable(tenure-chaos ${sources})
target_link_libraries(tenure-chaos PRIVATE tenure::tenure tenure_common_discovery tenure_common_text CLI11::CLI11)
set_target_properties(tenure-chaos PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_test(NAME Chaos.NoWrongValueHangOrLeftover COMMAND tenure-chaos --kills 200
                                                       --kills-per-node-death 120
                                                       --kills-per-cluster-pause 150)
