cmake_minimum_required(VERSION 3.25)
project(tenure VERSION 0.1.0 LANGUAGES C CXX)

option(TENURE_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TENURE_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(TENURE_BUILD_PYTHON "Build the Python package, for Python_EXECUTABLE" OFF)
option(TENURE_INSTALL "Have `cmake --install` copy Tenure" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
if(NOT PROJECT_IS_TOP_LEVEL)
  include(cmake/Subproject.cmake)
endif()
include(cmake/BoostPfr.cmake)

add_subdirectory(proto)
include(cmake/Modules.cmake)
include(cmake/Programs.cmake)

set(programs tenure-cli tenure-gcs tenure-keeper tenure-raylet tenure-worker)
add_custom_target(tenure-product)
add_dependencies(tenure-product tenure ${programs})

if(NOT PROJECT_IS_TOP_LEVEL)
  # Linking the library is enough to get what it starts, and its headers draw no warnings.
  add_dependencies(tenure tenure-keeper tenure-raylet)
  set_target_properties(tenure PROPERTIES SYSTEM ON)
endif()

if(TENURE_INSTALL)
  include(cmake/Install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Package.cmake)
  endif()
endif()

if(TENURE_BUILD_EXAMPLES OR TENURE_BUILD_TESTS)
  add_subdirectory(examples)
endif()

if(TENURE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(benchmarks)
  add_subdirectory(tests)
endif()

if(TENURE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
