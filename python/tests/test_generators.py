"""Generator tasks and methods."""

import asyncio
import itertools

import pytest
from helpers import wait_until

import tenure

pytestmark = pytest.mark.usefixtures("cluster")


@tenure.remote
def count_to(limit, fails=False):
    yield from range(limit)
    if fails:
        raise KeyError("after the items")


@tenure.remote
class Producer:
    async def count_async(self, limit):
        for number in range(limit):
            await asyncio.sleep(0)
            yield number

    def count_sync(self, limit):
        yield from range(limit)


def test_items_arrive_in_order_and_the_error_is_last():
    stream = count_to.remote(300, fails=True)
    *items, last = stream
    assert tenure.get(items) == list(range(300))
    for ref in [last, stream.completed()]:
        with pytest.raises(KeyError, match="after the items"):
            tenure.get(ref)
    assert stream.is_finished()


@pytest.mark.parametrize("method_name", ["count_async", "count_sync"])
def test_async_actor_streams_with_back_pressure(method_name):
    method = getattr(Producer.remote(), method_name)

    async def read_items():
        stream = method.options(_generator_backpressure_num_objects=2).remote(20)
        return [await ref async for ref in stream]

    assert asyncio.run(read_items()) == list(range(20))


def test_wait_accepts_generators():
    stream = count_to.remote(1)
    ref = tenure.put(0)
    assert tenure.wait([stream, ref], num_returns=2) == ([stream, ref], [])
    assert stream.next_ready()
    assert tenure.wait([stream]) == ([stream], [])
    assert tenure.get(list(stream)) == [0]


def test_dropped_generator_runs_to_its_end(tmp_path):
    @tenure.remote(_generator_backpressure_num_objects=1)
    def count_and_record():
        yield from range(20)
        (tmp_path / "finished").touch()

    count_and_record.remote()
    wait_until((tmp_path / "finished").exists)


def test_cancel_closes_the_producer(tmp_path):
    @tenure.remote(_generator_backpressure_num_objects=1)
    def count_forever():
        try:
            yield from itertools.count()
        finally:
            (tmp_path / "closed").touch()

    stream = count_forever.remote()
    assert tenure.get(next(stream)) == 0
    tenure.cancel(stream)
    wait_until((tmp_path / "closed").exists)


def test_yields_fill_a_fixed_number_of_refs():
    assert tenure.get(count_to.options(num_returns=2).remote(2)) == [0, 1]
    first, second = count_to.options(num_returns=2).remote(1, fails=True)
    assert tenure.get(first) == 0
    with pytest.raises(KeyError):
        tenure.get(second)
    with pytest.raises(ValueError, match="num_returns=2, but .* more values"):
        tenure.get(count_to.options(num_returns=2).remote(3))


def test_dynamic_returns_give_one_ref_for_all():
    refs = tenure.get(count_to.options(num_returns="dynamic").remote(3))
    assert tenure.get(list(refs)) == [0, 1, 2]
