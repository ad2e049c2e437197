"""Helpers for the tests."""

import os
import subprocess
import sys
import textwrap
import time

import psutil

TIMEOUT_SECONDS = 60


def wait_until(predicate, timeout=TIMEOUT_SECONDS):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, f"{predicate} was false for {timeout} s"
        time.sleep(0.01)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def write_files(directory, contents_by_path):
    for path, content in contents_by_path.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(textwrap.dedent(content))


def run_python(*arguments, cwd=None, variables=None, expected_status=0):
    """Runs a new interpreter, checks its exit status, and returns its CompletedProcess."""
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env={**os.environ, **(variables or {})},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == expected_status, result.stdout + result.stderr
    return result


def run_script(source, **options):
    return run_python("-c", textwrap.dedent(source), **options)
