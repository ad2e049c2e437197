# The Debian package that `./dev package` makes: what `cmake --install` copies, under /usr, with the
# files of packaging/.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "Tenure's maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "tasks, actors and shared objects for C++20")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Tenure runs functions as tasks and objects as actors, on one machine or many,
and passes values between them through shared memory. This package has the
library, its headers, the services and the tenure command.")
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "g++ (>= 4:12), cmake | pkg-config")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/packaging/stage.cmake)
include(CPack)
