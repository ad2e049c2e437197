add_library(example_support STATIC support.cc)
target_link_libraries(example_support PRIVATE CLI11::CLI11)
target_compile_options(example_support PRIVATE -O0) # CLI11 is slow to optimise

# tenure_example(NAME [DEPS...]): NAME/NAME.cc, which sees only Tenure's public API.
function(tenure_example name)
  add_executable(${name} ${name}/${name}.cc)
  target_link_libraries(${name} PRIVATE tenure::tenure ${ARGN})
endfunction()

tenure_example(word_count)
tenure_example(streaming_etl)
tenure_example(sort example_support)
tenure_example(population_training example_support)
tenure_example(replicated_service example_support)
tenure_example(gang_training example_support)
tenure_example(sync_sgd example_support)
tenure_example(broadcast_weights example_support)
tenure_example(embedded_worker Boost::headers glog::glog protobuf::libprotobuf)
