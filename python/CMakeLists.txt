# The Python package. ${PROJECT_BINARY_DIR}/python holds an importable one: the extension module,
# beside symbolic links to the sources.
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Tenure's Python package needs Python 3.11 or later, and its headers. "
                      "On Debian, run:\n  sudo apt install python3-dev")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package_directory ${CMAKE_CURRENT_BINARY_DIR}/tenure)

block()
  file(GLOB links ${package_directory}/*)
  foreach(link IN LISTS links)
    if(IS_SYMLINK ${link})
      file(REMOVE ${link})
    endif()
  endforeach()
  file(MAKE_DIRECTORY ${package_directory})
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tenure tenure/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tenure/${entry} ${package_directory}/${entry}
         SYMBOLIC)
  endforeach()
  file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package_directory}/bin SYMBOLIC)
endblock()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
nanobind_add_module(tenure-python NB_DOMAIN tenure NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${sources})
# nanobind's own sources.
set_target_properties(nanobind-static PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(nanobind-static PRIVATE -w)

target_include_directories(tenure-python PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(tenure-python PRIVATE TENURE_VERSION="${PROJECT_VERSION}")
target_link_libraries(tenure-python PRIVATE tenure)
set_target_properties(tenure-python PROPERTIES OUTPUT_NAME _core
                                               LIBRARY_OUTPUT_DIRECTORY ${package_directory})
add_dependencies(tenure-python tenure-product)

# Only in a wheel, whose package directory is the installation prefix.
if(SKBUILD)
  set_target_properties(tenure-python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS tenure-python DESTINATION .)
endif()

if(TENURE_BUILD_TESTS)
  add_custom_target(python_tests)
  add_subdirectory(tests/interop)
  add_dependencies(python_tests tenure-python python_interop_programs)
  # One test for each file, so that they run in parallel and a file can share one cluster.
  file(GLOB_RECURSE test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tests
       tests/test_*.py)
  foreach(file IN LISTS test_files)
    add_test(NAME python/${file} COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider
                                         ${CMAKE_CURRENT_SOURCE_DIR}/tests/${file})
    set_tests_properties(python/${file} PROPERTIES TIMEOUT 600 LABELS python_tests ENVIRONMENT
                                                   PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR})
  endforeach()
endif()
