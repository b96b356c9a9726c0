"""Strided matrices on the GPU, in the middle of poison, filled and checked from small patterns."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from aotgemm.binding.calls import Strided
from aotgemm.check.bounds import NUMPY_TYPES, bits, magnitude_mask, ordered_bounds
from aotgemm.check.gpu import Memory, gpu, support_kernel
from aotgemm.check.intervals import Array, Bounded
from aotgemm.ir.dtypes import Dtype, bytes_of

POISON = 0xFF  # a NaN in every floating type
GUARD_BYTES = 4096


@cache
def _tally() -> Memory:
    return Memory(16)


class Expectation:
    """The bounds of a pattern, on the GPU."""

    def __init__(self, expected: Bounded, dtype: Dtype) -> None:
        self.expected = expected
        self._dtype = dtype

    @cached_property
    def bounds(self) -> Memory:
        return Memory.holding(ordered_bounds(self.expected, self._dtype))


def _elements_spanned(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    return last + 1 if min(shape) else 0


class View:
    """A matrix that starts `start` bytes into some memory."""

    def __init__(
        self,
        memory: Memory,
        start: int,
        shape: tuple[int, int],
        strides: tuple[int, int],
        dtype: Dtype,
    ) -> None:
        self.memory, self.start, self.address = memory, start, memory.address + start
        self.shape, self.strides, self.dtype, self.size = shape, strides, dtype, bytes_of(dtype)
        self.span = _elements_spanned(shape, strides) * self.size

    def fill(self, pattern: Array, *others: "View") -> Self:
        """Repeats `pattern` over this matrix, and over each of the others."""
        if pattern.size:
            words = Memory.holding(bits(pattern, self.dtype))
            for view in list[View]((self, *others)):
                view._visit(words, pattern.shape, 0)
            gpu().synchronise()
        return self

    def write_list(self, values: NDArray[Any]) -> Self:
        """Into one contiguous row. Unlike `fill`, it takes 64-bit elements."""
        if values.size:
            self.memory.upload(values.astype(NUMPY_TYPES[self.dtype]), self.start)
        return self

    def read_bits(self) -> NDArray[Any]:
        data = self.memory.download(self.start, self.span).view(f"u{self.size}")
        strides = [stride * self.size for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data, self.shape, strides).copy()

    def read(self) -> Array:
        return np.asarray(self.read_bits().view(NUMPY_TYPES[self.dtype]), np.float64)

    def poison(self) -> None:
        """The whole allocation."""
        self.memory.fill(POISON)

    def compare(self, expectation: Expectation) -> str | None:
        """Says which elements are wrong, if any. Poisons the right ones."""
        tally, expected = _tally(), expectation.expected
        tally.fill(0)
        self._visit(expectation.bounds, expected.value.shape, tally.address)
        wrong, inverted = map(int, tally.download(0, 16).view(np.uint64))
        if not wrong:
            return None
        row, col = divmod(2**64 - 1 - inverted, self.shape[1])
        offset = self.start + (row * self.strides[0] + col * self.strides[1]) * self.size
        got = self.memory.download(offset, self.size).view(NUMPY_TYPES[self.dtype])[0]
        want = expected.value[row % expected.value.shape[0], col % expected.value.shape[1]]
        return f"has {wrong} wrong elements; [{row}, {col}] is {float(got):g}, not {want:g}"

    def _visit(self, pattern: Memory, period: tuple[int, ...], tally: int) -> None:
        (rows, cols), strides = self.shape, [stride * self.size for stride in self.strides]
        matrix = (self.address, rows, cols, *strides, self.size, magnitude_mask(self.dtype))
        if self.span:
            grid = (-(-cols // 256), min(rows, 1024))
            gpu().launch(
                support_kernel("visit"), grid, 256, *matrix, pattern.address, *period, tally
            )


class Matrix(View):
    """An allocation with `count` matrices. As a view, it is the first."""

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: Dtype,
        strides: tuple[int, int] | None = None,
        shift: int = 0,
        count: int = 1,
        gap: int = 0,
    ) -> None:
        """`strides`, the `shift` from an aligned address and the `gap` between matrices count
        elements."""
        strides, size = strides or (shape[1], 1), bytes_of(dtype)
        pitch = max(length * stride for length, stride in zip(shape, strides, strict=True))
        self.batch_stride = pitch + gap if count > 1 else 0
        self.all_bytes = _elements_spanned((count, *shape), (self.batch_stride, *strides)) * size
        start = GUARD_BYTES + shift * size
        memory = Memory((start + max(self.all_bytes, 1) + GUARD_BYTES + 15) // 16 * 16)
        memory.fill(POISON)
        super().__init__(memory, start, shape, strides, dtype)

    @property
    def strided(self) -> Strided:
        return Strided(self.address, *self.strides, self.batch_stride)

    def part(self, index: int, rows: range | None = None) -> View:
        rows = range(self.shape[0]) if rows is None else rows
        start = self.start + (index * self.batch_stride + rows.start * self.strides[0]) * self.size
        return View(self.memory, start, (len(rows), self.shape[1]), self.strides, self.dtype)

    def check(self, parts: list[tuple[View, Expectation]]) -> str | None:
        """Says what is wrong in these parts or around them. Leaves everything poisoned again."""
        for index, (view, expectation) in enumerate(parts):
            if fault := view.compare(expectation):
                self.poison()
                return fault + (f" (in part {index} of the batch)" if len(parts) > 1 else "")
        return None if self.is_poison() else "has bytes written outside its elements"

    def take(self, offsets: NDArray[Any]) -> tuple[NDArray[Any], bool]:
        """The elements at these distances from the first, and whether all other bytes are poison.
        Leaves everything poisoned."""
        words = self.memory.download(0, self.memory.size).view(f"i{self.size}")
        own = words[self.start // self.size :]
        taken, own[offsets] = own[offsets], -1
        self.poison()
        return taken.view(NUMPY_TYPES[self.dtype]), bool((words == -1).all())

    def offsets(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Of each element of these rows."""
        cols = np.arange(self.shape[1])
        return np.asarray(rows[:, None] * self.strides[0] + cols * self.strides[1])

    def is_poison(self) -> bool:
        """Whether every byte is, guards included. Makes it so."""
        tally, chunks = _tally(), self.memory.size // 16
        tally.fill(0)
        arguments = (self.memory.address, chunks, tally.address)
        gpu().launch(support_kernel("count_touched"), (-(-chunks // 256), 1), 256, *arguments)
        touched = bool(tally.download(0, 8).any())
        if touched:
            self.poison()
        return not touched


class Pointers:
    """An array with the addresses of some views. It is aligned to 8 bytes, and not to 16."""

    def __init__(self, views: Sequence[View], shift: int = 0) -> None:
        addresses = np.array([0, *(view.address + shift for view in views)], np.uint64)
        self._memory, first = Memory.holding(addresses), views[0]
        alignment = 1 if (addresses % 16).any() else 16 // first.size
        self.strided = Strided(self._memory.address + 8, *first.strides, alignment)
