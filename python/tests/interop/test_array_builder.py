"""Arrays that are written in the store."""

import numpy as np
import pytest
from helpers import wait_until

import tenure

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.mark.parametrize("shape", [0, 3, (2, 3), (1000, 500)])
def test_a_sealed_array_has_what_was_written(shape):
    builder = tenure.ArrayBuilder(shape, np.int32)
    array = builder.array
    assert not array.any()
    array += 7
    result = tenure.get(tenure.put(builder.seal()))
    np.testing.assert_array_equal(result, np.full(shape, 7, np.int32), strict=True)
    with pytest.raises(ValueError, match="read-only"):
        array += 1
    with pytest.raises(ValueError, match="is sealed"):
        builder.seal()


def test_put_shares_a_sealed_array_and_copies_an_unsealed_one():
    builder = tenure.ArrayBuilder(100_000, zeroed=False)
    builder.array[:] = 1
    snapshot = tenure.put(builder.array)
    builder.array[:] = 2
    writable = builder.array  # keeps the builder's memory allocated
    store_bytes = tenure.cluster_memory().store_bytes
    result = tenure.get(tenure.put(builder.seal()))
    assert tenure.cluster_memory().store_bytes <= store_bytes
    assert (writable == 2).all()
    assert (result == 2).all()
    assert (tenure.get(snapshot) == 1).all()


def test_a_task_returns_a_sealed_array():
    @tenure.remote
    def build_array():
        builder = tenure.ArrayBuilder(100_000)
        builder.array[-1] = 5
        return builder.seal()

    assert tenure.get(build_array.remote()).sum() == 5


def test_a_view_prevents_sealing():
    builder = tenure.ArrayBuilder(10)
    view = builder.array[2:]
    with pytest.raises(BufferError, match="1 view"):
        builder.seal()
    del view
    assert not builder.seal().flags.writeable


def test_dropping_a_builder_frees_its_memory():
    size = 64 << 20
    builder = tenure.ArrayBuilder(size, np.uint8)
    wait_until(lambda: tenure.cluster_memory().store_bytes >= size)
    del builder
    wait_until(lambda: tenure.cluster_memory().store_bytes < size)


def test_invalid_uses_are_rejected():
    with pytest.raises(ValueError, match="Invalid shape"):
        tenure.ArrayBuilder((-1, -1))
    with pytest.raises(TypeError, match="cannot hold objects"):
        tenure.ArrayBuilder(1, object)
    with pytest.raises(tenure.exceptions.ObjectStoreFullError):
        tenure.ArrayBuilder(1 << 40)
    with pytest.raises(TypeError, match=r"seal\(\)"):
        tenure.put(tenure.ArrayBuilder(1))
