# Optimised, unlike the other tests, since it is run for millions of seeds.
tenure_glob_sources(sources . *)
add_executable(tenure-sim ${sources})
target_link_libraries(
  tenure-sim PRIVATE tenure_core_worker_inspect tenure_object_store_client tenure_raylet_inspect
                     tenure_raylet_drain tenure_raylet_scheduling test_fakes CLI11::CLI11)
# Smaller batches, since these files are slow to optimise.
set_target_properties(tenure-sim PROPERTIES UNITY_BUILD_BATCH_SIZE 5)
set_source_files_properties(main.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

function(simulator_test name)
  add_test(NAME Simulator.${name} COMMAND tenure-sim ${ARGN})
  set_tests_properties(Simulator.${name} PROPERTIES TIMEOUT 300)
endfunction()

simulator_test(HoldsItsInvariantsAndReachesEveryCoveragePoint 0 4000 --coverage)
simulator_test(RepeatsASeedExactly 4000 300 --twice)
simulator_test(MessagesGrowNoFasterThanTheNodes --scale 256)
