#!/usr/bin/env python3
"""Runs each language's linters on the given files, or on the whole checkout. See ./dev lint."""

import argparse
import concurrent.futures
import json
import os
import pathlib
import re
import subprocess
import sys
from collections.abc import Sequence

ROOT = pathlib.Path(__file__).resolve().parents[1]
# Compiling these takes the headers of the systems that Tenure is compared with.
FORMAT_ONLY = ROOT / "benchmarks/peers"
# It is compiled only where Arrow is installed.
OPTIONAL_SOURCE = ROOT / "tests/scenarios/values/arrow_test.cc"
PYTHON_PACKAGE = ROOT / "python/tenure"
# mypy checks the package as a whole, and tests need no annotations.
NOT_SCRIPTS = (PYTHON_PACKAGE, ROOT / "python/tests", ROOT / "tests")

Command = Sequence[str | pathlib.Path]
STARLARK = (".bazel", ".bzl")
# Bazel 6 has the C++ and shell rules built in, and a WORKSPACE's macros take no name.
BUILDIFIER_FLAGS = [
    "-mode=check",
    "-lint=warn",
    "-warnings=-native-cc-binary,-native-cc-library,-native-cc-test,-native-sh-binary,"
    "-native-sh-test,-unnamed-macro",
]


def list_checkout_files() -> list[pathlib.Path]:
    listing = subprocess.check_output(
        ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT
    )
    paths = (ROOT / os.fsdecode(name) for name in listing.split(b"\0"))
    return [path for path in paths if path.is_file()]


def is_script(path: pathlib.Path, suffix: str, interpreter: bytes) -> bool:
    with path.open("rb") as file:
        return path.suffix == suffix or bool(re.match(rb"#!.*" + interpreter, file.readline()))


def read_batches(build: pathlib.Path) -> dict[pathlib.Path, set[pathlib.Path]]:
    """Maps each file that the compiler is given to the sources in it."""
    batches = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = pathlib.Path(entry["file"])
        names = [entry["file"]]
        if unit.parent.name == "Unity":
            names = re.findall(r'^#include "(.*)"$', unit.read_text(), re.MULTILINE)
        batches[unit] = {pathlib.Path(name).resolve() for name in names}
    return batches


def make_clang_commands(files: list[pathlib.Path], build: pathlib.Path) -> list[Command]:
    """One command for each batch that has one of the files, the largest first."""
    files = [path for path in files if not path.is_relative_to(FORMAT_ONLY)]
    batches = read_batches(build)
    compiled = set().union(*batches.values())
    known = compiled | {OPTIONAL_SOURCE}
    if unbuilt := [str(path) for path in files if path.suffix == ".cc" and path not in known]:
        sys.exit(f"lint: no target compiles {', '.join(unbuilt)}; add each to a CMakeLists.txt")
    selected = {path.with_suffix(".cc") for path in files}
    units = [unit for unit, sources in batches.items() if sources & selected]
    units.sort(key=lambda unit: -len(batches[unit]))
    # Without carets clang-tidy does not count the warnings that it hid in system headers.
    options = [f"-p={build}", "--quiet", "--extra-arg=-fno-caret-diagnostics"]
    options.append("--extra-arg=-Qunused-arguments")  # the commands have g++'s --param options
    return [["clang-tidy-19", *options, unit] for unit in units]


def make_commands(files: list[pathlib.Path], build: pathlib.Path, buildifier: str) -> list[Command]:
    cpp = [path for path in files if path.suffix in (".cc", ".h")]
    shell = [path for path in files if is_script(path, ".sh", rb"\b(ba)?sh\b")]
    python = [path for path in files if is_script(path, ".py", rb"\bpython")]
    python += [path for path in files if path.suffix == ".pyi"]
    starlark = [path for path in files if path.suffix in STARLARK or path.name == "WORKSPACE"]
    scripts = [path for path in python if not any(map(path.is_relative_to, NOT_SCRIPTS))]
    package = [PYTHON_PACKAGE] if any(PYTHON_PACKAGE in path.parents for path in python) else []
    mypy = ["mypy", "--ignore-missing-imports", "--no-error-summary"]
    script_flags = ["--disallow-untyped-defs", "--scripts-are-modules"]
    linters = [
        (["clang-format-19", "--dry-run", "--Werror"], cpp),
        (["shellcheck"], shell),
        (["ruff", "check", "--quiet", "--no-cache"], python),
        (["ruff", "format", "--check", "--quiet", "--no-cache"], python),
        ([*mypy, *script_flags, f"--cache-dir={build / 'mypy'}"], scripts),
        ([*mypy, "--strict", f"--cache-dir={build / 'mypy-package'}"], package),
        ([buildifier, *BUILDIFIER_FLAGS], starlark if buildifier else []),
    ]
    commands: list[Command] = [[*linter, *paths] for linter, paths in linters if paths]
    # With no argument, the second only checks that its patches still apply.
    commands += [[ROOT / ".ci/check_layers.py"], [ROOT / "tests/sim/run_mutation_tests.py"]]
    return commands + make_clang_commands(cpp, build)


def run_linter(command: Command) -> bool:
    """Returns whether it passed. Buffers its output, so that parallel runs do not interleave."""
    run = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    print(run.stdout.decode(errors="replace"), end="", flush=True)
    if run.returncode < 0:
        print(f"lint: signal {-run.returncode} ended {command[0]} on {command[-1]}", flush=True)
    return run.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=pathlib.Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--buildifier", required=True, help="its path, or empty to skip it")
    parser.add_argument("files", type=pathlib.Path, nargs="*")
    arguments = parser.parse_args()
    for path in arguments.files:
        if not path.is_file():
            sys.exit(f"lint: {path} is not a file; name files, or nothing for the whole checkout")
    files = [path.resolve() for path in arguments.files] or list_checkout_files()
    commands = make_commands(files, arguments.build.resolve(), arguments.buildifier)
    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        failures = list(pool.map(run_linter, commands)).count(False)
    print(f"lint: {failures} of {len(commands)} runs failed" if failures else "lint: clean")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
