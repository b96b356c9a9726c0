"""Element types in NumPy, and the stored values that a bounded result may round to."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from aotgemm.check.intervals import Array, Bounded
from aotgemm.ir.dtypes import BITS, FP8, LARGEST, Dtype, bytes_of

NUMPY_TYPES: dict[Dtype, Any] = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "int8": np.int8,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "int32": np.int32,
    "int64": np.int64,
}
_LEAST_NAN = {"fp16": 0x7C01, "bf16": 0x7F81, "fp32": 0x7F800001, "e4m3": 0x7F, "e5m2": 0x7D}


def is_integer(dtype: Dtype) -> bool:
    return dtype.startswith("int")


def stored(values: Any, dtype: Dtype) -> NDArray[Any]:
    """As a kernel stores them: rounded to nearest, and saturated in integers and fp8."""
    values = np.asarray(values)
    if is_integer(dtype):
        limits = np.iinfo(NUMPY_TYPES[dtype])
        values = np.rint(np.nan_to_num(values.astype(np.float64))).clip(limits.min, limits.max)
    elif dtype in FP8:
        values = values.clip(-LARGEST[dtype], LARGEST[dtype])
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(NUMPY_TYPES[dtype])


def rounded(values: Any, dtype: Dtype) -> Array:
    return stored(values, dtype).astype(np.float64)


def bits(values: Array, dtype: Dtype) -> NDArray[np.int32]:
    return stored(values, dtype).view(f"i{bytes_of(dtype)}").astype(np.int32)


def ordered_bounds(expected: Bounded, dtype: Dtype) -> NDArray[np.int32]:
    """For each element, what the `visit` kernel accepts: a low and a high bound, as integers that
    are ordered like the values; the least magnitude of a NaN that is right too, or 0; and
    one word of padding."""
    low, high = expected.low, expected.high
    if is_integer(dtype):  # a NaN is stored as 0
        low = np.where(expected.may_be_nan, np.fmin(low, 0), low)
        high = np.where(expected.may_be_nan, np.fmax(high, 0), high)
    bounds = np.zeros((*low.shape, 4), np.int32)
    bounds[..., :2] = _ordered(bits(np.stack([low, high], -1), dtype), dtype)
    if not is_integer(dtype):
        bounds[np.isnan(low), :2] = (1, 0)  # no number is right
        bounds[expected.may_be_nan, 2] = _LEAST_NAN[dtype]
    return bounds


def first_wrong(got: NDArray[Any], expected: Bounded, dtype: Dtype) -> str | None:
    """What the `visit` kernel does, for elements on the host."""
    got = got.astype(np.float64)
    right = (rounded(expected.low, dtype) <= got) & (got <= rounded(expected.high, dtype))
    right |= expected.may_be_nan & (got == 0 if is_integer(dtype) else np.isnan(got))
    for at in np.argwhere(~right)[:1].tolist():
        wanted = np.broadcast_to(expected.value, got.shape)[*at]
        return f"has {(~right).sum()} wrong elements; {at} is {got[*at]:g}, not {wanted:g}"
    return None


def magnitude_mask(dtype: Dtype) -> int:
    """A float's bits but for its sign; 0 for integers."""
    return 0 if is_integer(dtype) else int(2 ** (BITS[dtype] - 1) - 1)


def _ordered(words: NDArray[np.int32], dtype: Dtype) -> NDArray[np.int32]:
    mask = magnitude_mask(dtype)
    return np.where(words < 0, -(words & mask), words) if mask else words
