"""Runs a Python program in which `import ray` means Tenure."""

import os
import runpy
import sys
import types

from tenure.compat import install_ray_alias

_USAGE = """\
usage: python -m tenure.compat (SCRIPT | -m MODULE | -c CODE) [ARGUMENT...]

Runs the program as `python` would. In it, its workers and its child interpreters, `import ray`
means Tenure."""


def _run_source(source: str | bytes, file_name: str, **attributes: str) -> None:
    # Unlike runpy, this leaves the program as __main__ for its threads and exit handlers.
    module = types.ModuleType("__main__")
    vars(module).update(attributes)
    sys.modules["__main__"] = module
    exec(compile(source, file_name, "exec"), vars(module))


def _run_script(path: str) -> None:
    if os.path.isdir(path):
        runpy.run_path(path, run_name="__main__")
        return
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"tenure.compat: cannot open {path!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    _run_source(source, os.path.abspath(path), __file__=os.path.abspath(path))


def main() -> None:
    install_ray_alias()
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(_USAGE)
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *arguments]:
            sys.argv = ["-c", *arguments]
            _run_source(code, "<string>")
        case [script, *arguments] if not script.startswith("-"):
            sys.argv = [script, *arguments]
            _run_script(script)
        case _:
            print(_USAGE, file=sys.stderr)
            sys.exit(2)


if __name__ == "__main__":
    main()
