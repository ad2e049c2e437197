"""Synchronous SGD with a parameter server, as in sync_sgd.cc.

In each iteration the weights go to every worker, and a gradient of the same size comes back from
each. The driver passes only refs and frees nothing explicitly, yet memory stays flat.
"""

import argparse

import numpy as np
import numpy.typing as npt

import tenure

# The model is a linear regression. An example has this many features set, out of millions.
FEATURE_COUNT = 16
LEARNING_RATE = 0.1

Weights = npt.NDArray[np.float32]
Gradient = tuple[Weights, float]  # the slopes and the loss


class Worker:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def compute_gradient(self, weights: Weights) -> Gradient:
        features = self.random.integers(weights.size, size=(weights.size // 256, FEATURE_COUNT))
        errors = (weights[features] - (features % 5 - 2)).sum(axis=1)
        slopes = np.bincount(features.ravel(), errors.repeat(FEATURE_COUNT), weights.size)
        return slopes.astype(np.float32), float(np.mean(np.square(errors)))


class ParameterServer:
    def __init__(self, weight_count: int) -> None:
        self.weights = np.zeros(weight_count, np.float32)

    def get_weights(self) -> Weights:
        return self.weights

    def apply_gradients(self, *gradients: Gradient) -> float:
        """Returns the mean loss."""
        for slopes, _ in gradients:
            self.weights -= LEARNING_RATE / len(gradients) * slopes
        return sum(loss for _, loss in gradients) / len(gradients)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=3, help="beside the server")
    parser.add_argument("--iterations", type=int, default=2000)
    parser.add_argument("--weights", type=int, default=3_225_000, help="in the model")
    arguments = parser.parse_args()
    if arguments.workers < 1 or arguments.iterations < 100 or arguments.weights < 50_000:
        parser.error("expected at least 1 worker, 100 iterations and 50000 weights")

    tenure.init()
    before = tenure.cluster_memory()
    server = tenure.remote(ParameterServer).remote(arguments.weights)
    workers = [tenure.remote(Worker).remote(seed) for seed in range(arguments.workers)]
    losses = []
    peak_bytes = 0
    for iteration in range(1, arguments.iterations + 1):
        weights = server.get_weights.remote()
        gradients = [worker.compute_gradient.remote(weights) for worker in workers]
        losses.append(tenure.get(server.apply_gradients.remote(*gradients)))

        store_bytes = tenure.cluster_memory().store_bytes
        peak_bytes = max(peak_bytes, store_bytes)
        if iteration % (arguments.iterations // 10) == 0:
            print(f"Iteration {iteration}: loss {losses[-1]:.3g}, {store_bytes // 10**6} MB stored")

    # One iteration has the weights on each node, and each gradient on two.
    iteration_bytes = (len(tenure.nodes()) + 2 * arguments.workers) * 4 * arguments.weights
    if losses[-1] >= losses[0] / 2:
        raise SystemExit("The loss did not fall.")
    if peak_bytes > before.store_bytes + 2 * iteration_bytes:
        raise SystemExit(f"The stores grew to {peak_bytes} bytes.")
    if tenure.cluster_memory().total_spilled_bytes != before.total_spilled_bytes:
        raise SystemExit("Something was spilled.")
    print(f"The stores peaked at {peak_bytes // 10**6} MB, and nothing was spilled.")


if __name__ == "__main__":
    main()
