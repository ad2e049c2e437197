"""Locates what this directory's CMakeLists.txt builds."""

import pathlib

import pytest

import tenure


@pytest.fixture(scope="session")
def build_directory():
    directory = pathlib.Path(tenure.__file__).parent.parent / "interop"
    if not directory.is_dir():
        pytest.skip("needs the package of a CMake build, and its target python_interop_programs")
    return directory


@pytest.fixture(scope="session")
def library_path(build_directory):
    return build_directory / "libinterop_functions.so"
