# The C++ side of the tests in this directory. conftest.py finds the files beside the package.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/interop)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/interop)

add_library(interop_functions MODULE functions.cc)
target_link_libraries(interop_functions PRIVATE tenure)

add_executable(interop_program program.cc)
target_link_libraries(interop_program PRIVATE tenure)

add_executable(interop_fuzzer fuzzer.cc)
target_link_libraries(interop_fuzzer PRIVATE tenure_core_worker_interop tenure)

add_custom_target(python_interop_programs)
add_dependencies(python_interop_programs interop_functions interop_program interop_fuzzer)
