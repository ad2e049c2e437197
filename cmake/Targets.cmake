# The build tree has the layout of an installation, so the library finds the raylet in either.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Whoever names neither a build type nor a level of optimisation expects a fast runtime.
if(NOT CMAKE_CXX_FLAGS MATCHES "(^| )-O")
  add_compile_options("$<$<CONFIG:>:-O2;-DNDEBUG>")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# Most of a file's compile time goes to Protobuf, Abseil and Asio, so files are compiled in batches.
# Names that are local to a file must therefore differ from those of its neighbours.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
# g++ takes each file of a batch for a header, and objects to the local types in its classes.
add_compile_options(
  $<$<AND:$<CXX_COMPILER_ID:GNU>,$<BOOL:$<TARGET_PROPERTY:UNITY_BUILD>>>:-Wno-subobject-linkage>)
add_link_options(LINKER:--as-needed)

# A task's path through the library crosses a dozen modules, so the library is optimised at link
# time. Its modules' objects also contain machine code, which keeps every other link fast.
option(TENURE_LTO "Optimise libtenure.so at link time, with g++" ON)
if(TENURE_LTO AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Higher inlining limits shorten that path further. With them g++ 12 wrongly reports
  # overflows inside std::string.
  set(tenure_lto_warning_options -Wno-stringop-overflow -Wno-stringop-overread -Wno-restrict
                                 -Wno-array-bounds -Wno-maybe-uninitialized)
  set(tenure_lto_compile_options -flto -ffat-lto-objects -fno-plt --param=max-inline-insns-auto=60
                                 --param=inline-unit-growth=200 ${tenure_lto_warning_options})
  set(tenure_lto_link_options -flto=auto ${tenure_lto_warning_options})
  add_link_options($<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-fno-lto>)
endif()

# tenure_glob_sources(OUT DIRECTORY...): the directories' .cc files.
function(tenure_glob_sources out)
  list(TRANSFORM ARGN APPEND /*.cc OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS ${patterns})
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

# tenure_library(NAME SOURCES ... DEPS ...): a static library, or an interface if it has no source.
function(tenure_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;DEPS" ${ARGN})
  if(arg_SOURCES)
    add_library(${name} STATIC ${arg_SOURCES})
    set(scope PUBLIC)
  else()
    add_library(${name} INTERFACE)
    set(scope INTERFACE)
  endif()
  target_include_directories(${name} ${scope} ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} ${scope} ${arg_DEPS})
endfunction()
