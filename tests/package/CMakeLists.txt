add_test(NAME Package.AMovedPrefixBuildsAndRunsTheReadmesProgram
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${PROJECT_SOURCE_DIR}
                 ${PROJECT_BINARY_DIR} ${CMAKE_COMMAND})
# A sanitized library needs a sanitized program.
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
string(REGEX MATCH "-fsanitize=[^ ]+" sanitizer "${CMAKE_CXX_FLAGS_${build_type}}")
set_tests_properties(
  Package.AMovedPrefixBuildsAndRunsTheReadmesProgram
  PROPERTIES TIMEOUT 300 ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${sanitizer}")

add_test(NAME Package.AProjectThatFetchesUsGetsTheRayletAndNoneOfOurSettings
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fetch_test.sh ${PROJECT_SOURCE_DIR} ${CMAKE_COMMAND})
set_tests_properties(Package.AProjectThatFetchesUsGetsTheRayletAndNoneOfOurSettings
                     PROPERTIES TIMEOUT 120)
