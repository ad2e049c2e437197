"""The Python examples, which check their own results."""

import collections
import json
import pathlib
import subprocess
import sys

from helpers import run_python

from tenure._platform.programs import get_program_path

EXAMPLES = pathlib.Path(__file__).resolve().parents[2] / "examples"


def test_sync_sgd_keeps_memory_flat():
    script = EXAMPLES / "sync_sgd/sync_sgd.py"
    assert "nothing was spilled" in run_python(script, "--iterations=100", "--weights=50000").stdout


def test_memory_command_names_the_line_that_leaks():
    script = EXAMPLES / "population_training/population_training.py"
    lines = script.read_text().splitlines()
    line_number = 1 + next(index for index, line in enumerate(lines) if "save.remote" in line)
    command = [sys.executable, script, "--leak", "--rounds=3", "--weights=50000", "--hold=600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as program:
        try:
            assert "Done.\n" in program.stdout
            listing = subprocess.check_output(
                [get_program_path("tenure"), "memory", "--format=json"]
            )
        finally:
            program.terminate()
    call_sites = collections.Counter(
        row["call_site"] for row in map(json.loads, listing.splitlines())
    )
    call_site, count = call_sites.most_common(1)[0]
    assert f"population_training.py:{line_number}" in call_site
    assert count == 12
