#!/usr/bin/env python3
"""Checks that each source directory includes only what modules.json lets it depend on."""

import graphlib
import json
import pathlib
import re
import sys
from collections.abc import Iterator

ROOT = pathlib.Path(__file__).resolve().parents[1]
MAX_FILES_PER_DIRECTORY = 25
# The header prefixes of the libraries that a module must list in "libraries".
LIBRARY_PREFIXES = {
    "boost/": "boost",
    "glog/": "glog",
    "grpc": "grpc",
    "nlohmann/": "json",
    "openssl/": "openssl",
    "sqlite3": "sqlite",
}
Modules = dict[str, dict[str, list[str]]]


def compute_allowed_dependencies(modules: Modules) -> dict[str, set[str]]:
    """Maps each module to the modules and libraries that it reaches. Raises on a cycle."""
    graph = {name: module["deps"] for name, module in modules.items()}
    allowed: dict[str, set[str]] = {}
    for name in graphlib.TopologicalSorter(graph).static_order():
        allowed[name] = {name, *modules.get(name, {}).get("libraries", [])}
        allowed[name].update(*(allowed[dependency] for dependency in graph.get(name, [])))
    return allowed


def find_dependencies(source: pathlib.Path) -> Iterator[tuple[str, str]]:
    """Yields each included header with the module or library that provides it."""
    for delimiter, header in re.findall(r'^#include (["<])(.*)[">]', source.read_text(), re.M):
        if header.endswith(".grpc.pb.h"):
            yield header, "proto/grpc"
        elif delimiter == '"':
            yield header, header.rpartition("/")[0]
        elif header.startswith("tenure/"):
            yield header, "include"
        for prefix, library in LIBRARY_PREFIXES.items():
            if header.startswith(prefix):
                yield header, library


def find_violations(modules: Modules) -> Iterator[str]:
    allowed = compute_allowed_dependencies(modules)
    for top_directory in sorted({name.partition("/")[0] for name in modules}):
        sources = [*(ROOT / top_directory).rglob("*.h"), *(ROOT / top_directory).rglob("*.cc")]
        for source in sources:
            path = source.relative_to(ROOT)
            module = str(path.parent)
            if module not in modules:
                yield f"{path}: {module} is not in modules.json"
            # A program's main assembles modules, and is not a part of its directory's library.
            elif not re.fullmatch(r"(.*_)?main\.cc", path.name):
                for header, dependency in find_dependencies(source):
                    if dependency not in allowed[module]:
                        yield f"{path}: includes {header}, but {module} does not reach {dependency}"
    for directory in [*(ROOT / module for module in modules), *(ROOT / "tests").glob("**/")]:
        file_count = sum(path.suffix in (".h", ".cc") for path in directory.iterdir())
        if file_count > MAX_FILES_PER_DIRECTORY:
            yield (
                f"{directory.relative_to(ROOT)}: has {file_count} source files, "
                f"expected at most {MAX_FILES_PER_DIRECTORY}"
            )


def main() -> int:
    violations = list(find_violations(json.loads((ROOT / "modules.json").read_text())))
    for violation in violations:
        print(violation)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
