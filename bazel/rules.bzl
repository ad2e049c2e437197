"""How Tenure's own code is compiled. cmake/Targets.cmake is the counterpart."""

# For the tests, which compile faster when they are not optimised.
LANGUAGE = ["-std=c++20"]

# Bazel's default mode does not optimise, but whoever names no mode expects a fast runtime.
OPTIMISED = LANGUAGE + ["-fvisibility=hidden", "-fvisibility-inlines-hidden"] + select({
    Label("//bazel:fastbuild"): ["-O2", "-DNDEBUG"],
    "//conditions:default": [],
})

def tenure_library(name, files, copts = OPTIMISED, **arguments):
    """A static library of the headers and sources among `files`."""
    native.cc_library(
        name = name,
        srcs = [path for path in files if path.endswith(".cc")],
        hdrs = [path for path in files if path.endswith(".h")],
        copts = copts,
        linkstatic = True,
        **arguments
    )

def generate_protos(name, protos, grpc = False):
    """Generates the messages of `protos`, or their gRPC stubs.

    Args:
      name: of the rule that runs protoc.
      protos: paths in this package. They may import those in proto/.
      grpc: whether to generate the stubs.

    Returns:
      The paths of the generated files.
    """
    suffixes = [".grpc.pb.cc", ".grpc.pb.h"] if grpc else [".pb.cc", ".pb.h"]
    files = [path.removesuffix(".proto") + suffix for path in protos for suffix in suffixes]
    root = Label("//:WORKSPACE").workspace_root or "."
    native.genrule(
        name = name,
        srcs = protos + ["//:protos"],
        outs = files,
        tools = ["@tenure_system//:grpc_cpp_plugin", "@tenure_system//:protoc"],
        cmd = " ".join([
            "$(location @tenure_system//:protoc) -I " + root,
            "--plugin=protoc-gen-grpc=$(location @tenure_system//:grpc_cpp_plugin)",
            "--%s_out $(BINDIR)/%s" % ("grpc" if grpc else "cpp", root),
        ] + ["$(location %s)" % path for path in protos]),
    )
    return files
