find_package(Eigen3 CONFIG REQUIRED)
tenure_test(values_scenarios SOURCES eigen_test.cc serializer_test.cc
            DEPS test_scenario test_probe_proto Eigen3::Eigen)

set(TENURE_ARROW_PREFIX "" CACHE PATH "Where Arrow is installed; if empty, its test is not built")
if(TENURE_ARROW_PREFIX)
  # Arrow is linked first, so that its own Protobuf would replace one that libtenure.so shared.
  tenure_test(arrow_scenarios SOURCES arrow_test.cc
              DEPS ${TENURE_ARROW_PREFIX}/lib/libarrow.so test_scenario)
  # The prefix also has other releases of the system's libraries.
  target_compile_options(arrow_scenarios PRIVATE -idirafter ${TENURE_ARROW_PREFIX}/include)
  target_link_options(arrow_scenarios PRIVATE LINKER:--allow-shlib-undefined)
endif()
