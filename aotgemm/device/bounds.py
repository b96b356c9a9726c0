"""Element types in NumPy, and the stored values that a bounded result may round to."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from aotgemm.dtypes import FP8, LARGEST, SIZES, Dtype
from aotgemm.epilogue.reference import Array, Bounded

NUMPY_TYPES: dict[Dtype, Any] = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "int8": np.int8,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "int32": np.int32,
}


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
    return stored(values, dtype).view(f"i{SIZES[dtype]}").astype(np.int32)


def ordered_bounds(expected: Bounded, dtype: Dtype) -> NDArray[np.int32]:
    """What each element may round to, as integers that are ordered like the values."""
    largest = 2 ** (SIZES[dtype] * 8 - 1) - 1
    with np.errstate(invalid="ignore"):
        ends = np.stack([expected.value - expected.error, expected.value + expected.error], -1)
    bounds = bits(ends, dtype)
    # Near the edge of a function's domain anything but poison is right; past it, only NaN.
    unsure, nan = (
        np.isnan(ends).any(axis=-1),
        np.isnan(expected.value) & np.isfinite(expected.error),
    )
    if is_integer(dtype):
        bounds[unsure & ~nan] = (-1 - largest, largest)
        return bounds
    bounds = np.where(bounds < 0, -(bounds & largest), bounds)
    bounds[unsure] = (1 - largest, largest)
    bounds[nan] = (int(bits(np.array([np.inf]), dtype)[0]) + 1, largest)
    return bounds.astype(np.int32)
