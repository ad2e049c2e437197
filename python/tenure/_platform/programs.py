"""Locates and runs the native programs that are installed inside the package."""

import os
import signal
import sys
from typing import NoReturn

# A node runs Python workers with this interpreter if it has none at the driver's path.
INTERPRETER_VARIABLE = "TENURE_PYTHON"

# Symbolic links are not resolved, since in a build directory they lead to the sources.
PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def get_program_path(name: str) -> str:
    return os.path.join(PACKAGE_DIRECTORY, "bin", name)


def make_service_environment() -> dict[str, str]:
    return {INTERPRETER_VARIABLE: sys.executable, **os.environ}


def exec_program(name: str) -> NoReturn:
    # Python ignores these signals, and exec would preserve that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    path = get_program_path(name)
    os.execve(path, [path, *sys.argv[1:]], make_service_environment())


def exec_cli() -> NoReturn:
    exec_program("tenure")


def exec_gcs() -> NoReturn:
    exec_program("tenure-gcs")


def exec_raylet() -> NoReturn:
    exec_program("tenure-raylet")
