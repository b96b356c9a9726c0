"""Reads the samples of every GGUF type, and checks the weights that a kernel makes of them.

tests/data/checkpoints/write_gguf_types.py says where the samples come from.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np

from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.check.bounds import NUMPY_TYPES, rounded

# For each type, its smallest dtype and then some wider ones. They are in `stored_formats.DTYPES`.
DTYPES_OF_TYPES = {
    "Q3_K": ("int3", "int6", "int6_float"),
    "IQ4_XS": ("iq4", "int8_16", "int8_zeros"),
    "IQ4_NL": ("iq4", "int8_float"),
    "MXFP4": ("mxfp4",),
    "Q4_0": ("int4_32", "int4_float", "int5", "int8_16"),
    "Q4_K": ("int4_float", "int5_float", "int8_float"),
    "Q4_1": ("int4_float", "int6_float"),
    "Q5_0": ("int5", "int6", "int8_zeros"),
    "Q5_K": ("int5_float", "int6_float", "int8_float"),
    "Q5_1": ("int5_float", "int8_float"),
    "Q6_K": ("int6", "int6_float", "int8_16"),
    "Q8_0": ("int8_32", "int8_16"),
}
SMALLEST = [(name, dtypes[0]) for name, dtypes in DTYPES_OF_TYPES.items()]
EVERY_CASE = [(name, dtype) for name, dtypes in DTYPES_OF_TYPES.items() for dtype in dtypes]
TYPES_WITH_OFFSETS = ("Q4_1", "Q5_1", "Q4_K", "Q5_K")


@dataclass(frozen=True)
class Sample:
    """Its weights are `levels * steps + middles`. Those three have a value for each weight."""

    name: str
    codes: np.ndarray
    levels: np.ndarray
    steps: np.ndarray
    middles: np.ndarray

    @property
    def weights(self):
        """What the gguf library reads."""
        return (self.levels * self.steps + self.middles).astype(np.float32).astype(np.float64)

    @property
    def checkpoint(self):
        return Checkpoint(f"gguf_{self.name}", *self.levels.shape, self.codes)

    def select(self, rows, cols=slice(None)):
        """Returns some of its weights. `codes` has the whole rows that they are in."""
        return replace(
            self,
            codes=self.codes[rows],
            levels=self.levels[rows, cols],
            steps=self.steps[rows, cols],
            middles=self.middles[rows, cols],
        )

    def with_k(self, k):
        """Returns the same blocks as a matrix with k columns."""
        rows = self.levels.size // k
        arrays = (self.codes, self.levels, self.steps, self.middles)
        return Sample(self.name, *(array.reshape(rows, -1) for array in arrays))


@cache
def sample(source, name):
    """`source` is "real" or "random"."""
    arrays = np.load(Path(__file__).parents[1] / "data" / "checkpoints" / "gguf_types.npz")
    prefix = f"{source}_{name}"
    return Sample(
        name=name,
        codes=arrays[f"{prefix}/codes"],
        levels=arrays[f"{prefix}/levels"].astype(np.float64),
        steps=arrays[f"{prefix}/steps"].astype(np.float64).repeat(16, 1),
        middles=arrays[f"{prefix}/middles"].repeat(16, 1),
    )


def ulp(values, a):
    """The distance between the two neighbouring numbers of A's type that enclose each value."""
    facts = ml_dtypes.finfo(NUMPY_TYPES[a])
    magnitudes = np.maximum(np.abs(values), float(facts.smallest_normal))
    return 2.0 ** np.floor(np.log2(magnitudes)) * float(facts.eps)


def error_bound(sample, got, a):
    """The bound on each weight's error that docs/quantized-weights.md states."""
    of_scale = np.abs(sample.levels) * ulp(sample.steps, a)
    if sample.name in TYPES_WITH_OFFSETS:
        return of_scale + ulp(sample.middles, a) + ulp(got, a) / 2
    return of_scale / 2 + ulp(got, a) / 2


def _neighbours(values, a):
    values = values.astype(np.float32).astype(np.float64)  # as the packer has them
    distance = ulp(values, a)
    return np.floor(values / distance) * distance, np.ceil(values / distance) * distance


def _sum_over_groups(values, group_size):
    return np.add.reduceat(values, np.arange(0, values.shape[-1], group_size), axis=-1)


def _costs(errors, group_size):
    return _sum_over_groups(errors, group_size) ** 2 + _sum_over_groups(errors**2, group_size)


def _candidates(sample, a):
    """The weights under each pair of a scale's neighbour and a middle's neighbour."""
    pairs = product(_neighbours(sample.steps, a), _neighbours(sample.middles, a))
    return np.array([rounded(sample.levels * step + middle, a) for step, middle in pairs])


def expected(sample, a, group_size):
    """The weights under the rounding that the manual describes, worked out in float64."""
    if sample.name == "MXFP4":
        return rounded(sample.weights, a)
    if sample.name not in TYPES_WITH_OFFSETS:
        return rounded(sample.levels * rounded(sample.steps, a), a)
    candidates = _candidates(sample, a)
    best = _costs(candidates - sample.weights, group_size).argmin(axis=0)
    best_by_weight = best.repeat(group_size, 1)[:, : sample.levels.shape[1]]
    return np.take_along_axis(candidates, best_by_weight[None], axis=0)[0]


def assert_weights(got, sample, a, group_size):
    assert (np.abs(got - sample.weights) <= error_bound(sample, got, a)).all()
    wanted = expected(sample, a, group_size)
    if sample.name not in TYPES_WITH_OFFSETS:
        np.testing.assert_array_equal(got, wanted)
        return
    # Each group has to be one of the four candidates. The packer compares them in fp32, so it may
    # take another than `expected` does where two are close.
    differences = _sum_over_groups(np.abs(_candidates(sample, a) - got), group_size)
    assert (differences.min(axis=0) == 0).all()
    costs = _costs(got - sample.weights, group_size)
    least_costs = _costs(wanted - sample.weights, group_size)
    assert np.mean(costs <= 1.02 * least_costs) > 0.97


def activations(m, k, a):
    """They are from 0 to 1, so they add up the weights' errors that share a sign."""
    return rounded(np.random.default_rng(0).random((m, k)), a)


def errors(product, x, sample, a):
    """Returns a product's mean squared error, and that of rounding each exact weight once."""
    exact = x @ sample.weights.T
    rounded_once = x @ rounded(sample.weights, a).T
    return np.mean((product - exact) ** 2), np.mean((rounded_once - exact) ** 2)
