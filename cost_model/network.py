"""The network of hopper_correction.c in NumPy, with the gradients that a fit needs."""

from typing import NamedTuple

import numpy as np

from cost_model.timings import Floats

FEATURES = 58  # hopper_correction.c does not compile unless it has this many.
NEURONS = 48
MOST_CORRECTION = 0.35  # AOT_MOST_CORRECTION in cost_parts.c


class Network(NamedTuple):
    """The first two layers have a row of weights for each input, and a last row of biases."""

    first: Floats
    second: Floats
    last: Floats


def neutral_network() -> Network:
    """Returns a network whose correction is a factor of 1 everywhere."""
    return Network(
        first=np.zeros((FEATURES + 1, NEURONS)),
        second=np.zeros((NEURONS + 1, NEURONS)),
        last=np.zeros(NEURONS),
    )


class Evaluation:
    """A network's result for each row of features, and the values of its neurons."""

    def __init__(self, network: Network, features: Floats) -> None:
        self._network = network
        self._features = features
        self._first = _layer(features, network.first)
        self._second = _layer(self._first, network.second)
        output = self._second @ network.last
        self._damping = 1 / (1 + np.abs(output))
        self.factors: Floats = 1 + MOST_CORRECTION * output * self._damping

    def gradients(self, by_log_factor: Floats) -> Network:
        """Turns a loss's derivatives by each row's log factor into those by each weight."""
        by_output = by_log_factor / self.factors * MOST_CORRECTION * self._damping**2
        by_output = by_output.astype(self._features.dtype)
        by_second = np.outer(by_output, self._network.last)
        by_second *= self._second > 0
        by_first = by_second @ self._network.second[:-1].T
        by_first *= self._first > 0
        return Network(
            first=_layer_gradient(self._features, by_first),
            second=_layer_gradient(self._first, by_second),
            last=by_output @ self._second,
        )


def _layer(inputs: Floats, weights: Floats) -> Floats:
    outputs: Floats = inputs @ weights[:-1]
    outputs += weights[-1]
    return np.maximum(outputs, 0, out=outputs)


def _layer_gradient(inputs: Floats, by_outputs: Floats) -> Floats:
    by_biases = np.ones(len(inputs), inputs.dtype) @ by_outputs
    return np.vstack([inputs.T @ by_outputs, by_biases])
