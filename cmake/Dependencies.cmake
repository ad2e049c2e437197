set(tenure_missing_packages)

# tenure_require(RESULT DEBIAN_PACKAGE): records the package as missing unless RESULT is true.
macro(tenure_require result debian_package)
  if(NOT ${result})
    list(APPEND tenure_missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
# Only a newer Protobuf's own config knows what it needs of Abseil. Debian 12's has no config.
set(protobuf_MODULE_COMPATIBLE ON)
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE)
endif()
tenure_require(Protobuf_FOUND libprotobuf-dev)
if(NOT TARGET protobuf::protoc OR Protobuf_PROTOC_EXECUTABLE MATCHES NOTFOUND)
  list(APPEND tenure_missing_packages protobuf-compiler)
endif()
find_package(absl CONFIG QUIET)
tenure_require(absl_FOUND libabsl-dev)
find_package(glog CONFIG QUIET)
tenure_require(glog_FOUND libgoogle-glog-dev)
find_package(Boost 1.81 CONFIG QUIET)
tenure_require(Boost_FOUND libboost1.81-dev)
find_package(CLI11 CONFIG QUIET)
tenure_require(CLI11_FOUND libcli11-dev)
find_package(nlohmann_json CONFIG QUIET)
tenure_require(nlohmann_json_FOUND nlohmann-json3-dev)
find_package(OpenSSL 3)
tenure_require(OpenSSL_FOUND libssl-dev)
find_package(PkgConfig)
tenure_require(PKG_CONFIG_FOUND pkg-config)
pkg_check_modules(xxhash IMPORTED_TARGET libxxhash)
tenure_require(xxhash_FOUND libxxhash-dev)
pkg_check_modules(sqlite3 IMPORTED_TARGET sqlite3)
tenure_require(sqlite3_FOUND libsqlite3-dev)
# gRPC's config fails without saying which package is missing, so it is loaded last.
find_program(tenure_grpc_plugin grpc_cpp_plugin HINTS ${gRPC_DIR}/../../../bin)
tenure_require(tenure_grpc_plugin protobuf-compiler-grpc)
if(NOT tenure_missing_packages)
  find_package(gRPC CONFIG QUIET)
endif()
find_path(tenure_grpc_headers grpcpp/grpcpp.h)
if(NOT gRPC_FOUND AND NOT (tenure_missing_packages AND tenure_grpc_headers))
  list(APPEND tenure_missing_packages libgrpc++-dev)
endif()

if(tenure_missing_packages)
  list(JOIN tenure_missing_packages " " names)
  message(FATAL_ERROR "Tenure's build needs system packages that are missing. On Debian 12, run:\n"
                      "  sudo apt install ${names}\n"
                      "docs/reference/installation.md covers other systems.")
endif()

# The targets behind each name in a module's "libraries". Every module gets `base`.
set(tenure_system_base
    absl::btree
    absl::flat_hash_map
    absl::flat_hash_set
    absl::inlined_vector
    absl::statusor
    absl::str_format
    absl::strings
    absl::time
    PkgConfig::xxhash
    Threads::Threads
    ${CMAKE_DL_LIBS})
set(tenure_system_boost Boost::headers)
set(tenure_system_cli11 CLI11::CLI11)
set(tenure_system_glog glog::glog)
set(tenure_system_grpc gRPC::grpc++)
if(gRPC_VERSION VERSION_GREATER_EQUAL 1.65)
  list(APPEND tenure_system_grpc absl::log_globals absl::log_initialize absl::log_sink_registry)
endif()
set(tenure_system_json nlohmann_json::nlohmann_json)
set(tenure_system_openssl OpenSSL::SSL)
set(tenure_system_sqlite PkgConfig::sqlite3)
