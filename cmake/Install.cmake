# What `cmake --install` copies. A prefix holds no absolute path, so it can be moved.
include(CMakePackageConfigHelpers)

# The library finds the services at ../bin from itself, so it never goes in a multiarch directory.
install(TARGETS ${programs} DESTINATION bin)
install(TARGETS tenure EXPORT tenure DESTINATION lib INCLUDES DESTINATION include)
if(private_protobuf)
  install(FILES ${private_protobuf} DESTINATION lib)
endif()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/tenure ${PROJECT_BINARY_DIR}/include/tenure
        DESTINATION include)
set_property(TARGET ${programs} APPEND PROPERTY INSTALL_RPATH $ORIGIN/../lib)

install(EXPORT tenure NAMESPACE tenure:: FILE tenure-targets.cmake DESTINATION lib/cmake/tenure)
write_basic_package_version_file(tenure-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/tenure-config.cmake
              ${PROJECT_BINARY_DIR}/tenure-config-version.cmake DESTINATION lib/cmake/tenure)

configure_file(${CMAKE_CURRENT_LIST_DIR}/tenure.pc.in tenure.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tenure.pc DESTINATION lib/pkgconfig)
