"""Labels each line that a worker prints as `(name pid=N) line`, and prints it in the driver.

The worker labels what passes through `sys.stdout` and `sys.stderr`, since only it knows the running
task. The driver labels the rest, such as the output of C libraries, as `(pid=N) line`.
"""

import contextlib
import io
import os
import re
import sys
from typing import Any

from tenure import _core

_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_LABEL = re.compile(rb"\((.* )?pid=\d+\) ")

# The (pid, is_error) pairs whose last output did not end a line.
_streams_inside_line: set[tuple[int, bool]] = set()


class _LabellingWriter(io.RawIOBase):
    def __init__(self, descriptor: int, name: str) -> None:
        self.name = name
        self.mode = "wb"
        self._descriptor = descriptor
        self._is_inside_line = False

    def fileno(self) -> int:
        return self._descriptor

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        text = bytes(data)
        if not text:
            return 0
        name = _core.get_output_name()
        label = f"({name} pid={os.getpid()}) " if name else f"(pid={os.getpid()}) "
        encoded_label = label.encode(errors="backslashreplace")
        labelled = encoded_label.join(_LINE.findall(text))
        remaining = memoryview(labelled if self._is_inside_line else encoded_label + labelled)
        self._is_inside_line = not text.endswith(b"\n")
        while remaining:
            remaining = remaining[os.write(self._descriptor, remaining) :]
        return len(text)


def label_worker_output() -> None:
    """Replaces the standard streams by unbuffered ones, so that a crash loses no output."""
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            _LabellingWriter(descriptor, name),
            encoding="utf-8",
            errors="backslashreplace",
            write_through=True,
        )
        for descriptor, name in ((1, "<stdout>"), (2, "<stderr>"))
    )


def _label_lines(text: bytes, is_error: bool, pid: int) -> bytes:
    lines = _LINE.findall(text)
    first_index = 1 if (pid, is_error) in _streams_inside_line else 0
    for index in range(first_index, len(lines)):
        if not _LABEL.match(lines[index]):
            lines[index] = b"(pid=%d) %s" % (pid, lines[index])
    if text.endswith(b"\n"):
        _streams_inside_line.discard((pid, is_error))
    else:
        _streams_inside_line.add((pid, is_error))
    return b"".join(lines)


def print_output(text: bytes, is_error: bool, pid: int) -> None:
    """Called by the core's output thread. `pid` is 0 for one of Tenure's own warnings."""
    # Looked up each time, because notebooks and test runners replace the streams.
    stream = sys.stderr if is_error else sys.stdout
    if stream is None:
        return
    decoded = (_label_lines(text, is_error, pid) if pid else text).decode(errors="replace")
    encoding = getattr(stream, "encoding", None) or "utf-8"
    # The stream may be closed, or a pipe with no reader.
    with contextlib.suppress(OSError, ValueError):
        stream.write(decoded.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
