# The public headers reflect aggregates with Boost.PFR, yet a user needs no Boost, and may have any
# version of it. So they use a copy whose paths, namespace and macros are Tenure's own:
# <tenure/third_party/pfr/core.hpp> declares tenure_boost::pfr.
set(TENURE_PFR_DIR ${PROJECT_BINARY_DIR}/include/tenure/third_party/pfr)

block()
  set(rename ${CMAKE_CURRENT_LIST_DIR}/rename_pfr.sed)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${rename})
  get_target_property(boost Boost::headers INTERFACE_INCLUDE_DIRECTORIES)
  set(original ${boost}/boost/pfr)
  file(GLOB_RECURSE headers RELATIVE ${original} ${original}/*.hpp)
  foreach(header IN LISTS headers)
    execute_process(COMMAND sed -f ${rename} ${original}/${header} OUTPUT_VARIABLE text
                    COMMAND_ERROR_IS_FATAL ANY)
    # Unlike file(WRITE), this leaves an unchanged file alone, so nothing is rebuilt.
    file(CONFIGURE OUTPUT ${TENURE_PFR_DIR}/${header} CONTENT "@text@" @ONLY)
  endforeach()
  configure_file(${CMAKE_CURRENT_LIST_DIR}/boost_license.txt ${TENURE_PFR_DIR}/LICENSE_1_0.txt
                 COPYONLY)
endblock()

add_library(tenure_pfr INTERFACE)
target_include_directories(tenure_pfr SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/include)
