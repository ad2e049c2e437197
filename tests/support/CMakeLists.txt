# tenure_test_library(DIRECTORY DEPS...): the directory's sources, as the library test_DIRECTORY.
function(tenure_test_library directory)
  tenure_glob_sources(sources ${directory})
  tenure_library(test_${directory} SOURCES ${sources} DEPS ${ARGN})
endfunction()

tenure_test_library(fakes tenure_object_store_client tenure_raylet_gcs_client tenure_raylet_transfer)

tenure_proto_library(test_probe_proto PROTOS ipc/probe.proto)
tenure_test_library(ipc test_probe_proto tenure_common_ipc_client tenure_raylet_relay)

tenure_test_library(tasks tenure::tenure)

add_library(faulty_disk MODULE faulty_disk/faulty_disk.cc)
target_include_directories(faulty_disk PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(faulty_disk PRIVATE ${CMAKE_DL_LIBS})
# It is preloaded into programs that have no sanitizer too.
target_compile_options(faulty_disk PRIVATE -fno-sanitize=all)
target_link_options(faulty_disk PRIVATE -fno-sanitize=all)
set_target_properties(faulty_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(task_library MODULE task_library/task_library.cc)
target_include_directories(task_library PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(task_library PRIVATE -O0)
target_link_libraries(task_library PRIVATE tenure::tenure)
set_target_properties(task_library PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

tenure_test_library(scenario test_tasks GTest::gmock nlohmann_json::nlohmann_json)
target_compile_options(test_scenario PRIVATE -O0)
target_compile_definitions(
  test_scenario
  PUBLIC TENURE_BIN_DIR="${PROJECT_BINARY_DIR}/bin" TENURE_FAULTY_DISK="$<TARGET_FILE:faulty_disk>"
         TENURE_JOB_PROGRAM="$<TARGET_FILE:job_program>")
add_dependencies(test_scenario faulty_disk tenure-product)

# Each file of programs/ is an executable that tests start.
tenure_glob_sources(program_sources programs)
foreach(source IN LISTS program_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_compile_options(${name} PRIVATE -O0)
  if(name STREQUAL ipc_peer)
    target_link_libraries(${name} PRIVATE test_ipc)
  else()
    target_link_libraries(${name} PRIVATE test_tasks)
    add_dependencies(test_scenario ${name})
  endif()
endforeach()
