"""Made-up quantized weights: codes and scales, and the values that a kernel must make of them."""

from typing import Any

import numpy as np

from aotgemm.check.bounds import rounded, stored
from aotgemm.check.intervals import Array
from aotgemm.ir.dtypes import FP4
from aotgemm.ir.packing import Packing

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])

_LARGEST = {"int4": 7, "int8": 127, "e4m3": 448, "mxfp4": 6, "nvfp4": 6}


class Quantized:
    """Weights near `wanted`. Scales and zero points differ from group to group; unless `uniform`,
    where opposite weights have to stay opposite, and small integers whole.

    `tensors` are those of AOTGEMM_PLAIN, AOTGEMM_MXFP4 or AOTGEMM_NVFP4, each with its type.
    """

    def __init__(self, wanted: Array, packing: Packing, uniform: bool, seed: int) -> None:
        self.packing, self._uniform = packing, uniform
        self._random, (rows, k) = np.random.default_rng(seed), wanted.shape
        self.k = k + -k % 32  # of the checkpoint, whose first columns are packed
        wanted = np.pad(wanted, ((0, 0), (0, self.k - k)))
        self._group = packing.group_size or max(self.k, 1)
        self._size = rows, -(-self.k // self._group)
        largest = np.abs(wanted).max(axis=1, keepdims=True, initial=2.0**-12)
        scales = 2.0 ** np.ceil(np.log2(largest / _LARGEST[packing.codes])) * self._vary(0.3, 1.1)
        self.tensors: dict[str, tuple[Array, Any]] = {}
        make = self._fp4 if packing.codes in FP4 else self._plain
        self.values: Array = make(wanted, scales)[:, :k]

    def _vary(self, low: float, high: float) -> Array:
        return np.ones(self._size) if self._uniform else self._random.uniform(low, high, self._size)

    def _spread(self, by_group: Array) -> Array:
        return by_group[:, np.arange(self.k) // self._group]

    def _plain(self, wanted: Array, scales: Array) -> Array:
        packing, half = self.packing, self.packing.scale_type
        scales = rounded(scales, half)
        zeros = np.full(self._size, 8.0 if packing.bits == 4 else 0.0)
        offsets = np.zeros(self._size)
        if packing.zero_points != "none":
            zeros = np.rint(zeros + 3 * (self._vary(0, 2) - 1))
            if packing.zero_points == "float":
                zeros, offsets = offsets, rounded(-zeros * scales * self._vary(0.9, 1.1), half)
            self.tensors["zeros"] = zeros + offsets, "fp32"
        scale, zero, offset = map(self._spread, (scales, zeros, offsets))
        codes = (wanted - offset) / scale + zero
        codes = np.rint(codes).clip(0, 15) if packing.bits == 4 else rounded(codes, packing.codes)
        self.tensors["codes"] = codes, "e4m3" if packing.codes == "e4m3" else "int8"
        self.tensors["scales"] = scales, "fp32"
        return rounded((codes - zero) * scale + offset, half)

    def _fp4(self, wanted: Array, scales: Array) -> Array:
        if self.packing.codes == "mxfp4":
            exponents = np.rint(np.log2(scales))
            scales = 2.0**exponents
            self.tensors["scales"] = (exponents + 127).astype(np.uint8).view(np.int8), "int8"
        else:
            second = scales.max(initial=2.0**-20) / 256
            second = float(np.float32(second))
            first = stored(scales / second, "e4m3").astype(np.float64).clip(2.0**-9)
            scales = first * second
            self.tensors |= {
                "scales": (first, "e4m3"),
                "global_scale": (np.array([[second]]), "fp32"),
            }
        scale = self._spread(scales)
        sizes = np.searchsorted((E2M1[:7] + E2M1[1:8]) / 2, np.abs(wanted / scale))
        codes = (sizes + 8 * (wanted < 0)).astype(np.uint8)
        self.tensors["codes"] = (codes[:, 0::2] | codes[:, 1::2] << 4).view(np.int8), "int8"
        values: Array = E2M1[codes] * scale
        return values
