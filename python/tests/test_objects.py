"""put, get, wait, and the serialization of values."""

import asyncio
import copy
import gc
import pickle
import threading

import numpy as np
import pytest
from helpers import wait_until

import tenure
from tenure._serialization import deregister_serializer, register_serializer
from tenure.exceptions import GetTimeoutError

pytestmark = pytest.mark.usefixtures("cluster")

MIB = 1 << 20


@tenure.remote
def echo(value):
    return value


@tenure.remote(num_cpus=0)
class Barrier:
    def __init__(self):
        self.event = asyncio.Event()

    async def wait(self):
        await self.event.wait()

    def release(self):
        self.event.set()


def get_address(array):
    return array.__array_interface__["data"][0]


def get_store_bytes():
    return tenure.cluster_memory().store_bytes


VALUES = [
    None,
    True,
    False,
    0,
    -(2**63),
    2**63,
    1.5,
    float("inf"),
    "",
    "ascii",
    "größe \udc80",
    "x" * MIB,
    b"",
    b"\0" * MIB,
    bytearray(b"mutable"),
    [],
    (),
    [1, "a", None, 2.0, True],
    (1, 2**70),
    [[1], {"key": (2, {3})}],
    {"large": b"y" * MIB, "buffer": bytearray(MIB)},
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: ascii(value)[:20])
def test_value_keeps_its_type_and_contents(value):
    for result in tenure.get([tenure.put(value), echo.remote(value), echo.remote(value=value)]):
        assert type(result) is type(value)
        assert result == value


def test_subclasses_and_shared_elements_survive():
    class Count(int):
        pass

    inner = [1]
    count, (first, second) = tenure.get(echo.remote((Count(3), [inner, inner])))
    assert type(count).__name__ == "Count"
    assert first is second


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12, dtype=np.int8).reshape(3, 4),
        np.array(2.5),
        np.zeros((0, 3), np.complex64),
        np.arange(MIB, dtype=np.float32),
        np.asfortranarray(np.arange(MIB).reshape(1024, 1024)),
        np.arange(5, dtype=">i4"),
        np.array([(1, 2.0)], dtype=[("a", "i2"), ("b", "f8")]),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_array_is_aligned_and_read_only(array):
    result = tenure.get(echo.remote(array))
    assert result.dtype == array.dtype
    np.testing.assert_array_equal(result, array)
    assert not result.flags.writeable
    assert get_address(result) % 64 == 0


def test_strided_and_object_arrays_are_copied():
    for array in [np.arange(100)[::7], np.array([{"a": 1}, None])]:
        np.testing.assert_array_equal(tenure.get(tenure.put(array)), array)


def test_large_array_is_read_and_stored_again_in_place():
    ref = tenure.put({"array": np.ones(MIB)})
    array = tenure.get(ref)["array"]
    assert get_address(tenure.get(ref)["array"]) == get_address(array)
    assert get_address(tenure.get(tenure.put(array))) == get_address(array)


def test_small_arrays_of_a_large_value_are_read_in_place():
    ref = tenure.put([np.full(1000, i) for i in range(100)])
    first, second = tenure.get([ref, ref])
    assert list(map(get_address, first)) == list(map(get_address, second))
    assert [array[-1] for array in first] == list(range(100))


def test_array_outlives_its_ref_and_then_frees_the_store():
    gc.collect()
    wait_until(lambda: get_store_bytes() < MIB)
    array = tenure.get(tenure.put(np.full(8 * MIB, 7, np.uint8)))
    tenure.put(np.zeros(8 * MIB, np.uint8))
    assert (array == 7).all()
    del array
    wait_until(lambda: get_store_bytes() < MIB)


def test_data_frame_is_read_in_place():
    pandas = pytest.importorskip("pandas")
    ref = tenure.put(pandas.DataFrame({"x": np.arange(MIB)}))
    first, second = tenure.get([ref, ref])
    assert first["x"].sum() == MIB * (MIB - 1) // 2
    assert np.shares_memory(first["x"].to_numpy(), second["x"].to_numpy())


def test_arrow_table_is_read_in_place_and_a_slice_is_compacted():
    pyarrow = pytest.importorskip("pyarrow")
    table = pyarrow.table({"x": np.arange(MIB)})
    ref = tenure.put(table)
    addresses = {result["x"].chunk(0).buffers()[1].address for result in tenure.get([ref, ref])}
    assert len(addresses) == 1
    sliced = tenure.get(tenure.put(table.slice(5, 10)))
    assert sliced == table.slice(5, 10)
    assert sliced.get_total_buffer_size() < 1000


