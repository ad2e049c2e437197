# tenure_fuzzer(NAME DEPS...): NAME.cc is a libFuzzer entry, for a build by clang with the flags in
# docs/internals/testing.md. Other builds leave it out, but know how to compile it, for lint.
function(tenure_fuzzer name)
  if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
    add_executable(${name} ${name}.cc)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${name}.cc)
  endif()
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

tenure_fuzzer(framing_fuzzer tenure_common_ipc)
tenure_fuzzer(relay_fuzzer tenure_raylet_relay)
tenure_fuzzer(value_fuzzer tenure::tenure)
