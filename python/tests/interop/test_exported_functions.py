"""Calls of C++ functions, on a private cluster."""

import collections
import random
import re
import shutil

import numpy as np
import pytest

import tenure
from tenure.exceptions import CrossLanguageError, RayTaskError, WorkerCrashedError

LARGE_LENGTH = 1_000_000


@pytest.fixture(scope="module")
def library(cluster, library_path):
    return tenure.load_library(library_path)


@tenure.remote
def echo(value):
    return value


def test_the_worker_has_no_interpreter(library):
    assert tenure.get(library.read_file.remote("/proc/self/comm")) == "tenure-worker\n"
    assert "libpython" not in tenure.get(library.read_file.remote("/proc/self/maps"))


@pytest.mark.parametrize(
    ("name", "argument", "expected"),
    [
        ("echo_uint64", 2**64 - 1, 2**64 - 1),
        ("echo_uint64", np.int16(7), 7),
        ("echo_float", 3, 3.0),
        ("echo_float", np.float32(0.5), 0.5),
        ("echo_float", float("-inf"), float("-inf")),
        ("echo_string", "né\0e", "né\0e"),
        ("echo_string", b"text", "text"),
        ("echo_string", b"\xff\xfe", b"\xff\xfe"),
        pytest.param("echo_string", "x" * 300_000, "x" * 300_000, id="large_string"),
        ("echo_bytes", bytearray(b"\0\xff"), b"\0\xff"),
        ("echo_bytes", [1, 2], b"\1\2"),
        ("echo_doubles", (1, 2.5), [1.0, 2.5]),
        ("echo_doubles", np.arange(3.0), [0.0, 1.0, 2.0]),
        ("echo_doubles", [], []),
        ("echo_set", {(1, -2), ()}, {(1, -2), ()}),
        ("echo_set", frozenset([(3,)]), {(3,)}),
    ],
)
def test_values_cross(library, name, argument, expected):
    function = getattr(library, name)
    for ref in [function.remote(argument), function.remote(tenure.put(argument))]:
        result = tenure.get(ref)
        assert type(result) is type(expected)
        assert result == expected


def make_random_table(generator):
    def make_length():
        return generator.choice([0, 1, 2, 3, 4, 20])

    def make_text():
        return "".join(generator.choices("aé\0€𝄞", k=generator.choice([0, 1, 40, 300])))

    def make_record():
        number = generator.choice([-1, 1]) * generator.getrandbits(generator.randrange(64))
        numbers = [generator.uniform(-1e9, 1e9) for _ in range(make_length())]
        return number, generator.choice([None, make_text()]), numbers, generator.random() < 0.5

    # The records repeat, so that the pickle refers to its memo.
    return {
        make_text(): [make_record() for _ in range(make_length())] * 2 for _ in range(make_length())
    }


def test_random_tables_survive_two_round_trips(library):
    generator = random.Random(15)
    tables = [make_random_table(generator) for _ in range(60)]
    refs = [library.echo_table.remote(library.echo_table.remote(table)) for table in tables]
    assert tenure.get(refs) == tables


@pytest.mark.parametrize("length", [0, 5, LARGE_LENGTH])
@pytest.mark.parametrize("step", [1, 2])
def test_arrays_cross(library, length, step):
    array = np.arange(length, dtype=np.float32)[::step]
    result = tenure.get(library.scale.remote(array, 2.0))
    assert not result.flags.writeable
    np.testing.assert_array_equal(result, array * 2, strict=True)
    arrays = tenure.get(library.echo_arrays.remote({3: array.astype(np.complex64)}))
    np.testing.assert_array_equal(arrays[3], array.astype(np.complex64), strict=True)


def test_a_large_array_is_never_copied(library):
    ref = tenure.put(np.ones(LARGE_LENGTH, np.float32))
    result = tenure.get(echo.remote(library.echo_array.remote(ref)))
    assert result.ctypes.data == tenure.get(ref).ctypes.data


def test_results_are_arguments_in_the_other_language(library):
    assert tenure.get(echo.remote(library.add.remote(echo.remote(40), tenure.put(2)))) == 42
    [nested] = tenure.get(echo.remote([library.add.remote(1, 2)]))
    assert tenure.get(nested) == 3


def test_refs_cross(library):
    refs = [tenure.put(1), echo.remote(2), library.add.remote(1, 3)]
    assert tenure.get(library.sum_refs.remote(refs)) == 7
    assert tenure.get(library.echo_ref.remote(refs[0])) == refs[0]
    assert tenure.get(list(tenure.get(library.make_refs.remote(5)))) == ["5", 6]


