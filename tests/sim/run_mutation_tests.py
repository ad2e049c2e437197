#!/usr/bin/env python3
"""Removes each rule of the ownership protocol in turn, and expects the simulator to detect it.

The checkout is not modified. The patched files are compiled once, in a temporary directory, with
every mutation behind a run-time switch, and are linked into a copy of tenure-sim ahead of the
libraries that have the originals.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.dont_write_bytecode = True
from mutations import MUTATIONS  # noqa: E402 (it must leave no bytecode in the checkout)

ROOT = Path(__file__).resolve().parents[2]
MUTATION_VARIABLE = "TENURE_MUTATION"
PRELUDE = f"""#include <cstdlib>
static const int kMutationIndex = std::atoi(std::getenv("{MUTATION_VARIABLE}"));
"""
NO_MUTATION = -1


def patch_sources() -> dict[Path, str]:
    """Returns the text of each patched file. Exits if an old text does not match exactly once."""
    sources: dict[Path, str] = {}
    errors = []
    for index, (name, patches) in enumerate(MUTATIONS.items()):
        for path, old, new in patches:
            text = sources.get(ROOT / path) or (ROOT / path).read_text()
            if text.count(old) != 1:
                errors.append(f"{name}: {path} has {text.count(old)} matches of {old!r}")
            condition = f"(kMutationIndex == {index})"
            sources[ROOT / path] = text.replace(old, new.replace("MUTATED", condition))
    if errors:
        sys.exit("\n".join([*errors, "Expected one match each. Update mutations.py."]))
    return sources


def replace_option(command: list[str], option: str, value: Path) -> list[str]:
    index = command.index(option) + 1
    return [*command[:index], str(value), *command[index + 1 :]]


def compile_if_patched(
    command: list[str], build_directory: Path, output_directory: Path, sources: dict[Path, str]
) -> str | None:
    """Returns an object file if the command's source is patched, or is a unity batch of such."""
    unit = (build_directory / command[-1]).resolve()
    original = unit.read_text()
    text = sources.get(unit, original)
    for path, patched in sources.items():
        text = text.replace(f'#include "{path}"', patched)
    if text == original:
        return None
    source = Path(tempfile.mkdtemp(dir=output_directory), "patched.cc")
    source.write_text(PRELUDE + text)
    output = source.with_suffix(".o")
    for option, value in (("-c", source), ("-o", output), ("-MF", source.with_suffix(".d"))):
        command = replace_option(command, option, value)
    subprocess.run([*command, "-fno-access-control", "-g0", "-w"], cwd=build_directory, check=True)
    return str(output)


def build_simulator(
    build_directory: Path,
    output_directory: Path,
    sources: dict[Path, str],
    pool: ThreadPoolExecutor,
) -> Path:
    listing = subprocess.check_output(
        ["ninja", "-C", build_directory, "-t", "commands", "tenure-sim"], text=True
    )
    commands = [shlex.split(line) for line in listing.splitlines()]
    results = pool.map(
        lambda command: compile_if_patched(command, build_directory, output_directory, sources),
        [command for command in commands if command[-2] == "-c"],
    )
    objects = [result for result in results if result]
    if not objects:
        sys.exit(f"{build_directory} is not a build of {ROOT}.")
    simulator = output_directory / "tenure-sim"
    # The dependency file belongs to the real build, and must not be overwritten.
    link_line = re.sub(r"(-Xlinker |-Wl,)--dependency-file=\S+", "", listing.splitlines()[-1])
    link = [word for word in shlex.split(link_line) if word not in (":", "&&")]
    link = replace_option(link, "-o", simulator)
    subprocess.run([link[0], *objects, *link[1:]], cwd=build_directory, check=True)
    return simulator


def find_violation(simulator: Path, mutation: int, first_seed: int, seed_count: int) -> str | None:
    """Returns the first line of the first failure, which starts with "seed N:"."""
    run = subprocess.run(
        [simulator, str(first_seed), str(seed_count)],
        env={**os.environ, MUTATION_VARIABLE: str(mutation)},
        capture_output=True,
        check=False,
    )
    return run.stdout.decode(errors="replace").splitlines()[0] if run.returncode else None


def check_mutation(simulator: Path, name: str, seed_count: int) -> bool:
    violation = find_violation(simulator, list(MUTATIONS).index(name), 0, seed_count)
    if violation is None:
        print(f"{name}: NOT DETECTED in {seed_count} seeds", flush=True)
        return False
    seed = int(violation.split()[1].rstrip(":"))
    if find_violation(simulator, NO_MUTATION, seed, 1) is not None:
        print(f"{name}: INCONCLUSIVE, since seed {seed} also fails unmutated", flush=True)
        return False
    print(f"{name}: {violation}", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="names: " + " ".join(MUTATIONS))
    parser.add_argument(
        "build_directory",
        type=Path,
        nargs="?",
        help="a Ninja build of tenure-sim; without it, only check that every patch applies",
    )
    parser.add_argument("names", nargs="*", help="the mutations to run (default: all)")
    parser.add_argument("--seeds", type=int, default=100_000, help="the limit for each mutation")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - MUTATIONS.keys():
        parser.error(f"unknown mutations: {', '.join(sorted(unknown_names))}")

    sources = patch_sources()
    if arguments.build_directory is None:
        print(f"All {len(MUTATIONS)} mutations apply.")
        return 0
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(arguments.jobs) as pool:
        simulator = build_simulator(arguments.build_directory, Path(directory), sources, pool)
        detected = pool.map(
            lambda name: check_mutation(simulator, name, arguments.seeds),
            arguments.names or MUTATIONS,
        )
        return 0 if all(list(detected)) else 1


if __name__ == "__main__":
    sys.exit(main())
