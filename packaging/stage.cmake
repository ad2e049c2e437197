# CPack runs this once it has staged an installation. It adds what only a system package has.
set(usr ${CPACK_TEMPORARY_DIRECTORY}/usr)
set(here ${CMAKE_CURRENT_LIST_DIR})

execute_process(COMMAND ${here}/man_pages.sh ${usr}/bin ${usr}/share/man/man1
                COMMAND_ERROR_IS_FATAL ANY)
file(COPY ${here}/completion/tenure DESTINATION ${usr}/share/bash-completion/completions)
file(COPY ${here}/systemd/ DESTINATION ${usr}/lib/systemd/system)

# The manual, with all that it links to.
set(doc ${usr}/share/doc/tenure)
file(COPY ${here}/../README.md ${here}/../CHANGELOG.md ${here}/../CONTRIBUTING.md DESTINATION ${doc})
file(COPY ${here}/../docs ${here}/../deploy DESTINATION ${doc})
file(COPY ${here}/../examples DESTINATION ${doc} PATTERN CMakeLists.txt EXCLUDE)
file(COPY ${here}/../benchmarks/README.md DESTINATION ${doc}/benchmarks)

# Whatever the builder's umask, every user can read the package and only root can change it.
execute_process(COMMAND chmod -R u=rwX,go=rX ${CPACK_TEMPORARY_DIRECTORY} COMMAND_ERROR_IS_FATAL ANY)
