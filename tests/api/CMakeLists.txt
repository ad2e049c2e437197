tenure_test(serialization_test SOURCES serialization_test.cc layout_test.cc
            DEPS tenure::tenure GTest::gmock_main)
tenure_test(calls_test SOURCES calls_test.cc same_name_functions.cc DEPS tenure::tenure)

function(check_compile_errors name compiler)
  add_test(NAME CompileErrors.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_compile_errors.sh
                   ${CMAKE_CURRENT_SOURCE_DIR}/compile_errors.cc.txt ${compiler}
                   -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_BINARY_DIR}/include)
endfunction()
check_compile_errors(EachIsOneSentence ${CMAKE_CXX_COMPILER})
find_program(TENURE_CLANG NAMES clang++-19 clang++)
if(TENURE_CLANG)
  check_compile_errors(EachIsOneSentenceWithClang ${TENURE_CLANG})
endif()

# Its static functions have the names of those in calls_test.cc, on purpose.
set_source_files_properties(same_name_functions.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
