"""Updates the network's weights from their gradients: Muon for the matrices, Adam for the vector.

Muon makes a matrix's step orthogonal, so that it advances in every direction at a similar pace.
"""

import numpy as np

from cost_model.network import Network
from cost_model.timings import Floats

PEAK_LEARNING_RATE = 0.06
WARM_UP = 0.05  # The learning rate rises over this fraction of the steps, and then falls to 0.
WEIGHT_DECAY = 0.05
MOMENTUM = 0.9
ADAM_SCALE = 0.15  # This gives Adam's steps about the size of Muon's.
ADAM_MEMORY = 0.99


class Optimizer:
    """Changes a network in place, in a known number of steps."""

    def __init__(self, network: Network, steps: int) -> None:
        self._network = network
        self._steps = steps
        self._steps_taken = 0
        self._momenta = Network(*map(np.zeros_like, network))
        self._mean_square = np.zeros_like(network.last)

    def step(self, gradients: Network) -> None:
        self._steps_taken += 1
        for momentum, gradient in zip(self._momenta, gradients, strict=True):
            momentum += (1 - MOMENTUM) * (gradient - momentum)
        directions = Network(
            first=_muon_direction(self._momenta.first, gradients.first),
            second=_muon_direction(self._momenta.second, gradients.second),
            last=self._adam_direction(self._momenta.last, gradients.last),
        )
        learning_rate = self._learning_rate()
        for weights, direction in zip(self._network, directions, strict=True):
            weights -= learning_rate * (direction + WEIGHT_DECAY * weights)

    def _learning_rate(self) -> float:
        progress = self._steps_taken / self._steps
        return PEAK_LEARNING_RATE * min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))

    def _adam_direction(self, momentum: Floats, gradient: Floats) -> Floats:
        self._mean_square += (1 - ADAM_MEMORY) * (gradient**2 - self._mean_square)
        unbiased = self._mean_square / (1 - ADAM_MEMORY**self._steps_taken)
        return np.asarray(ADAM_SCALE * momentum / (np.sqrt(unbiased) + 1e-8))


def _muon_direction(momentum: Floats, gradient: Floats) -> Floats:
    """Brings the step's singular values close to 1, by Muon's five Newton-Schulz iterations."""
    direction: Floats = MOMENTUM * momentum + (1 - MOMENTUM) * gradient
    direction /= np.linalg.norm(direction) + 1e-12
    for _ in range(5):
        square = direction.T @ direction
        direction = 3.4445 * direction + direction @ (2.0315 * square @ square - 4.775 * square)
    return direction
