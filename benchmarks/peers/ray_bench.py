"""Ray's side of the workloads in benchmarks/README.md. Prints `name value unit` lines.

usage: tools/loopback-only RAY_ENV/bin/python peers/ray_bench.py [WORKLOAD...]
"""

# ray.remote gives a class methods that mypy cannot see.
# mypy: disable-error-code="attr-defined"

import contextlib
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sized

import numpy as np
import psutil
import ray
from ray.cluster_utils import Cluster

MIB = 1 << 20
QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
WORKLOADS: dict[str, tuple[str, str, Callable[[], float]]] = {}


def workload(unit: str, setup: str = "one_node") -> Callable:
    def register(run: Callable[[], float]) -> Callable[[], float]:
        WORKLOADS[run.__name__] = (unit, setup, run)
        return run

    return register


def measure_rate(step: Callable[[], object], per_step: float = 1) -> float:
    """Median of three one-second windows, after one that warms up."""
    rates = []
    for _ in range(4):
        start, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 1:
            step()
            steps += 1
        rates.append(steps * per_step / elapsed)
    return statistics.median(rates[1:])


def make_payload(size: int) -> np.ndarray:
    """Random bytes: zeros would be read from the shared zero page, and measure too fast."""
    return np.frombuffer(np.random.default_rng(size).bytes(size), np.uint8)


@ray.remote
def echo(value: object) -> object:
    return value


@ray.remote
def length(array: Sized) -> int:
    return len(array)


@ray.remote(num_cpus=0)
class Peer:
    def echo(self, value: object) -> object:
        return value

    def length(self, value: Sized) -> int:
        return len(value)

    def checksum(self, array: np.ndarray) -> int:
        return int(array[::4096].sum())


@contextlib.contextmanager
def cluster(setup: str) -> Iterator[None]:
    if setup == "none":
        yield
        return
    store = (512 if setup == "small_store" else 4096) * MIB
    nodes = Cluster()
    nodes.add_node(num_cpus=2, object_store_memory=store, include_dashboard=False)
    ray.init(address=nodes.address, **QUIET)
    if setup == "two_nodes":
        nodes.add_node(num_cpus=2, object_store_memory=store, resources={"far": 9})
    ray.get([echo.remote(0) for _ in range(200)])
    try:
        yield
    finally:
        ray.shutdown()
        nodes.shutdown()


@workload("ops/s")
def put_small() -> float:
    return measure_rate(lambda: ray.put(1))


@workload("ops/s")
def get_small() -> float:
    ref = ray.put(1)
    return measure_rate(lambda: ray.get(ref))


@workload("GB/s")
def put_1mib() -> float:
    data = make_payload(MIB)
    return measure_rate(lambda: ray.put(data), len(data) / 1e9)


@workload("GB/s")
def put_256mib() -> float:
    data = make_payload(256 * MIB)
    return measure_rate(lambda: ray.put(data), len(data) / 1e9)


@workload("ops/s")
def get_1mib() -> float:
    refs = [ray.put(make_payload(MIB)) for _ in range(100)]
    return measure_rate(lambda: [ray.get(ref)[0] for ref in refs], len(refs))


@workload("GB/s")
def handoff_1mib() -> float:
    peer, data = Peer.remote(), make_payload(MIB)
    return measure_rate(lambda: ray.get(peer.checksum.remote(ray.put(data))), len(data) / 1e9)


@workload("ops/s")
def task_sync() -> float:
    return measure_rate(lambda: ray.get(echo.remote(1)))


@workload("ops/s")
def task_async() -> float:
    return measure_rate(lambda: ray.get([echo.remote(i) for i in range(1000)]), 1000)


@workload("ops/s")
def task_chain() -> float:
    def chain() -> None:
        ref = echo.remote(1)
        for _ in range(199):
            ref = echo.remote(ref)
        ray.get(ref)

    return measure_rate(chain, 200)


@workload("ops/s")
def task_1mib_arg() -> float:
    ref = ray.put(make_payload(MIB))
    return measure_rate(lambda: ray.get([length.remote(ref) for _ in range(1000)]), 1000)


@workload("ops/s")
def actor_sync() -> float:
    peer = Peer.remote()
    return measure_rate(lambda: ray.get(peer.echo.remote(1)))


@workload("ops/s")
def actor_async() -> float:
    peer = Peer.remote()
    return measure_rate(lambda: ray.get([peer.echo.remote(i) for i in range(1000)]), 1000)


@workload("refs/s")
def borrow_10k() -> float:
    peer = Peer.remote()
    refs = [ray.put(i) for i in range(10_000)]
    return measure_rate(lambda: ray.get(peer.length.remote(refs)), len(refs))


@workload("ops/s")
def wait_1k() -> float:
    def drain() -> None:
        pending = [echo.remote(i) for i in range(1000)]
        while pending:
            _, pending = ray.wait(pending)

    return measure_rate(drain, 1000)


@workload("bytes")
def bytes_per_ref() -> float:
    peer = Peer.remote()
    ray.get([peer.echo.remote(0) for _ in range(1000)])
    before = psutil.Process().memory_info().rss
    refs = []
    for _ in range(100):
        batch = [peer.echo.remote(i) for i in range(1000)]
        ray.get(batch)
        refs += batch
    return (psutil.Process().memory_info().rss - before) / len(refs)


@workload("ops/s", "two_nodes")
def far_actor_sync() -> float:
    peer = Peer.options(resources={"far": 1}).remote()
    return measure_rate(lambda: ray.get(peer.echo.remote(1)))


@workload("GB/s", "two_nodes")
def far_transfer() -> float:
    peer, data = Peer.options(resources={"far": 1}).remote(), make_payload(256 * MIB)
    rates = []
    for _ in range(8):
        ref = ray.put(data)
        start = time.perf_counter()
        ray.get(peer.checksum.remote(ref))
        rates.append(len(data) / 1e9 / (time.perf_counter() - start))
        del ref
        time.sleep(1.2)
    return statistics.median(rates[3:])


@workload("GB/s", "small_store")
def spill_round_trip() -> float:
    data = make_payload(16 * MIB)
    expected = int(data[::4096].sum())
    start = time.perf_counter()
    refs = [ray.put(data) for _ in range(256)]
    for ref in refs:
        assert int(ray.get(ref)[::4096].sum()) == expected
    return len(refs) * len(data) / 1e9 / (time.perf_counter() - start)


@workload("s", "none")
def start_to_exit() -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        script.write(
            "import ray\nray.init(include_dashboard=False)\n"
            "assert ray.get(ray.remote(lambda: 1).remote()) == 1\n"
        )
        script.flush()
        times = []
        for _ in range(3):
            start = time.perf_counter()
            subprocess.run([sys.executable, script.name], check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    if set(psutil.net_if_addrs()) != {"lo"}:
        sys.exit("run this through tools/loopback-only; that file says why")
    names = sys.argv[1:] or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        sys.exit(f"unknown workloads {sorted(unknown)}; known: {list(WORKLOADS)}")
    os.environ["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] = "0"
    for setup in dict.fromkeys(WORKLOADS[name][1] for name in names):
        with cluster(setup):
            for name in names:
                unit, required_setup, run = WORKLOADS[name]
                if required_setup == setup:
                    print(f"{name} {run():.6g} {unit}", flush=True)


if __name__ == "__main__":
    main()
