"""What a WORKSPACE calls. Nothing is downloaded: the libraries and tools are the system's."""

# Each is @tenure_system//:NAME, and links what pkg-config gives for these modules.
_LIBRARIES = {
    "base": [
        "absl_btree",
        "absl_flat_hash_map",
        "absl_flat_hash_set",
        "absl_statusor",
        "absl_str_format",
        "absl_time",
        "libxxhash",
        "protobuf",
    ],
    "glog": ["libglog"],
    "grpc": ["grpc++"],
    "openssl": ["openssl"],
    "sqlite": ["sqlite3"],
}

# These are on the compiler's default include path, and link nothing.
_HEADER_ONLY_LIBRARIES = ["boost", "cli11", "json"]
_TOOLS = ["grpc_cpp_plugin", "protoc"]
_PFR = "/usr/include/boost/pfr"
_ADVICE = "Install the packages that Tenure's docs/reference/installation.md lists."

def _run_command(context, *command):
    result = context.execute(command)
    if result.return_code != 0:
        fail("`%s` failed: %s%s" % (" ".join(command), result.stderr, _ADVICE))
    return result.stdout

def _copy_pfr(context):
    """See cmake/BoostPfr.cmake."""
    rename = str(context.path(Label("//:cmake/rename_pfr.sed")))
    for header in _run_command(context, "find", _PFR, "-name", "*.hpp").splitlines():
        copy = "include/tenure/third_party/pfr" + header.removeprefix(_PFR)
        context.file(copy, _run_command(context, "sed", "-f", rename, header), legacy_utf8 = False)

def _read_version(context):
    project = context.read(Label("//:CMakeLists.txt")).partition("project(tenure VERSION ")[2]
    return project.partition(" ")[0]

def _create_system_repository(context):
    _copy_pfr(context)
    for tool in _TOOLS:
        context.symlink(context.which(tool) or fail(tool, "is not on PATH.", _ADVICE), tool)
    rules = [
        'package(default_visibility = ["//visibility:public"])',
        "exports_files(%r)" % _TOOLS,
        'cc_library(name = "pfr", hdrs = glob(["include/**"]), includes = ["include"])',
        'cc_library(name = "version", defines = [%r])' % ('TENURE_VERSION=\\"%s\\"' % _read_version(context)),
    ]
    for name, modules in _LIBRARIES.items():
        # Only what a program calls is loaded: libtenure.so has neither gRPC nor OpenSSL.
        flags = ["-Wl,--as-needed", _run_command(context, "pkg-config", "--libs", *modules).strip()]
        rules.append("cc_library(name = %r, linkopts = %r)" % (name, flags))
    rules += ["cc_library(name = %r)" % name for name in _HEADER_ONLY_LIBRARIES]

    # A BUILD file cannot read JSON, so it loads the table from here.
    modules = json.decode(context.read(Label("//:modules.json")))
    context.file("modules.bzl", "MODULES = %r" % modules)
    context.file("BUILD.bazel", "\n".join(rules))

_system_repository = repository_rule(implementation = _create_system_repository, local = True)

def tenure_dependencies():
    """The system's libraries, which every workspace that uses Tenure needs."""
    _system_repository(name = "tenure_system")

def debian_rules():
    """Debian's copies of the rules that Bazel itself would otherwise download."""
    native.local_repository(name = "bazel_skylib", path = "/usr/share/bazel/tools/skylib")
    native.local_repository(name = "rules_cc", path = "/usr/share/bazel/rules/cc")
    native.local_repository(name = "rules_java", path = "/usr/share/bazel/rules/java")
