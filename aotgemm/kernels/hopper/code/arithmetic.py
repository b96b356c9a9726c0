"""The program's primitives and reductions, on one thread's fp32 values."""

import math
from collections.abc import Sequence
from functools import reduce

import cutlass.cute as cute
from cutlass import Float32

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.flow import select

# An explicit rounding keeps ptxas from fusing, which it would do differently from tile to tile.
_INSTRUCTIONS = {
    "add": "add.rn",
    "sub": "sub.rn",
    "mul": "mul.rn",
    "fma": "fma.rn",
    "div": "div.full",
    "min": "min.NaN",
    "max": "max.NaN",
    "abs": "abs",
    "exp2": "ex2.approx.ftz",
    "rcp": "rcp.approx.ftz",
    "sqrt": "sqrt.approx",
    "rsqrt": "rsqrt.approx",
}


def primitive(op: str, *inputs: Float32) -> Float32:
    if op not in _INSTRUCTIONS:
        return Float32(getattr(cute.math, op)(*inputs))
    operands = ", ".join(f"${i}" for i in range(len(inputs) + 1))
    return ptx.asm(f"{_INSTRUCTIONS[op]}.f32 {operands};", *inputs, out=[Float32], pure=True)


class Reduction:
    """A running sum, maximum or log-sum-exp. The last is kept as a maximum and a scaled sum."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.neutral = Float32(0.0 if kind == "reduce_sum" else -math.inf)
        self.value, self.scaled_sum = self.neutral, Float32(0.0)

    def add(self, values: Sequence[Float32]) -> None:
        self._merge(values, None)

    def add_lanes(self, distances: Sequence[int]) -> None:
        for lanes in distances:
            theirs = ptx.shuffle_xor(self.scaled_sum, lanes) if self.kind == "reduce_lse" else None
            self._merge([ptx.shuffle_xor(self.value, lanes)], theirs)

    def result(self) -> Float32:
        if self.kind != "reduce_lse":
            return self.value
        return _finite(self.value) + cute.math.log(self.scaled_sum, fastmath=True)

    def _merge(self, values: Sequence[Float32], weight: Float32 | None) -> None:
        op = "add" if self.kind == "reduce_sum" else "max"
        merged = reduce(lambda x, y: primitive(op, x, y), values, self.value)
        if self.kind == "reduce_lse":
            shift = _finite(merged)
            total = self.scaled_sum * _exp(self.value - shift)
            for value in values:
                total += _exp(value - shift) if weight is None else _exp(value - shift) * weight
            self.scaled_sum = total
        self.value = merged


def _finite(value: Float32) -> Float32:
    """0 for an infinity, which would turn into NaN when subtracted from itself."""
    return select(primitive("abs", value) < math.inf, value, Float32(0.0))


def _exp(value: Float32) -> Float32:
    return primitive("exp2", value * math.log2(math.e))
