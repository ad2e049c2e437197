workspace(name = "tenure")

load("//bazel:repositories.bzl", "debian_rules", "tenure_dependencies")

debian_rules()

tenure_dependencies()
