"""`verify` accepts tf32 factors that are rounded to the nearest, and refuses truncated ones.

NumPy stands in for the kernels. It rounds by their own bit operations, and it truncates its sums
as the tensor cores do.
"""

import numpy as np
import pytest
from test_checker import accepts, program_of

from aotgemm.check.bounds import first_wrong
from aotgemm.check.patterns import Patterns
from aotgemm.check.trials import ALIGNED, trials
from aotgemm.ir.operand import SCALE_BLOCK, Shape
from aotgemm.ir.program import D

DROPPED = 0x1FFF  # the bits of fp32 that tf32 lacks


def with_carry(x, carry):
    bits = x.astype(np.float32).view(np.uint32)
    kept = (bits + carry(bits)) & ~np.uint32(DROPPED)
    return np.where(np.isnan(x), x, kept.view(np.float32))


def truncated(x):
    return with_carry(x, lambda bits: 0)


def ties_away(x):
    """Rounds as Triton's pointer kernels do."""
    return with_carry(x, lambda bits: 0x1000)


def ties_to_even(x):
    """Rounds as TMA and the CuTe kernel's unaligned tiles do."""
    return with_carry(x, lambda bits: 0xFFF + (bits >> 13 & 1))


def on_tensor_cores(a, w):
    """An instruction adds 8 products to the sum, and truncates that to fp32."""
    total = np.zeros((len(a), len(w)))
    for start in range(0, a.shape[1], 8):
        total += a[:, start : start + 8] @ w[:, start : start + 8].T
        total = (total.view(np.uint64) >> 29 << 29).view(np.float64)
    return total


def kernel(round_a, round_w):
    return lambda a, w: on_tensor_cores(round_a(a), round_w(w))


# The last pair stands for a TMA tile whose A is gathered through pointers.
@pytest.mark.parametrize(
    "roundings", [(ties_away, ties_away), (ties_to_even, ties_to_even), (ties_away, ties_to_even)]
)
def test_rounded_factors_pass(tmp_path, roundings):
    program = program_of(tmp_path, "[]", "tf32")
    # Exact values need no rounding, and their trials are the slowest.
    cases = {(t.shape, t.values) for t in trials(program, ("mk_nk",)) if t.values != "exact"}
    for shape, values in [*sorted(cases), (Shape(16, 64, 14336), "normal")]:
        assert accepts(program, shape, values, kernel(*roundings)), (shape, values)


@pytest.mark.parametrize("shape", [Shape(5, 8, 8), ALIGNED, Shape(129, 1000, 1003)])
@pytest.mark.parametrize(
    "roundings", [(truncated, truncated), (truncated, ties_to_even), (ties_away, truncated)]
)
def test_one_truncated_factor_fails(tmp_path, roundings, shape):
    assert not accepts(program_of(tmp_path, "[]", "tf32"), shape, "normal", kernel(*roundings))


@pytest.mark.parametrize("rounding", [ties_away, ties_to_even])
def test_factors_that_are_all_ties(tmp_path, rounding):
    """The two roundings take this value to different sides."""
    tie = 1 + 2.0**-11
    patterns = Patterns(program_of(tmp_path, "[]", "tf32"), ALIGNED, {"a": tie, "w": tie})
    a, w = patterns.make(0, 0), patterns.make(1, 0)
    expected = patterns.answer({0: a, 1: w})[D]
    assert first_wrong(kernel(rounding, rounding)(a, w), expected, "fp32") is None


def test_block_scales_apply_after_the_rounding(tmp_path):
    dtype = "{name: x, a: fp32, w: fp32, precision: tf32, scaling: block}"
    program = program_of(tmp_path, "[]", dtype)

    def scaled(rounding):
        def multiply(a, w, a_scale, w_scale):
            blocks = np.arange(a.shape[1]) // SCALE_BLOCK
            w_scale = w_scale[np.arange(len(w)) // SCALE_BLOCK]
            return (rounding(a) * a_scale[:, blocks]) @ (rounding(w) * w_scale[:, blocks]).T

        return multiply

    assert accepts(program, ALIGNED, "normal", scaled(ties_away))
    assert not accepts(program, ALIGNED, "normal", scaled(truncated))


def test_tf32x3_needs_all_three_products(tmp_path):
    program = program_of(tmp_path, "[]", "{name: x, a: fp32, w: fp32, precision: tf32x3}")

    def three_products(a, w, count=3):
        """The tensor cores truncate the small parts, which costs only about 2**-22."""
        big_a, big_w = ties_away(a), ties_away(w)
        pairs = [(big_a, big_w), (truncated(a - big_a), big_w), (big_a, truncated(w - big_w))]
        return sum(on_tensor_cores(*pair) for pair in pairs[:count])

    assert accepts(program, ALIGNED, "normal", three_products)
    assert not accepts(program, ALIGNED, "normal", lambda a, w: three_products(a, w, count=2))
    assert not accepts(program, ALIGNED, "normal", kernel(truncated, truncated))
