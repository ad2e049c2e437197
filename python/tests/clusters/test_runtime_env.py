"""The runtime_env option of jobs, tasks and actors."""

import importlib
import os
import pathlib
import shutil
import subprocess

import pytest
from helpers import wait_until, write_files

import tenure
from tenure._platform import job_files
from tenure.runtime_env import RuntimeEnv

pytestmark = pytest.mark.usefixtures("shutdown_only")


def call_remotely(function, **options):
    return tenure.get(tenure.remote(lambda: function()).options(**options).remote())


def list_files():
    return sorted(str(path) for path in pathlib.Path().rglob("*") if path.is_file())


def test_env_vars_are_inherited_and_merged():
    tenure.init(num_cpus=2, runtime_env=RuntimeEnv(env_vars={"A": "job", "B": "job", "C": "job"}))

    def read_variables():
        return [os.environ[name] for name in "ABC"]

    def call_children():
        child_env = {"env_vars": {"C": "child"}}
        return call_remotely(read_variables), call_remotely(read_variables, runtime_env=child_env)

    inherited, merged = call_remotely(call_children, runtime_env={"env_vars": {"B": "parent"}})
    assert inherited == ["job", "parent", "job"]
    assert merged == ["job", "parent", "child"]
    assert call_remotely(read_variables) == ["job", "job", "job"]


def test_env_vars_expand_references_once():
    tenure.init(num_cpus=2, runtime_env={"env_vars": {"PATH": "${PATH}:/extra${UNSET_VARIABLE}"}})
    expected = os.environ["PATH"] + ":/extra"
    task_env = {"env_vars": {"PRICE": "$5"}}
    assert call_remotely(lambda: os.environ["PATH"]) == expected
    variables = call_remotely(lambda: dict(os.environ), runtime_env=task_env)
    assert (variables["PATH"], variables["PRICE"]) == (expected, "$5")


def test_working_dir_obeys_ignore_files_and_excludes(tmp_path):
    ignored = ["a.log", "build/out", "sub/local.txt", "excluded.bin", ".git/HEAD"]
    included = ["keep.log", "local.txt", "sub/data.txt"]
    write_files(tmp_path, dict.fromkeys(ignored + included, ""))
    write_files(
        tmp_path, {".gitignore": "*.log\n!keep.log\nbuild/", "sub/.gitignore": "/local.txt"}
    )
    (tmp_path / "sub/cycle").symlink_to(tmp_path)
    tenure.init(num_cpus=1, runtime_env={"working_dir": tmp_path, "excludes": ["*.bin"]})
    assert call_remotely(list_files) == sorted([*included, ".gitignore", "sub/.gitignore"])


def test_files_reach_another_node_and_are_removed_with_the_job(node_cluster, tmp_path):
    sources = tmp_path / "sources"
    write_files(
        sources,
        {
            "project/in_project.py": "VALUE = 1",
            "project/tool.sh": "#!/bin/sh\necho 8",
            "package/__init__.py": "VALUE = 2",
            "single.py": "VALUE = 4",
        },
    )
    (sources / "project/tool.sh").chmod(0o755)
    node_cluster.add_node()
    node_cluster.add_node(resources={"far": 1})
    py_modules = [sources / "package", str(sources / "single.py")]
    tenure.init(runtime_env={"working_dir": sources / "project", "py_modules": py_modules})
    shutil.rmtree(sources)

    def use_files():
        names = ["in_project", "package", "single"]
        total = sum(importlib.import_module(name).VALUE for name in names)
        return total + int(subprocess.check_output("./tool.sh")), os.getcwd()

    total, directory = call_remotely(use_files, resources={"far": 1})
    assert total == 15
    tenure.shutdown()
    wait_until(lambda: not os.path.exists(directory))


def test_detached_actor_keeps_its_files_after_its_job(node_cluster, tmp_path):
    write_files(tmp_path, {"project/data.txt": "content"})
    archive = shutil.make_archive(tmp_path / "archive", "zip", tmp_path / "project")
    node_cluster.add_node()

    @tenure.remote
    class Reader:
        def read(self):
            return pathlib.Path("data.txt").read_text()

    with tenure.init(namespace="readers", runtime_env={"working_dir": archive}):
        tenure.get(Reader.options(name="reader", lifetime="detached").remote().read.remote())
    with tenure.init(namespace="readers"):
        assert tenure.get(tenure.get_actor("reader").read.remote()) == "content"


def test_size_limit_names_the_file(tmp_path):
    with open(tmp_path / "large.bin", "wb") as file:
        file.truncate(job_files.MAX_TOTAL_BYTES + 1)
    with pytest.raises(ValueError, match="512 MiB at .*large.bin"):
        tenure.init(num_cpus=1, runtime_env={"working_dir": tmp_path})
    assert not tenure.is_initialized()


@pytest.mark.parametrize(
    ("runtime_env", "error_type", "message"),
    [
        ({"pip": ["requests"]}, ValueError, "'pip'.* not supported"),
        ({"conda": "base"}, ValueError, "'conda'.* not supported"),
        ({"env_var": {"A": "1"}}, ValueError, "'env_var'"),
        ({"env_vars": {"A": 1}}, TypeError, "'A'"),
        ({"env_vars": {"A=B": ""}}, ValueError, "A=B"),
        ({"working_dir": "/missing"}, ValueError, "/missing"),
        ({"working_dir": "s3://bucket/code.zip"}, ValueError, "URIs"),
        ({"py_modules": "package"}, TypeError, "list"),
    ],
)
def test_invalid_field_is_named(runtime_env, error_type, message):
    with pytest.raises(error_type, match=message):
        tenure.init(num_cpus=1, runtime_env=runtime_env)


@pytest.mark.parametrize("runtime_env", [{"pip": ["requests"]}, {"working_dir": "."}])
def test_task_rejects_installers_and_files(runtime_env):
    tenure.init(num_cpus=1)
    with pytest.raises(ValueError, match=next(iter(runtime_env))):
        call_remotely(os.getpid, runtime_env=runtime_env)
