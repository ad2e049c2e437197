# Inside another project's build, which FetchContent or add_subdirectory has given its settings.
# What is set here reaches only Tenure's own targets.

# That project's warnings, which may be errors, are meant for its own code.
add_compile_options(-w)

# Wherever it sends its own files, the services stay at ../bin from the library.
foreach(config IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
  set(directory ${PROJECT_BINARY_DIR})
  if(CMAKE_CONFIGURATION_TYPES)
    string(APPEND directory /${config})
  endif()
  string(TOUPPER ${config} config)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY_${config} ${directory}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY_${config} ${directory}/lib)
endforeach()
