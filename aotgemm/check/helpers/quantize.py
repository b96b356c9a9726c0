"""This module checks a quantize helper, which turns activations `x` into `a` and `a_scale`."""

from collections.abc import Iterator

import numpy as np

from aotgemm.binding.calls import run_helper
from aotgemm.binding.library import Helper
from aotgemm.check.bounds import rounded
from aotgemm.check.gpu import gpu
from aotgemm.check.intervals import Array, around
from aotgemm.check.matrix import Expectation, Matrix
from aotgemm.check.patterns import PERIOD_M
from aotgemm.check.placement import Placement, place
from aotgemm.check.trials import RAGGED
from aotgemm.ir.dtypes import LARGEST
from aotgemm.ir.operand import Shape

_STATIC_SCALE = 0.046875  # with this scale, some values saturate
_LONG_ROWS = (3008, 5008)  # a quantizer picks its algo by K, so it needs these too


def quantizer_faults(quantizer: Helper) -> Iterator[str]:
    problems: list[tuple[int, int, Placement]] = []
    for shape, placement in RAGGED:
        problems += [(shape.m, k, placement) for k in (shape.k, 2 * shape.k, 0)]
    problems += [(33, k, "packed") for k in _LONG_ROWS]
    for number, (m, k, placement) in enumerate(problems):
        case = QuantizerCase(quantizer, m, k, placement, column_major_scales=number % 2 == 1)
        for fault in case.check():
            yield f"{case}: {fault}"


class QuantizerCase:
    """One problem for a quantizer, with its operands on the GPU."""

    def __init__(
        self,
        quantizer: Helper,
        m: int,
        k: int,
        placement: Placement = "packed",
        column_major_scales: bool = False,
    ) -> None:
        self.quantizer = quantizer
        self.m, self.k = m, k
        self.placement = placement
        x, a_scale, a = quantizer.operands
        scale_cols = a_scale.axes[1]
        self._columns_per_scale = scale_cols.per if scale_cols.dim else max(k, 1)
        self._is_static = not a_scale.output  # the caller gives the scale

        self.pattern = rounded(_random_rows(min(m, PERIOD_M), k), x.dtype)
        self.x = place((m, k), x.dtype, placement).fill(self.pattern)
        self.a = place((m, k), a.dtype, placement)
        self.a_scale = place(a_scale.extent(m, 1, k), "fp32", placement, column_major_scales)
        if self._is_static:
            self.a_scale.fill(np.array([[_STATIC_SCALE]]))

    def launch(self) -> None:
        arguments = [self.x.strided, self.a_scale.strided, self.a.strided]
        status = run_helper(self.quantizer, gpu().stream, Shape(self.m, 1, self.k), arguments)
        self.quantizer.library.raise_on_error(status)

    def check(self) -> list[str]:
        """Runs the quantizer, and returns its faults."""
        self.launch()
        scales = self._expected_scales()
        values = self.pattern / scales[:, np.arange(self.k) // self._columns_per_scale]
        faults = []
        if not self._is_static and (fault := _fault(self.a_scale, scales, relative_error=0)):
            faults.append(f"a_scale {fault}")
        if fault := _fault(self.a, values, relative_error=2.0**-23):
            faults.append(f"a {fault}")
        return faults

    def _expected_scales(self) -> Array:
        starts = np.arange(self.a_scale.shape[1]) * self._columns_per_scale
        # An extra column of zeros gives `reduceat` something to reduce when K is 0.
        magnitudes = np.pad(np.abs(self.pattern), ((0, 0), (0, 1)))
        largest = np.maximum.reduceat(magnitudes, starts, axis=1)
        if self._is_static:
            return np.full(largest.shape, _STATIC_SCALE)
        return np.where(largest == 0, 1, rounded(largest / LARGEST[self.a.dtype], "fp32"))

    def __str__(self) -> str:
        return f"{self.quantizer.name} M={self.m} K={self.k} {self.placement}"


def _random_rows(rows: int, k: int) -> Array:
    """Returns rows of very different magnitudes, of which every seventh is all zeros."""
    random = np.random.default_rng(k)
    magnitudes = np.exp(random.uniform(-3, 3, (rows, 1)))
    magnitudes[3::7] = 0
    return random.standard_normal((rows, k)) * magnitudes


def _fault(matrix: Matrix, expected: Array, relative_error: float) -> str | None:
    bounded = around(expected, np.abs(expected) * relative_error)
    return matrix.check([(matrix, Expectation(bounded, matrix.dtype))])
