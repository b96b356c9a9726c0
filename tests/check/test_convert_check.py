"""`verify`'s check of a convert helper accepts a cast, and rejects each likely mistake."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from aotgemm.check.helpers.convert import convert_faults
from aotgemm.kernels.helpers import convert

HELPER = SimpleNamespace(name="convert", operands=convert.define("fp32", "bf16").operands)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy warns of NaNs.


def cast(values):
    return values.astype(ml_dtypes.bfloat16)


def truncate(values):
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)


def round_ties_away_from_zero(values):
    return truncate((values.view(np.uint32) + 0x8000).view(np.float32))


def flush_subnormals(values):
    return cast(np.where(np.abs(values) < 2.0**-126, values * 0, values))


def saturate(values):
    largest = float(ml_dtypes.finfo(ml_dtypes.bfloat16).max)
    return cast(values.clip(-largest, largest))


def lose_the_sign_of_zero(values):
    return cast(values + np.float32(0))


def faults(rounding=cast, clamps=False):
    """Runs the check with NumPy in place of the helper's kernel."""

    def run(shape, placement, given):
        order = np.arange(shape.n) if given["order"] is None else given["order"]
        values = np.take(given["x"].astype(np.float32), order, axis=1, mode="clip")
        if not clamps:
            values[:, (order < 0) | (order >= shape.k)] = 0
        return {"out": rounding(values).astype(np.float64)}

    return list(convert_faults(HELPER, run))


def test_a_cast_passes():
    assert faults() == []


@pytest.mark.parametrize(
    "rounding",
    [truncate, round_ties_away_from_zero, flush_subnormals, saturate, lose_the_sign_of_zero],
)
def test_any_other_rounding_fails(rounding):
    assert "M=1 N=4096 K=4096 packed, no order: out has" in faults(rounding)[0]


def test_clamping_the_order_fails():
    assert "M=1 N=4096 K=4096 packed, an order: out has" in faults(clamps=True)[0]
