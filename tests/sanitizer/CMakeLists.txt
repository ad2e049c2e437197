# AddressSanitizer cannot be combined with ThreadSanitizer.
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
if("${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}" MATCHES "-fsanitize=thread")
  return()
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fsanitize=address TENURE_HAS_ASAN_RUNTIME)
if(NOT TENURE_HAS_ASAN_RUNTIME)
  return()
endif()

add_executable(array_errors array_errors.cc)
target_link_libraries(array_errors PRIVATE tenure::tenure)
target_compile_options(array_errors PRIVATE -fsanitize=address)
target_link_options(array_errors PRIVATE -fsanitize=address)
add_dependencies(array_errors tenure-product)

add_test(NAME AddressSanitizer.AcceptsCorrectUse COMMAND array_errors)
foreach(error WriteAfterEnd WriteBeforeStart WriteIntoPadding WriteAfterSeal ReadAfterEnd
              ReadAfterRelease)
  add_test(NAME AddressSanitizer.Reports${error} COMMAND array_errors ${error})
  set_tests_properties(AddressSanitizer.Reports${error}
                       PROPERTIES TIMEOUT 120 PASS_REGULAR_EXPRESSION "ERROR: AddressSanitizer")
endforeach()
