"""Made-up operands for an op, and their float64 answer.

Operands repeat with two prime periods, so the answer does too. That makes the reference cheap at
any size, while every element is still compared and no slip by whole tiles can go unseen.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from aotgemm.device.bounds import rounded
from aotgemm.dtypes import FP8, Dtype
from aotgemm.epilogue import reference
from aotgemm.epilogue.program import SCALE_BLOCK, A, Program, Shape
from aotgemm.epilogue.reference import Array, Bounded

PERIOD_M, PERIOD_N = 131, 257
PERIOD_N_BLOCKS = 5 * SCALE_BLOCK  # W's block scales have to repeat along with it


def spread(program: Program, slot: int, k: int) -> float:
    """The standard deviation of A or a weight. With its scale, a product's is about 1."""
    dtype, product = program.operands[slot].dtype, program.product
    if dtype == "int8":
        return 40
    if dtype in FP8 and (product.a_scaling if slot == A else product.w_scaling) != "none":
        return 32
    return 1 if slot == A else max(max(k, 1) ** -0.5, 1 / 8 if dtype in FP8 else 0)


@lru_cache(maxsize=32)
def _factor(rows: int, k: int, dtype: Dtype, deviation: float, seed: tuple[int, int]) -> Array:
    values = np.random.default_rng([*seed, k]).standard_normal((rows, k), np.float32)
    return rounded(values * deviation, dtype)


class Patterns:
    def __init__(self, program: Program, shape: Shape, given: Mapping[str, Any]) -> None:
        """`given` replaces operands by name: with a number or a 2-D pattern."""
        self.program, self.shape, self.given = program, shape, given
        self.period_n = PERIOD_N_BLOCKS if program.slots("w_blocks") else PERIOD_N
        self.period = (min(shape.m, PERIOD_M), min(shape.n, self.period_n), shape.k)

    def make(self, slot: int, variety: int) -> Array:
        operand, k = self.program.operands[slot], self.shape.k
        size = operand.extent(*self.period)
        if operand.name in self.given:
            return rounded(np.broadcast_to(self.given[operand.name], size), operand.dtype)
        if operand.kind in ("activation", "weight"):
            rows, deviation = (
                PERIOD_M if slot == A else self.period_n,
                spread(self.program, slot, k),
            )
            return _factor(rows, k, operand.dtype, deviation, (slot, variety))[: size[0]]
        random = np.random.default_rng([slot, variety])
        if operand.kind in ("matrix", "per_col") and not operand.scales:
            return rounded(random.standard_normal(size), operand.dtype)
        return rounded(random.uniform(0.5, 1.5, size) * self._magnitude(slot), "fp32")

    def _magnitude(self, slot: int) -> float:
        program, k = self.program, max(self.shape.k, 1)
        if side := program.operands[slot].scales:
            return float(1 / spread(program, int(side != "a"), k) / (1 if side == "a" else k**0.5))
        nodes = program.nodes
        inputs = ([(nodes[i].op, nodes[i].slot) for i in node.inputs] for node in nodes)
        return k if [("load", slot), ("k", 0)] in inputs else 1

    def answer(self, inputs: Mapping[int, Array]) -> dict[int, Bounded]:
        program, (_, n, k, _) = self.program, self.shape
        a = self._as_multiplied(inputs, A, "a")
        products = [
            reference.multiply(a, self._as_multiplied(inputs, slot, side), program)
            for slot, side in zip(program.weights, ("w", "up"), strict=False)
        ]
        present = {
            slot: pattern
            for slot, pattern in inputs.items()
            if (switch := program.operands[slot].unread_if_zero) is None or inputs[switch].any()
        }
        counts = np.bincount(np.arange(n) % self.period_n).astype(np.float64)
        return reference.evaluate(program, products, present, k, counts)

    def _as_multiplied(self, inputs: Mapping[int, Array], slot: int, side: str) -> Array:
        program = self.program
        values = inputs.get(slot, np.zeros(program.operands[slot].extent(*self.period)))
        if (program.operands[slot].dtype, program.multiplied_as) == ("fp16", "bf16"):
            values = rounded(values, "bf16")  # the one promotion that rounds
        for scale in program.block_scales:
            if program.operands[scale].scales == side and values.size:
                rows, cols = np.ogrid[: values.shape[0], : values.shape[1]]
                values = (
                    values
                    * inputs[scale][rows // (1 if slot == A else SCALE_BLOCK), cols // SCALE_BLOCK]
                )
        return values