def test_tensor_is_mapped_and_its_writes_are_private():
    torch = pytest.importorskip("torch")
    ref = tenure.put([torch.ones(1024, 1024, dtype=torch.bfloat16), torch.tensor(3)])
    large, small = tenure.get(ref)
    with open("/proc/self/maps") as maps:
        mappings = [line for line in maps if line.startswith(f"{large.data_ptr() & ~4095:x}-")]
    assert "rw-p" in mappings[0]
    assert "memfd" in mappings[0]
    large += 1
    small += 1
    large_again, small_again = tenure.get(ref)
    assert (large[5, 5], small) == (2, 4)
    assert (large_again[5, 5], small_again) == (1, 3)


def test_nested_refs_stay_refs_and_keep_their_objects():
    outer = tenure.put({"inner": tenure.put(np.ones(MIB)), "flat": [tenure.put(2)]})
    result = tenure.get(echo.remote(outer))
    del outer
    assert tenure.get(result["inner"]).sum() == MIB
    assert tenure.get(tenure.get(echo.remote(result["flat"]))) == [2]


def test_ref_is_hashable_copyable_and_picklable():
    ref = tenure.put(5)
    assert {ref: 1}[tenure.get(echo.remote([ref]))[0]] == 1
    assert ref != tenure.put(5)
    assert copy.deepcopy(ref) is ref
    assert ref.binary().hex() == ref.hex()
    pickled = pickle.dumps(ref)
    del ref
    assert tenure.get(tenure.remote(lambda: tenure.get(pickle.loads(pickled))).remote()) == 5


def test_unpicklable_value_is_a_type_error_until_it_has_a_serializer():
    class Guarded:
        def __init__(self, number):
            self.number = number
            self.lock = threading.Lock()

    with pytest.raises(TypeError, match=r"Could not serialize .*Guarded.*_thread\.lock"):
        echo.remote(Guarded(1))
    register_serializer(Guarded, serializer=lambda value: value.number, deserializer=Guarded)
    assert tenure.get(tenure.put([Guarded(4)]))[0].number == 4
    deregister_serializer(Guarded)
    with pytest.raises(TypeError):
        tenure.put(Guarded(1))


@pytest.mark.parametrize(
    ("call", "error_class", "message"),
    [
        (lambda ref: tenure.put(ref), TypeError, "ObjectRef for put"),
        (lambda ref: tenure.get((ref,)), ValueError, "tuple"),
        (lambda ref: tenure.get([ref, 3]), TypeError, "element 3"),
        (lambda ref: tenure.get(ref, 1), TypeError, "1 positional"),
        (lambda ref: tenure.get(ref, timeout=-1), ValueError, "-1"),
        (lambda ref: tenure.get(ref, limit=1), TypeError, "limit"),
        (lambda ref: tenure.wait(ref), TypeError, "list"),
        (lambda ref: tenure.wait([ref, 3]), TypeError, "int"),
        (lambda ref: tenure.wait([ref, ref]), ValueError, "duplicate"),
        (lambda ref: tenure.wait([ref], num_returns=2), ValueError, "expected 1 to 1"),
    ],
)
def test_invalid_argument_is_named(call, error_class, message):
    with pytest.raises(error_class, match=message):
        call(tenure.put(1))


def test_wait_keeps_the_order_and_a_timeout_keeps_the_ref():
    barrier = Barrier.remote()
    blocked = barrier.wait.remote()
    first, second = tenure.put(1), tenure.put(2)
    assert tenure.wait([second, blocked, first], num_returns=2) == ([second, first], [blocked])
    assert tenure.wait([blocked], timeout=0) == ([], [blocked])
    assert tenure.wait([]) == ([], [])
    with pytest.raises(GetTimeoutError):
        tenure.get(blocked, timeout=0.01)
    barrier.release.remote()
    assert tenure.get(blocked) is None


def test_waiting_thread_releases_the_gil():
    barrier = Barrier.remote()
    threads = [threading.Thread(target=tenure.get, args=[barrier.wait.remote()]) for _ in range(4)]
    for thread in threads:
        thread.start()
    assert tenure.get(echo.remote(1)) == 1
    barrier.release.remote()
    for thread in threads:
        thread.join()


def test_ref_is_awaitable_and_has_a_future():
    async def gather_results():
        failing = tenure.remote(lambda: 1 / 0).remote()
        return await asyncio.gather(echo.remote(1), tenure.put(2), failing, return_exceptions=True)

    one, two, error = asyncio.run(gather_results())
    assert (one, two) == (1, 2)
    assert isinstance(error, ZeroDivisionError)
    assert echo.remote(3).future().result() == 3
