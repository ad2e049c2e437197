"""Runs the seeded fuzzer of the C++ parsers on real pickles."""

import pickle
import struct
import subprocess

import numpy as np
import pytest

PICKLE_HEADER = b"\xf7PY\x01\x0b\x00\x00\xff"  # kPickle, with no refs and no buffers; a long count
SHARED_LIST = [1.5, -2]


@pytest.mark.parametrize(
    ("type_name", "value"),
    [
        ("std::map<std::string, std::vector<double>>", {"a": SHARED_LIST, "b": SHARED_LIST}),
        ("std::set<std::pair<unsigned long, bool>>", {(2**64 - 1, True), (300, False)}),
        ("std::vector<std::optional<std::vector<std::byte>>>", [None, b"ab", bytearray(b"c")]),
        (
            "std::tuple<tenure::Array<float>, tenure::Array<short>, int, float>",
            (np.ones(3, "f4"), np.ones(6, "i2")[::2], np.int8(-1), np.float32(2)),
        ),
    ],
)
def test_mutated_payloads_are_converted_or_rejected(build_directory, type_name, value):
    pickled = pickle.dumps(value, protocol=5)
    output = subprocess.run(
        [build_directory / "interop_fuzzer", type_name, "15", "20000"],
        input=PICKLE_HEADER + struct.pack("=Q", len(pickled)) + pickled,
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    valid_count, rejected_count = map(int, output.split())
    assert valid_count > 100
    assert rejected_count > 100
