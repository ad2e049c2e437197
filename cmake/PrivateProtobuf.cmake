# Gives libtenure.so a private copy of Protobuf's runtime. Protobuf's symbols have no version, so a
# program that also loads another release, as Arrow does, would otherwise crash before main.
#
# The distributions' static Protobuf cannot be linked into a shared library. So the namespace and the
# soname are renamed in a copy of the shared one, and in libtenure.so. Both new names have the length
# of the old ones, and "hNogle" has the ELF GNU hash of "google", so the symbol tables stay valid.
#
# A Protobuf that has its own CMake config comes from a package manager, which gives the whole
# program one release.
if(Protobuf_CONFIG OR NOT Protobuf_LITE_LIBRARY MATCHES "\\.so$")
  return()
endif()

file(REAL_PATH ${Protobuf_LITE_LIBRARY} system_protobuf)
string(REGEX MATCH "\\.so\\.[0-9]+" protobuf_soname_suffix ${system_protobuf})
set(private_protobuf $<TARGET_FILE_DIR:tenure>/libtenure-pblite${protobuf_soname_suffix})

add_custom_command(
  TARGET tenure POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E copy ${system_protobuf} ${private_protobuf}
  COMMAND env LC_ALL=C sed -i -e s/6google8protobuf/6hNogle8protobuf/g
          -e s/libprotobuf-lite.so/libtenure-pblite.so/g ${private_protobuf} $<TARGET_FILE:tenure>
  VERBATIM)

# First, so that it resolves every symbol, and --as-needed drops the full library.
target_link_options(tenure PRIVATE LINKER:--push-state,--no-as-needed ${system_protobuf}
                                   LINKER:--pop-state)
set_property(TARGET tenure APPEND PROPERTY LINK_DEPENDS ${system_protobuf})
set_property(TARGET tenure PROPERTY BUILD_WITH_INSTALL_RPATH ON)
set_property(TARGET tenure APPEND PROPERTY INSTALL_RPATH $ORIGIN)
