"""One problem for a quantizer: its operands on the GPU, and the check of its result."""

import numpy as np

from aotgemm.binding.calls import run_helper
from aotgemm.binding.library import Helper
from aotgemm.check.bounds import rounded
from aotgemm.check.case import Placement, place
from aotgemm.check.gpu import gpu
from aotgemm.check.intervals import around
from aotgemm.check.matrix import Expectation
from aotgemm.check.patterns import PERIOD_M
from aotgemm.ir.dtypes import LARGEST
from aotgemm.ir.operand import Shape

_STATIC_SCALE = 0.046875  # some values saturate


class Quantizing:
    def __init__(
        self,
        quantizer: Helper,
        m: int,
        k: int,
        placement: Placement = "packed",
        turned_scales: bool = False,
    ) -> None:
        self.quantizer, self.m, self.k, self.placement = quantizer, m, k, placement
        x, scale, a = quantizer.operands
        self.width = scale.axes[1].per if scale.axes[1].dim else max(k, 1)
        random, rows = np.random.default_rng(k), min(m, PERIOD_M)
        sizes = np.exp(random.uniform(-3, 3, (rows, 1))) * (np.arange(rows)[:, None] % 7 != 3)
        self.pattern = rounded(random.standard_normal((rows, k)) * sizes, x.dtype)
        self.x = place((m, k), x.dtype, placement).fill(self.pattern)
        self.a = place((m, k), a.dtype, placement)
        self.a_scale = place(scale.extent(m, 1, k), "fp32", placement, turned_scales)
        self.is_static = not scale.output
        if self.is_static:
            self.a_scale.fill(np.array([[_STATIC_SCALE]]))

    def launch(self) -> None:
        values = [matrix.strided for matrix in (self.x, self.a_scale, self.a)]
        status = run_helper(self.quantizer, gpu().stream, Shape(self.m, 1, self.k), values)
        self.quantizer.library.require(status)

    def check(self) -> list[str]:
        self.launch()
        starts = np.arange(self.a_scale.shape[1]) * self.width
        largest = np.maximum.reduceat(np.pad(np.abs(self.pattern), ((0, 0), (0, 1))), starts, 1)
        scales = np.where(largest == 0, 1, rounded(largest / LARGEST[self.a.dtype], "fp32"))
        if self.is_static:
            scales = np.full_like(scales, _STATIC_SCALE)
        values = self.pattern / scales[:, np.arange(self.k) // self.width]
        expected = (("a_scale", self.a_scale, scales, 0), ("a", self.a, values, 2.0**-23))
        return [
            f"{name} {fault}"
            for name, matrix, value, error in expected[self.is_static :]
            for bounded in [around(value, np.abs(value) * error)]
            if (fault := matrix.check([(matrix, Expectation(bounded, matrix.dtype))]))
        ]

    def __str__(self) -> str:
        return f"{self.quantizer.name} M={self.m} K={self.k} {self.placement}"
