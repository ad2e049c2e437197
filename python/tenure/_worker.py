"""The entry point of a worker process, and its exit."""

import atexit
import contextlib
import os
import sys
from typing import NoReturn

from tenure import _core


def main() -> NoReturn:
    """Serves tasks until the raylet ends this process."""
    _core.run_worker()


def run_exit_handlers() -> None:
    """Replaces the interpreter's finalization, which would wait for the tasks' threads."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # a task may have closed or replaced it
            stream.flush()


def exit_process(request: SystemExit) -> NoReturn:
    """Ends this process during a call, which its caller sees as a crash."""
    try:
        if request.code is not None and not isinstance(request.code, int):
            print(request.code, file=sys.stderr)
        run_exit_handlers()
    finally:
        os._exit(request.code & 0xFF if isinstance(request.code, int) else 1)
