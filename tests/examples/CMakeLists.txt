# Each example checks its own result. These run them at a small size.
function(tenure_example_test name)
  add_test(NAME Examples.${name} COMMAND ${ARGN})
  set_tests_properties(Examples.${name} PROPERTIES TIMEOUT 120)
endfunction()

set(on_four_nodes ${PROJECT_SOURCE_DIR}/examples/on_nodes 4 64MiB)

tenure_example_test(WordCountAgreesWithGrep ${CMAKE_CURRENT_SOURCE_DIR}/word_count_test.sh
                    $<TARGET_FILE:word_count>)
tenure_example_test(StreamingEtlSurvivesAKilledProducer streaming_etl ${PROJECT_SOURCE_DIR}/core_worker)
tenure_example_test(SortSpillsAndVerifies sort --store 8MiB)
tenure_example_test(PopulationTrainingExchangesCheckpoints population_training --checkpoint 1MB)
tenure_example_test(EmbeddedWorkerServesWithoutBlocking embedded_worker)
tenure_example_test(SyncSgdTrainsInFlatMemory ${on_four_nodes} $<TARGET_FILE:sync_sgd> --model 400kB
                    --iterations 150)
tenure_example_test(ReplicatedServiceFailsNoRequest ${on_four_nodes}
                    $<TARGET_FILE:replicated_service>)
tenure_example_test(GangTrainingSurvivesANodesDeath ${on_four_nodes} $<TARGET_FILE:gang_training>
                    --kill-node)
tenure_example_test(BroadcastFreesOldWeights ${on_four_nodes} $<TARGET_FILE:broadcast_weights>
                    --weights 2MB --iterations 20)
tenure_example_test(BenchmarksCheckTheirResults tenure-bench --window 0.002 put_1mib task_chain
                    borrow_10k wait_1k far_actor_sync start_to_exit)
