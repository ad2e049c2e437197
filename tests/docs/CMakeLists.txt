# tenure_docs_test(NAME CHECK [GUIDE]): one of the checks in docs_test.sh.
function(tenure_docs_test name check)
  add_test(NAME Docs.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/docs_test.sh ${check}
                                     ${PROJECT_BINARY_DIR} ${ARGN})
  # A sanitized library needs a sanitized program.
  string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
  string(REGEX MATCH "-fsanitize=[^ ]+" sanitizer "${CMAKE_CXX_FLAGS_${build_type}}")
  set_tests_properties(Docs.${name} PROPERTIES TIMEOUT 120 ENVIRONMENT
                                               "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${sanitizer}")
endfunction()

tenure_docs_test(EveryCppBlockCompiles compile_blocks)
tenure_docs_test(LinksResolveAndTheReadmeListsEveryPage follow_links)

file(GLOB guides CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/guides/*.md)
foreach(guide IN LISTS guides)
  file(STRINGS ${guide} program_blocks REGEX "^```cpp$")
  if(program_blocks)
    cmake_path(GET guide STEM name)
    tenure_docs_test(GuidePrintsItsStatedOutput/${name} run_guide ${guide})
  endif()
endforeach()
