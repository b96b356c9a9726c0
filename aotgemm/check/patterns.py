"""This module makes up an op's operands, and works out their answer in float64.

Each operand repeats a small *pattern*, with one prime period along M and another along N, so the
answer repeats too. That makes the reference cheap at any size. Every element is still compared,
and because the periods are prime, a kernel that is off by whole tiles cannot go unseen.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from aotgemm.check import microscaling, reference
from aotgemm.check.bounds import is_integer, rounded
from aotgemm.check.intervals import Array, Bounded
from aotgemm.check.quantized_weights import QuantizedWeights
from aotgemm.ir.dtypes import FP8, Dtype
from aotgemm.ir.microscaling import Microscaling
from aotgemm.ir.operand import PART, SCALE_BLOCK, Shape
from aotgemm.ir.packing import Packing
from aotgemm.ir.program import A, Factor, Program, W

PERIOD_M, PERIOD_N = 131, 257
# If W has block scales, they have to repeat along with it, so its period is this many whole blocks.
PERIOD_N_BLOCKS = 5 * SCALE_BLOCK
# Each operand has this many different patterns, which the matrices of a batch take in turn.
VARIETIES = 3
TABLE_ROWS = 97  # the positions in RoPE's tables

# normal      products near N(0, 1)
# exact       small integers, whose sums every type holds: one lost term shows at any K
# wide        rows and columns of very different magnitudes, which reach clamps and overflows
# special     normal, with some NaNs and infinities
# cancelling  normal terms that add up to 0, so that the result is all rounding, and shows its order
Values = Literal["normal", "exact", "wide", "special", "cancelling"]

# At most this many terms of an exact sum do not cancel, as e5m2 holds the integers only up to 8.
_MOST_UNPAIRED = 7


def standard_deviation(program: Program, slot: int, k: int) -> float:
    """Returns the standard deviation of the elements of A or of a weight.

    It is chosen so that the product's is about 1, once the scales are applied.
    """
    operand = program.operands[slot]
    # Packed weights bring their own scales, so the narrow range of a code does not limit them.
    dtype = "fp32" if operand.packing else operand.dtype
    scaling = program.product.a_scaling if slot == A else program.product.w_scaling
    if dtype == "int8":
        return 40
    if dtype in FP8 and scaling != "none":
        return 32
    if slot == A:
        return 1
    least = 1 / 8 if dtype in FP8 else 0
    return max(max(k, 1) ** -0.5, least)


@lru_cache(maxsize=32)
def _factor_pattern(
    rows: int, k: int, dtype: Dtype, deviation: float, values: Values, slot: int, variety: int
) -> Array:
    """Returns the pattern of A or of a weight."""
    random = np.random.default_rng([slot, variety, k])
    if values == "exact":
        signs = random.integers(0, 2, (rows, k)) * 2.0 - 1
        # The paired columns have to be even in number.
        return _with_cancelling_pairs(signs, slot, unpaired=_MOST_UNPAIRED - 1 + k % 2)
    factor = random.standard_normal((rows, k), np.float32) * deviation
    if values == "wide":
        largest_exponent = (
            4 if deviation <= 1 else 0
        )  # int8 and scaled fp8 already fill their range
        factor *= 2.0 ** random.integers(-4, largest_exponent, (rows, 1), endpoint=True)
    factor = rounded(factor, dtype)
    if values == "cancelling":
        # In int8, -128 has no opposite.
        return _with_cancelling_pairs(factor.clip(-127, 127), slot, unpaired=k % 2)
    return factor


@lru_cache(maxsize=32)
def _quantized_pattern(
    rows: int, k: int, packing: Packing, deviation: float, values: Values, slot: int, variety: int
) -> QuantizedWeights:
    wanted = _factor_pattern(PERIOD_N, k, "fp32", deviation, values, slot, variety)[:rows]
    uniform = values in ("exact", "cancelling")
    return QuantizedWeights(wanted, packing, uniform, seed=slot * 8 + variety)


@lru_cache(maxsize=32)
def _microscaled_pattern(
    k: int, kind: Microscaling, values: Values, variety: int
) -> tuple[Array, Array]:
    """Returns the patterns of a microscaled A and of its scales, as they are in memory.

    Where a last byte or word has room to spare, it has poison, which a kernel has to ignore.
    """
    wanted = _factor_pattern(PERIOD_M, k, "fp32", 1.0, values, A, variety)
    largest = np.abs(wanted).max(axis=1, keepdims=True, initial=2.0**-6)
    row_scales = 2.0 ** np.ceil(np.log2(largest / microscaling.LARGEST_CODE[kind.code_type]))
    factors = np.ones((PERIOD_M, -(-k // kind.block)))
    if values not in ("exact", "cancelling"):  # those need equal columns to stay equal
        factors = np.random.default_rng([variety, k]).uniform(0.3, 2.2, factors.shape)
    scales = microscaling.encoded(row_scales * factors, kind.scale_type)
    codes = microscaling.codes_for(wanted, scales, kind, global_scale=1)
    if values == "special":
        scales[5::60, -1:] = microscaling.encoded(np.array(np.nan), kind.scale_type)
    in_memory = microscaling.in_bytes(codes, kind), microscaling.in_words(scales)
    return in_memory[0].astype(np.float64), in_memory[1].astype(np.float64)


def _with_cancelling_pairs(factor: Array, slot: int, unpaired: int) -> Array:
    """Pairs up all but `unpaired` columns, from anywhere in K, so that a pair's products cancel.

    The two columns of a pair become equal in A, and opposite in a weight.
    """
    columns = np.random.default_rng(0).permutation(factor.shape[1])[unpaired:]
    first, second = columns.reshape(2, -1)
    factor[:, second] = factor[:, first] if slot == A else -factor[:, first]
    return factor


class Patterns:
    """Makes the patterns of a program's inputs for one shape, and the answer to them."""

    def __init__(
        self, program: Program, shape: Shape, given: Mapping[str, Any], values: Values = "normal"
    ) -> None:
        """`given` replaces operands by name, each with a number or a 2-D pattern."""
        self.program = program
        self.shape = shape
        self.given = given
        self.values = values
        self.period_n = PERIOD_N_BLOCKS if program.slots("w_blocks") else PERIOD_N
        # The patterns are the operands of a problem of this shape.
        self.period = Shape(min(shape.m, PERIOD_M), min(shape.n, self.period_n), shape.k)

    def make(self, slot: int, variety: int) -> Array:
        """Returns an input's pattern, with values that its type holds exactly."""
        operand = self.program.operands[slot]
        if operand.packing:
            return self.quantized(slot, variety).values
        rows, cols = operand.extent(*self.period)
        if self.program.microscaled_a and slot in self.program.factors[0]:
            kind = self.program.microscaled_a
            codes, scales = _microscaled_pattern(self.shape.k, kind, self.values, variety)
            return (codes if slot == A else scales)[:rows]
        if operand.kind == "table":
            angles = np.random.default_rng(slot).uniform(-4, 4, (TABLE_ROWS, cols))
            return rounded(np.cos(angles), operand.dtype)
        if operand.name in self.given:
            return rounded(np.broadcast_to(self.given[operand.name], (rows, cols)), operand.dtype)

        # A whole period is drawn and then cut to size, so that a row's values do not depend on M.
        if operand.kind in ("activation", "weight"):
            whole_period = self._factor(slot, variety)
        else:
            whole_period = rounded(self._field(slot, variety), operand.dtype)
        pattern = whole_period[:rows, :cols]
        return self._with_specials(slot, pattern) if self.values == "special" else pattern

    def quantized(self, slot: int, variety: int) -> QuantizedWeights:
        """Returns the checkpoint behind the pattern of a packed weight."""
        packing, k = self.program.packing, self.shape.k
        assert packing
        deviation = standard_deviation(self.program, slot, k)
        return _quantized_pattern(self.period.n, k, packing, deviation, self.values, slot, variety)

    def _factor(self, slot: int, variety: int) -> Array:
        """Returns a whole period of A or of a weight."""
        rows = PERIOD_M if slot == A else self.period_n
        dtype = self.program.operands[slot].dtype
        deviation = standard_deviation(self.program, slot, self.shape.k)
        return _factor_pattern(rows, self.shape.k, dtype, deviation, self.values, slot, variety)

    def _field(self, slot: int, variety: int) -> Array:
        """Returns a whole period of any other input, such as a bias, a residual or a scale."""
        operand = self.program.operands[slot]
        random = np.random.default_rng([slot, variety])
        size = operand.extent(PERIOD_M, self.period_n, self.shape.k)
        is_signed = operand.kind in ("matrix", "per_col") and not operand.scales

        if self.values in ("exact", "cancelling"):
            if is_signed:
                largest = 2 if self.values == "exact" else 0
                return random.integers(-largest, largest, size, endpoint=True).astype(np.float64)
            # A scale that changed along K would keep the pairs from cancelling.
            distinct_cols = size[1] if operand.kind == "per_col" else 1
            scales = random.integers(1, 2, (size[0], distinct_cols), endpoint=True)
            magnitude = 1 if self.values == "exact" else self._magnitude(slot)
            return np.broadcast_to(scales, size).astype(np.float64) * magnitude

        if is_signed:
            deviation = {"int32": 2.0**27, "int8": 40.0}.get(operand.dtype, 1.0)
            field = random.standard_normal(size) * deviation
        else:
            field = random.uniform(0.5, 1.5, size) * self._magnitude(slot)
        if self.values == "wide" and operand.kind != "scalar":
            field *= 8 if size == (1, 1) else 2.0 ** random.integers(-4, 4, size, endpoint=True)
        return field

    def _magnitude(self, slot: int) -> float:
        """Returns the typical value of a positive input, which keeps the results near 1."""
        program, k = self.program, max(self.shape.k, 1)
        operand = program.operands[slot]
        if operand.scales == "a":
            return float(1 / standard_deviation(program, A, k))
        if operand.scales:
            return float(1 / standard_deviation(program, W, k) / k**0.5)
        if operand.kind == "k_parts":  # each value is a sum of PART squares
            return PART
        return k if self._is_averaged_over_k(slot) else 1

    def _is_averaged_over_k(self, slot: int) -> bool:
        """Whether a node takes this operand and then K, as the mean of a sum of squares does."""
        nodes = self.program.nodes
        for node in nodes:
            inputs = [(nodes[i].op, nodes[i].slot) for i in node.inputs]
            if inputs == [("load", slot), ("k", 0)]:
                return True
        return False

    def _with_specials(self, slot: int, pattern: Array) -> Array:
        """Puts NaNs and infinities into a pattern.

        They are few, so that most results stay numbers, and a NaN that strays shows.
        """
        operand = self.program.operands[slot]
        reaches_every_row = operand.kind in ("weight", "per_col") and self.program.reductions
        if reaches_every_row or operand.scales or is_integer(operand.dtype) or pattern.size < 16:
            return pattern
        specials = [np.nan] if operand.dtype in FP8 else [np.nan, np.inf, -np.inf]
        pattern = pattern.copy()
        places = np.random.default_rng(slot).choice(pattern.size, 2 * len(specials), replace=False)
        pattern.flat[places] = specials * 2
        return pattern

    def answer(self, inputs: Mapping[int, Array]) -> dict[int, Bounded]:
        """Takes the inputs' patterns by slot, and returns the outputs' patterns by slot."""
        program, n = self.program, self.shape.n
        products = self._products(inputs)
        present = self._inputs_that_are_read(inputs)
        pattern_cols = np.arange(n) % self.period_n
        if program.span == 1:
            column_counts = np.bincount(pattern_cols).astype(np.float64)
        else:
            # Heads, and other spans of columns that a node combines, do not line up with the
            # period. So the reference has to work on all N columns.
            products = [product.map(lambda array: array[:, pattern_cols]) for product in products]
            for slot in present.keys() & program.slots("per_col", "matrix"):
                present[slot] = present[slot][:, pattern_cols]
            column_counts = np.ones(n)
        return reference.evaluate(program, products, present, self.shape.k, column_counts)

    def _products(self, inputs: Mapping[int, Array]) -> list[Bounded]:
        """Returns the product of A with W and, in a gated op, with the up weights."""
        a_factor, *weight_factors = self.program.factors
        return [
            reference.multiply(
                self._as_multiplied(inputs, a_factor),
                self._as_multiplied(inputs, factor),
                self.program,
                exact=self.values == "exact",
                a_scales=self._block_scales(inputs, a_factor),
                w_scales=self._block_scales(inputs, factor),
            )
            for factor in weight_factors
        ]

    def _inputs_that_are_read(self, inputs: Mapping[int, Array]) -> dict[int, Array]:
        """Leaves out each input that a scalar of 0 switches off, as beta does C."""
        present = {}
        for slot, pattern in inputs.items():
            switch = self.program.operands[slot].unread_if_zero
            if switch is None or inputs[switch].any():
                present[slot] = pattern
        return present

    def _as_multiplied(self, inputs: Mapping[int, Array], factor: Factor) -> Array:
        """Returns a factor's values as the tensor cores get them. A null factor is all zeros."""
        operand = self.program.operands[factor.data]
        values = inputs.get(factor.data, np.zeros(operand.extent(*self.period)))
        if self.program.microscaled_a and factor.data == A:
            assert factor.scales
            kind = self.program.microscaled_a
            codes = microscaling.from_bytes(values, self.shape.k, kind)
            return microscaling.dequantized(
                codes, microscaling.from_words(inputs[factor.scales]), kind
            )
        if operand.dtype == "fp16" and self.program.multiplied_as == "bf16":
            values = rounded(values, "bf16")  # this is the only promotion that rounds
        return values

    def _block_scales(self, inputs: Mapping[int, Array], factor: Factor) -> Array | float:
        """Returns the scale of each of a factor's elements, or 1 if it has no block scales."""
        values = inputs.get(factor.data)
        if factor.scales not in self.program.block_scales or values is None or not values.size:
            return 1.0
        rows, cols = np.ogrid[: values.shape[0], : values.shape[1]]
        row_axis, col_axis = self.program.operands[factor.scales].axes
        scales: Array = inputs[factor.scales][rows // row_axis.per, cols // col_axis.per]
        return scales
