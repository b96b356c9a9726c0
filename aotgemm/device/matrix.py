"""A strided matrix on the GPU, in the middle of poison, filled and checked from a small pattern."""

from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from aotgemm.device.cuda import Memory, gpu
from aotgemm.dtypes import SIZES, Dtype
from aotgemm.epilogue.reference import Array, Bounded

NUMPY_TYPES: dict[Dtype, Any] = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32}
POISON = 0xFF  # a NaN in every type
GUARD_BYTES = 4096


@cache
def helper(name: str) -> Any:
    return gpu().new("cuModuleGetFunction", _helpers(), name.encode())


@cache
def _helpers() -> Any:
    return gpu().new("cuModuleLoadData", Path(__file__).with_name("helpers.ptx").read_bytes())


@cache
def _tally() -> Memory:
    return Memory(16)


def rounded(values: Any, dtype: Dtype) -> Array:
    return np.asarray(values).astype(NUMPY_TYPES[dtype]).astype(np.float64)


def _bits(values: Array, dtype: Dtype) -> NDArray[np.int32]:
    with np.errstate(all="ignore"):
        return values.astype(NUMPY_TYPES[dtype]).view(f"i{SIZES[dtype]}").astype(np.int32)


def ordered_bounds(expected: Bounded, dtype: Dtype) -> NDArray[np.int32]:
    """What each element may round to, as integers that are ordered like the floats."""
    largest = 2 ** (SIZES[dtype] * 8 - 1) - 1
    with np.errstate(invalid="ignore"):
        ends = np.stack([expected.value - expected.error, expected.value + expected.error], -1)
    bits = _bits(ends, dtype)
    bounds = np.where(bits < 0, -(bits & largest), bits)
    # Near the edge of a function's domain anything but poison is right; past it, only NaN.
    bounds[np.isnan(ends).any(axis=-1)] = (1 - largest, largest)
    infinity = int(_bits(np.array([np.inf]), dtype)[0])
    bounds[np.isnan(expected.value) & np.isfinite(expected.error)] = (infinity + 1, largest)
    return bounds.astype(np.int32)


class Expectation:
    """The bounds of a pattern, on the GPU."""

    def __init__(self, expected: Bounded, dtype: Dtype) -> None:
        self.expected = expected
        self.bounds = Memory.holding(ordered_bounds(expected, dtype))


class Matrix:
    def __init__(
        self,
        shape: tuple[int, int],
        dtype: Dtype,
        strides: tuple[int, int] | None = None,
        shift: int = 0,
    ) -> None:
        """`strides`, and the `shift` from an aligned address, count elements."""
        self.shape, self.dtype, self.size = shape, dtype, SIZES[dtype]
        self.strides = strides or (shape[1], 1)
        last = sum((count - 1) * stride for count, stride in zip(shape, self.strides, strict=True))
        self.span = (last + 1) * self.size if min(shape) else 0
        self.start = GUARD_BYTES + shift * self.size
        self.memory = Memory((self.start + self.span + GUARD_BYTES + 15) // 16 * 16)
        self.memory.fill(POISON)
        self.address = self.memory.address + self.start

    def fill(self, pattern: Array) -> "Matrix":
        """Repeats `pattern` over the matrix."""
        if pattern.size:
            words = Memory.holding(_bits(pattern, self.dtype))
            self._visit(words, pattern.shape, 0)
            gpu().synchronise()
        return self

    def read(self) -> Array:
        data = self.memory.download(self.start, self.span).view(NUMPY_TYPES[self.dtype])
        strides = [stride * self.size for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data, self.shape, strides).astype(np.float64)

    def check(self, expectation: Expectation) -> str | None:
        """Says what is wrong, if anything. Leaves the matrix poisoned again."""
        tally, expected = _tally(), expectation.expected
        tally.upload(np.array([0, -1], np.int64))
        self._visit(expectation.bounds, expected.value.shape, tally.address)
        wrong, first = map(int, tally.download(0, 16).view(np.uint64))
        if wrong:
            row, col = divmod(first, self.shape[1])
            offset = self.start + (row * self.strides[0] + col * self.strides[1]) * self.size
            got = self.memory.download(offset, self.size).view(NUMPY_TYPES[self.dtype])[0]
            want = expected.value[row % expected.value.shape[0], col % expected.value.shape[1]]
            self.memory.fill(POISON)
            return f"has {wrong} wrong elements; [{row}, {col}] is {float(got):g}, not {want:g}"
        return None if self.is_poison() else "has bytes written outside its elements"

    def is_poison(self) -> bool:
        """Whether every byte is, guards included. Makes it so."""
        tally, chunks = _tally(), self.memory.size // 16
        tally.fill(0)
        arguments = (self.memory.address, chunks, tally.address)
        gpu().launch(helper("count_touched"), (-(-chunks // 256), 1), 256, *arguments)
        touched = bool(tally.download(0, 8).any())
        if touched:
            self.memory.fill(POISON)
        return not touched

    def _visit(self, pattern: Memory, period: tuple[int, ...], tally: int) -> None:
        (rows, cols), strides = self.shape, [stride * self.size for stride in self.strides]
        grid = (-(-cols // 256), min(rows, 1024))
        arguments = (self.address, rows, cols, *strides, self.size, pattern.address, *period, tally)
        gpu().launch(helper("visit"), grid, 256, *arguments)
