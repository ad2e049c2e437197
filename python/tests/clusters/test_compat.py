"""python -m tenure.compat."""

import importlib

import pytest
from helpers import run_python, write_files

import tenure

COMPAT = ("-m", "tenure.compat")


def test_ray_is_tenure_in_libraries_workers_and_child_interpreters(tmp_path):
    library = """
        import ray.util.placement_group
        from ray.util.queue import Queue

        def check_alias():
            import importlib.metadata, tenure.util.queue
            assert ray is tenure and Queue is tenure.util.queue.Queue
            assert ray.util.queue.__name__ == "tenure.util.queue"
            assert callable(ray.util.placement_group)
            assert importlib.metadata.version("ray") == ray.__version__
            return "ok"
        """
    script = """
        import subprocess, sys
        import library, ray

        def run_child():
            code = "import library; print(library.check_alias(), end='')"
            return subprocess.check_output([sys.executable, "-c", code], text=True)

        refs = [ray.remote(function).remote() for function in (library.check_alias, run_child)]
        print(__name__, sys.argv, library.check_alias(), run_child(), *ray.get(refs))
        """
    write_files(tmp_path, {"library.py": library, "app.py": script})
    result = run_python(*COMPAT, "app.py", "-m", cwd=tmp_path)
    assert result.stdout == "__main__ ['app.py', '-m'] ok ok ok ok\n"


def test_module_gets_its_arguments_and_exit_status(tmp_path):
    source = "import ray, sys; print(__name__, ray.__name__, sys.argv[1:]); sys.exit(3)"
    write_files(tmp_path, {"tool.py": source})
    result = run_python(*COMPAT, "-m", "tool", "--flag", cwd=tmp_path, expected_status=3)
    assert result.stdout == "__main__ tenure ['--flag']\n"


@pytest.mark.parametrize(("arguments", "message"), [([], "usage"), (["missing.py"], "missing.py")])
def test_invalid_command_line(arguments, message):
    assert message in run_python(*COMPAT, *arguments, expected_status=2).stderr


@pytest.mark.parametrize(
    "statement", ["import ray.data", "from ray import tune", "from ray.rllib.env import BaseEnv"]
)
def test_unsupported_library_under_compat(statement):
    assert "is not supported" in run_python(*COMPAT, "-c", statement, expected_status=1).stderr


@pytest.mark.parametrize("name", ["data", "train", "tune", "serve", "rllib", "dag"])
def test_unsupported_library(name):
    with pytest.raises(ImportError, match=f"ray.{name} is not supported"):
        importlib.import_module(f"{tenure.__name__}.{name}")


def test_importing_the_package_does_not_supply_ray():
    code = "import sys, tenure, tenure.compat; print('ray' in sys.modules)"
    assert run_python("-c", code).stdout == "False\n"
