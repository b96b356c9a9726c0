"""`verify`'s reference for the microscaled types agrees with the public libraries."""

import numpy as np
import pytest
from microscaled_types import QUANTIZED, QUANTIZED_IDS, X

from aotgemm.check import microscaling
from aotgemm.check.intervals import around
from aotgemm.ir.microscaling import MICROSCALINGS

samples = pytest.mark.parametrize(
    ("name", "global_scale", "code_bytes", "scales"), QUANTIZED, ids=QUANTIZED_IDS
)


@samples
def test_it_gives_the_libraries_bytes(name, global_scale, code_bytes, scales):
    kind = MICROSCALINGS[name]
    largest = microscaling.largest_in_blocks(np.abs(X), kind)
    np.testing.assert_array_equal(microscaling.scales_for(largest, kind, global_scale), scales)
    codes = microscaling.codes_for(X, scales, kind, global_scale)
    np.testing.assert_array_equal(microscaling.in_bytes(codes, kind).view(np.uint8), code_bytes)


@samples
def test_the_check_accepts_those_and_no_neighbour(name, global_scale, code_bytes, scales):
    kind = MICROSCALINGS[name]
    codes = microscaling.from_bytes(code_bytes, X.shape[1], kind)

    def fault(codes, scales):
        exact = around(X.astype(np.float64))
        return microscaling.quantizing_fault(codes, scales, exact, kind, global_scale)

    assert fault(codes, scales) is None
    assert f"has {scales.size} wrong scales" in fault(codes, scales ^ 1)
    assert f"has {codes.size} wrong codes" in fault(codes ^ 1, scales)


@pytest.mark.parametrize("name", MICROSCALINGS)
def test_an_inexact_value_may_get_either_of_two_scales(name):
    """But the codes have to go with the scale that the kernel chose."""
    kind = MICROSCALINGS[name]
    # At each of these magnitudes, a block's scale changes from one value to the next.
    edge = {"nvfp4": 6 * 1.0625, "mxfp4": 7.0, "mxfp8": 448.0}[name]
    x = np.linspace(-edge, edge, 4 * kind.block).reshape(4, -1).T.reshape(1, -1)
    x[0, :: kind.block] = edge
    choices = []
    for computed in (x * (1 - 1e-6), x * (1 + 1e-6)):
        scales = microscaling.scales_for(
            microscaling.largest_in_blocks(abs(computed), kind), kind, 1
        )
        choices.append((microscaling.codes_for(computed, scales, kind, 1), scales))
    (low_codes, low_scales), (high_codes, high_scales) = choices
    bounded = around(x, np.abs(x) * 2e-6)
    assert (high_scales == low_scales + 1).all()
    assert microscaling.quantizing_fault(low_codes, low_scales, bounded, kind, 1) is None
    assert microscaling.quantizing_fault(high_codes, high_scales, bounded, kind, 1) is None
    assert "wrong codes" in microscaling.quantizing_fault(low_codes, high_scales, bounded, kind, 1)
