"""Packs a job's `working_dir` and `py_modules` in the driver, and unpacks them on each node."""

import fcntl
import os
import pathlib
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO, Any

import pathspec

MAX_TOTAL_BYTES = 512 << 20

_DEFAULT_EXCLUDES = (".git", ".venv", "venv", "__pycache__")
_ARCHIVE_SUFFIXES = (".zip", ".whl")

# The patterns of one ignore file, with the directory to which they are relative.
_IgnoreRules = tuple[pathlib.Path, pathspec.GitIgnoreSpec]


def _is_ignored(path: pathlib.Path, rules: list[_IgnoreRules]) -> bool:
    suffix = "/" if path.is_dir() else ""
    # The innermost file that has a matching pattern decides.
    for directory, patterns in reversed(rules):
        is_ignored = patterns.check_file(f"{path.relative_to(directory)}{suffix}").include
        if is_ignored is not None:
            return is_ignored
    return False


def _read_ignore_rules(directory: pathlib.Path) -> list[_IgnoreRules]:
    names = [".gitignore", ".rayignore"]
    if os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") == "1":
        names.remove(".gitignore")
    files = [directory / name for name in names if (directory / name).is_file()]
    return [
        (directory, pathspec.GitIgnoreSpec.from_lines(os.fsdecode(file.read_bytes()).splitlines()))
        for file in files
    ]


def _walk_tree(
    path: pathlib.Path, excludes: _IgnoreRules, rules: list[_IgnoreRules]
) -> Iterator[pathlib.Path]:
    """Yields `path` and the files and directories under it. Follows symbolic links."""
    if path.is_file():
        yield path
    elif path.is_dir() and not any(path.samefile(parent) for parent in path.parents):
        yield path
        rules = rules + _read_ignore_rules(path)
        for child in sorted(path.iterdir()):
            if not _is_ignored(child, [*rules, excludes]):
                yield from _walk_tree(child, excludes, rules)


class _Packer:
    def __init__(self, archive: tarfile.TarFile, excludes: list[str]) -> None:
        self._archive = archive
        self._excludes = pathspec.GitIgnoreSpec.from_lines([*_DEFAULT_EXCLUDES, *excludes])
        self._total_bytes = 0

    def add_tree(self, root: pathlib.Path, destination: str) -> None:
        for path in _walk_tree(root, (root, self._excludes), []):
            self._total_bytes += path.stat().st_size
            if self._total_bytes > MAX_TOTAL_BYTES:
                raise ValueError(
                    f"runtime_env's working_dir and py_modules exceed the limit of "
                    f"{MAX_TOTAL_BYTES >> 20} MiB at {path}. List large files in .gitignore or in "
                    f"runtime_env['excludes']."
                )
            name = os.path.normpath(destination / path.relative_to(root))
            self._archive.add(path, name, recursive=False, filter=_make_removable)

    def add_zip_content(self, path: pathlib.Path, destination: str) -> None:
        with tempfile.TemporaryDirectory() as directory:
            shutil.unpack_archive(path, directory, "zip")
            self.add_tree(pathlib.Path(directory), destination)


def _make_removable(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    if entry.isdir():
        entry.mode |= 0o700
    return entry


def pack_job_files(runtime_env: Mapping[str, Any], output: IO[bytes]) -> None:
    """Writes the files as a tar archive. Raises ValueError above MAX_TOTAL_BYTES."""
    with tarfile.open(fileobj=output, mode="w", dereference=True) as archive:
        packer = _Packer(archive, runtime_env.get("excludes", []))
        if "working_dir" in runtime_env:
            path = pathlib.Path(runtime_env["working_dir"])
            add_files = packer.add_tree if path.is_dir() else packer.add_zip_content
            add_files(path, "working_dir")
        for path in map(pathlib.Path, runtime_env.get("py_modules", [])):
            if path.is_file() and path.suffix in _ARCHIVE_SUFFIXES:
                packer.add_zip_content(path, "py_modules")
            else:
                packer.add_tree(path, f"py_modules/{path.name}")
    output.flush()


def unpack_job_files(archive_path: str, job_directory: str) -> str:
    """Returns the directory that has `working_dir` and `py_modules`. One caller unpacks them."""
    directory = os.path.join(job_directory, "files")
    with open(os.path.join(job_directory, "lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(directory):
            partial_directory = tempfile.mkdtemp(dir=job_directory)
            with tarfile.open(archive_path) as archive:
                archive.extraction_filter = getattr(tarfile, "data_filter", None)
                archive.extractall(partial_directory)
            os.rename(partial_directory, directory)
    return directory
