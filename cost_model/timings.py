"""Reads the samples that sweep.py measured, and lays their timings out in arrays."""

import json
import lzma
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aotgemm.ir.operand import Shape

SAMPLES = Path(__file__).with_name("samples")
MEASURED_ARCH = 90
HELD_OUT_EVERY = 8

Floats = NDArray[np.floating[Any]]


class Sample(NamedTuple):
    """One line of a file of samples: several algos' times on one shape."""

    op: str  # the name of an op of sweep.yaml
    shape: Shape
    static_weights: bool
    microseconds: dict[str, float]  # by the algo's name
    may_relay: bool = False  # whether the calls had a workspace in which to relay tiles


class Timings:
    """Samples as arrays that have a *row* for each algo of each sample.

    A sample's rows are adjacent, and in the order of its `microseconds`.
    """

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self.row_counts = np.array([len(sample.microseconds) for sample in samples])
        self.first_rows = np.cumsum(self.row_counts) - self.row_counts
        self.log_times = np.log([us for sample in samples for us in sample.microseconds.values()])
        self.log_regrets = self.log_times - self.to_rows(self.least(self.log_times))
        # An error matters most among a sample's fastest algos, since the choice is between those.
        self.importance = 1 / (1 + 6 * self.log_regrets)

    def least(self, by_row: Floats) -> Floats:
        """Returns the least value of each sample."""
        return np.minimum.reduceat(by_row, self.first_rows)

    def total(self, by_row: Floats) -> Floats:
        """Returns the sum of each sample's values."""
        return np.add.reduceat(by_row, self.first_rows)

    def mean(self, by_row: Floats, weights: Floats) -> Floats:
        """Returns the weighted mean of each sample's values."""
        return self.total(by_row * weights) / self.total(weights)

    def to_rows(self, by_sample: Floats) -> Floats:
        """Repeats each sample's value for all of its rows."""
        return np.repeat(by_sample, self.row_counts, axis=0)


class Split(NamedTuple):
    fitted: Timings
    held_out: Timings  # The fit never sees these, so they can judge it.


def read_samples(path: Path) -> list[Sample]:
    samples = []
    with lzma.open(path, "rt") if path.suffix == ".xz" else path.open() as lines:
        for line in lines:
            op, shape, *rest = json.loads(line)
            samples.append(Sample(op, Shape(*shape), *rest))
    return samples


def read_split(folder: Path = SAMPLES) -> Split:
    """Reads every file of samples in a folder.

    Each file's lines are counted by themselves, so a new file changes no old sample's side.
    """
    fitted: list[Sample] = []
    held_out: list[Sample] = []
    for path in sorted([*folder.glob("*.jsonl"), *folder.glob("*.jsonl.xz")]):
        for number, sample in enumerate(read_samples(path)):
            side = held_out if number % HELD_OUT_EVERY == 0 else fitted
            side.append(sample)
    return Split(Timings(fitted), Timings(held_out))
