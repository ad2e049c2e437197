"""Population-based training, as in population_training.cc.

Trials train side by side with different learning rates. After each round all save a checkpoint, and
the worst restarts from the best's, with a changed rate. With --leak it makes a common mistake, for
`tenure memory` to find.
"""

import argparse
import time
from typing import Any

import numpy as np
import numpy.typing as npt

import tenure

Checkpoint = tuple[float, npt.NDArray[np.float32]]  # the learning rate and the weights


class Trial:
    """Fits its weights to a fixed pattern by gradient descent."""

    def __init__(self, weight_count: int, learning_rate: float) -> None:
        self.target = (np.arange(weight_count) % 7).astype(np.float32)
        self.weights = np.zeros(weight_count, np.float32)
        self.learning_rate = learning_rate

    def train(self) -> float:
        self.weights -= self.learning_rate * (self.weights - self.target)
        return self.compute_loss()

    def save(self) -> Checkpoint:
        return self.learning_rate, self.weights

    def restore(self, checkpoint: Checkpoint, rate_factor: float) -> float:
        learning_rate, weights = checkpoint
        self.weights = weights.copy()  # the checkpoint's array is read-only, in the store
        self.learning_rate = learning_rate * rate_factor
        return self.compute_loss()

    def compute_loss(self) -> float:
        return float(np.mean(np.square(self.weights - self.target)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4, help="the size of the population")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--weights", type=int, default=10_500_000, help="in each checkpoint")
    parser.add_argument("--leak", action="store_true", help="keep the old checkpoints, by mistake")
    parser.add_argument("--hold", type=float, default=0, help="seconds to stay at the end")
    arguments = parser.parse_args()
    if arguments.trials < 2 or arguments.rounds < 2 or arguments.weights < 7:
        parser.error("expected at least 2 trials, 2 rounds and 7 weights")

    tenure.init()
    trials = [
        tenure.remote(Trial).remote(arguments.weights, 0.1 * (index + 1) / arguments.trials)
        for index in range(arguments.trials)
    ]
    checkpoints: list[Any] = []
    best_losses = []
    for round_number in range(1, arguments.rounds + 1):
        if not arguments.leak:
            checkpoints.clear()  # forgetting this is the mistake
        reports = [trial.train.remote() for trial in trials]
        checkpoints += [trial.save.remote() for trial in trials]

        losses = tenure.get(reports)
        best, worst = int(np.argmin(losses)), int(np.argmax(losses))
        factor = 0.8 if round_number % 3 == 0 else 1.25
        restored = trials[worst].restore.remote(checkpoints[best - len(trials)], factor)
        if tenure.get(restored) != losses[best]:
            raise SystemExit("A restored trial does not match its checkpoint.")
        best_losses.append(losses[best])
        print(f"Round {round_number}: loss {losses[best]:.4f}, {len(checkpoints)} checkpoints held")
    if best_losses[-1] >= best_losses[0]:
        raise SystemExit("The loss did not fall.")

    tenure.wait(checkpoints, num_returns=len(checkpoints), fetch_local=False)
    print("Done.", flush=True)
    time.sleep(arguments.hold)


if __name__ == "__main__":
    main()