def test_a_python_task_calls_a_captured_library(library):
    @tenure.remote
    def add_twice(function):
        return tenure.get(library.add.remote(function.remote(1, 2), 3))

    assert tenure.get(add_twice.remote(library.add)) == 6


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("add", (1, "2"), "parameter 2 'right' (int): expected int, got a str"),
        ("add", (1.0, 2), "parameter 1 'left' (int): expected int, got a float"),
        ("add", (True, 2), "got a bool"),
        ("add", (2**31, 2), "from -2147483648 to 2147483647"),
        ("add", (2**200, 2), "parameter 1 'left' (int): got an int of 120 bits or more"),
        ("echo_uint64", (-1,), "from 0 to 18446744073709551615"),
        ("echo_float", (1e300,), "exceeds 3.4e38"),
        ("echo_doubles", ([1.0, None],), "expected double at [1], got None"),
        ("echo_doubles", (np.zeros(2, np.int64),), "got a 1-dimensional int64 array"),
        ("echo_table", ({"a": [(1, 2, [], True)]},), "at ['a'][0][1], got an int"),
        ("echo_table", ({"a": [(1,)]},), "got a tuple of length 1"),
        ("echo_table", ({1: []},), "expected keys of type std::string, got an int"),
        ("echo_table", (collections.OrderedDict(),), "collections.OrderedDict"),
        ("echo_string", (lambda: 0,), "parameter 1 (std::string): got a function"),
        ("scale", (np.zeros(2), 1), "float32 array, got a 1-dimensional float64 array"),
        ("scale", (np.zeros((2, 2), np.float32), 1), "got a 2-dimensional float32 array"),
        ("scale", (np.zeros(2, ">f4"), 1), "big-endian"),
        ("scale", (np.ma.zeros(2, np.float32), 1), "numpy.ma"),
        ("scale", ([1.0], 1), "got a list of length 1"),
    ],
)
def test_a_wrong_type_names_the_parameter(library, name, arguments, message):
    function = getattr(library, name)
    with pytest.raises(TypeError, match=re.escape(message)):
        function.remote(*arguments)
    with pytest.raises(CrossLanguageError, match=re.escape(message)):
        tenure.get(function.remote(*map(tenure.put, arguments)))


def test_a_nested_ref_of_the_wrong_type_names_the_parameter(library):
    with pytest.raises(CrossLanguageError, match=r"parameter 1 .* expected long, got a str"):
        tenure.get(library.sum_refs.remote([tenure.put("eight ch")]))


def test_a_recursive_list_is_rejected(library):
    values = []
    values.append(values)
    with pytest.raises(TypeError, match="got a list of length 1"):
        library.echo_doubles.remote(values)


def test_arguments_are_bound_to_parameters(library):
    assert tenure.get(library.add.remote(1, right=2)) == 3
    with pytest.raises(TypeError, match="missing the one for parameter 2 'right'"):
        library.add.remote(1)
    with pytest.raises(TypeError, match=r"add\(int left, int right\) -> int takes 2 .* 3 were"):
        library.add.remote(1, 2, 3)
    with pytest.raises(TypeError, match="keyword 'left'"):
        library.add.remote(1, left=2)


def test_failures_reach_the_reader(library):
    failed = library.throw_error.remote("the kernel is empty")
    with pytest.raises(CrossLanguageError, match="the kernel is empty"):
        tenure.get(failed)
    with pytest.raises(tenure.exceptions.RayError, match="the kernel is empty"):
        tenure.get(echo.remote(failed))
    with pytest.raises(RayTaskError, match="division by zero"):
        tenure.get(library.add.remote(tenure.remote(lambda: 1 / 0).remote(), 1))
    with pytest.raises(WorkerCrashedError):
        tenure.get(library.exit_process.options(max_retries=0).remote())


def test_options_apply(library):
    get_variable = library.get_variable.options(runtime_env={"env_vars": {"COLOR": "red"}})
    assert tenure.get(get_variable.remote("COLOR")) == "red"
    assert tenure.get(library.get_variable.remote("COLOR")) is None
    assert tenure.get(library.fail_before_attempt.options(retry_exceptions=True).remote(2)) == 2
    assert tenure.get(library.echo_doubles.options(num_returns=2).remote([1, 2])) == [1.0, 2.0]
    assert tenure.get(tenure.get(library.make_refs.options(num_returns=2).remote(1))) == ["1", 2]
    assert library.add.options(num_returns=0).remote(1, 2) is None


def test_invalid_options_are_rejected(library):
    with pytest.raises(CrossLanguageError, match="num_returns=2, but returned 1"):
        tenure.get(library.echo_doubles.options(num_returns=2).remote([1]))
    with pytest.raises(ValueError, match="num_returns=2 for add"):
        library.add.options(num_returns=2).remote(1, 2)
    with pytest.raises(ValueError, match="streaming"):
        library.add.options(num_returns="streaming")
    with pytest.raises(ValueError, match="retry_exceptions"):
        library.add.options(retry_exceptions=[KeyError])
    with pytest.raises(ValueError, match="does not expand"):
        library.add.options(runtime_env={"env_vars": {"COPY": "${PATH}"}})


def test_invalid_libraries_and_exports_are_reported(library):
    with pytest.raises(ValueError, match=r"libmissing\.so"):
        tenure.load_library("libmissing.so")
    with pytest.raises(AttributeError, match=r"does not export 'subtract'.*'add'"):
        library.subtract.remote()
    with pytest.raises(TypeError, match="long double, which has no Python equivalent"):
        library.echo_long_double.remote(1.0)
    with pytest.raises(TypeError, match="two functions as duplicate"):
        library.duplicate.remote(1, 2)


def test_two_libraries_export_the_same_name(library, library_path, tmp_path, monkeypatch):
    shutil.copy(library_path, tmp_path / "libcopy.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    copy = tenure.load_library("libcopy.so")
    assert tenure.get(copy.add.remote(library.add.remote(1, 2), 3)) == 6


def test_an_exported_function_looks_up_a_published_object(library):
    tenure.publish("count", tenure.put(7))
    assert tenure.get(library.look_up_integer.remote("count")) == 7
