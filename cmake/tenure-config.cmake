include(CMakeFindDependencyMacro)
find_dependency(Threads)

# The prefix is worked out from this path, which may have been found through /lib -> /usr/lib.
get_filename_component(tenure_TARGETS_FILE "${CMAKE_CURRENT_LIST_DIR}/tenure-targets.cmake" REALPATH)
include("${tenure_TARGETS_FILE}")
