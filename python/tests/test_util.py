"""ActorPool, Queue, the multiprocessing Pool and the joblib backend."""

import asyncio
import itertools
import multiprocessing
import os
import queue

import joblib
import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

import tenure
from tenure.util import ActorPool, as_completed, map_unordered
from tenure.util.joblib import register_ray
from tenure.util.multiprocessing import Pool, PoolTaskError
from tenure.util.queue import Queue

pytestmark = pytest.mark.usefixtures("cluster")


@tenure.remote
class Doubler:
    def double(self, value):
        return 2 * value

    def take_item(self, items):
        return items.get()


def submit_double(actor, value):
    return actor.double.remote(value)


def test_actor_pool_returns_results_in_order():
    pool = ActorPool([Doubler.remote(), Doubler.remote()])
    assert list(pool.map(submit_double, range(9))) == list(range(0, 18, 2))
    assert sorted(pool.map_unordered(submit_double, range(9))) == list(range(0, 18, 2))
    with pytest.raises(StopIteration):
        pool.get_next()


def test_actor_pool_reuses_the_actor_of_a_discarded_call():
    items = Queue()
    pool = ActorPool([Doubler.remote()])
    pool.submit(lambda actor, value: actor.take_item.remote(value), items)
    with pytest.raises(TimeoutError):
        pool.get_next(timeout=0, ignore_if_timedout=True)
    assert not pool.has_free()
    results = pool.map(submit_double, [1, 2])
    items.put("discarded")
    assert list(results) == [2, 4]
    assert pool.pop_idle() is not None


def test_queue_enforces_its_bounds():
    items = Queue(maxsize=2)
    with pytest.raises(queue.Empty):
        items.get(timeout=0.01)
    with pytest.raises(queue.Full):
        items.put_nowait_batch([1, 2, 3])
    items.put_nowait_batch([1, 2])
    with pytest.raises(queue.Full):
        items.put_nowait(3)
    assert asyncio.run(items.get_async()) == 1
    assert items.get_nowait_batch(1) == [2]
    items.shutdown()


def test_iteration_helpers_yield_every_result():
    negate = tenure.remote(lambda value: -value)
    assert sorted(as_completed([negate.remote(i) for i in range(25)])) == list(range(-24, 1))
    unbounded = map_unordered(negate, itertools.count(), backpressure_size=3, chunk_size=2)
    assert len(set(itertools.islice(unbounded, 25))) == 25


def test_pool_matches_a_serial_run():
    with Pool(3) as pool:
        assert pool.map(str, range(100)) == list(map(str, range(100)))
        assert pool.map(str, []) == []
        assert pool.starmap(pow, [(2, 3), (3, 2)]) == [8, 9]
        assert pool.apply(int, ("ff",), {"base": 16}) == 255
        assert list(itertools.islice(pool.imap(abs, itertools.count()), 50)) == list(range(50))
        assert sorted(pool.imap_unordered(abs, range(50), chunksize=7)) == list(range(50))


def test_pool_reports_errors_and_timeouts():
    errors = []
    with Pool(1) as pool:
        with pytest.raises(ZeroDivisionError) as raised:
            pool.map_async(lambda value: 1 / value, [1, 0], error_callback=errors.append).get()
        assert errors == [raised.value]
        assert "1 / value" in str(raised.value.__cause__)
        assert isinstance(next(pool.imap(int, ["x"])), PoolTaskError)
        blocked = pool.apply_async(Queue().get)
        with pytest.raises(multiprocessing.TimeoutError):
            blocked.get(timeout=0.01)
    with pytest.raises(tenure.exceptions.RayActorError):
        blocked.get()


def test_pool_finishes_its_calls_after_close():
    pool = Pool(1, maxtasksperchild=1)
    process_ids = pool.imap(lambda _: os.getpid(), range(6))
    pool.close()
    pool.join()
    assert len(set(process_ids)) == 6
    with pytest.raises(ValueError, match="not running"):
        pool.map(str, [1])


def test_scikit_learn_matches_a_serial_run():
    features, labels = make_classification(n_samples=1000, random_state=0)
    model = DecisionTreeClassifier(random_state=0)
    expected = cross_val_score(model, features, labels)
    register_ray()
    with joblib.parallel_backend("ray", n_jobs=2):
        np.testing.assert_array_equal(cross_val_score(model, features, labels), expected)
        assert os.getpid() not in joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(4))
        with pytest.raises(ValueError, match="invalid literal"):
            joblib.Parallel()(joblib.delayed(int)(text) for text in "1x")
