# The shared library and the programs, which are assembled from the modules.

# As objects, because nothing here calls the exported functions, and an archive's would be dropped.
set(api_objects $<TARGET_OBJECTS:tenure_core_worker_api>)
target_link_libraries(tenure_core_worker_api PRIVATE tenure_pfr)

add_library(tenure SHARED ${api_objects})
add_library(tenure::tenure ALIAS tenure)
target_compile_features(tenure PUBLIC cxx_std_20)
target_link_libraries(tenure PRIVATE tenure_core_worker_api PUBLIC $<BUILD_INTERFACE:tenure_pfr>)
target_include_directories(tenure PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(tenure PRIVATE ${tenure_lto_link_options}
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/core_worker/exports.map)
include(${CMAKE_CURRENT_LIST_DIR}/PrivateProtobuf.cmake)

add_executable(tenure-keeper core_worker/keeper_main.cc ${api_objects})
target_link_libraries(tenure-keeper PRIVATE tenure_core_worker_api)

# It links the shared library, as the task libraries that it loads do.
add_executable(tenure-worker core_worker/worker_main.cc)
target_link_libraries(tenure-worker PRIVATE tenure)

add_executable(tenure-gcs gcs/server/main.cc)
target_link_libraries(tenure-gcs PRIVATE tenure_gcs_server tenure_common_logging tenure_common_text
                                         CLI11::CLI11)

add_executable(tenure-raylet raylet/main.cc)
target_link_libraries(tenure-raylet PRIVATE tenure_raylet tenure_common_logging CLI11::CLI11)

add_executable(tenure-cli cli/main.cc)
set_target_properties(tenure-cli PROPERTIES OUTPUT_NAME tenure)
target_compile_definitions(tenure-cli PRIVATE TENURE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tenure-cli PRIVATE tenure_cli_dashboard tenure_cli_commands CLI11::CLI11)
add_dependencies(tenure-cli tenure-gcs tenure-keeper tenure-raylet)
