"""These are strided matrices on the GPU, with poison around them and in their gaps.

The `visit` kernel of support.ptx fills a matrix by repeating a small pattern, and compares one
with a small pattern of bounds. So a large matrix never has to cross to or from the host.
"""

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

POISON = 0xFF  # this byte makes a NaN in every floating type, and -1 in every integer type
GUARD_BYTES = 4096  # of poison, before and after each allocation's matrices
STRAY_WRITE = "has bytes written outside its elements"

_THREADS = 256


@cache
def _counters() -> Memory:
    """Returns the two 64-bit words in which the support kernels report what they found."""
    return Memory(16)


def count_poisoned(elements: NDArray[Any]) -> int:
    """Counts the elements, as `Matrix.take` returns them, whose bytes are all poison."""
    return int((elements.view(f"i{elements.itemsize}") == -1).sum())


class Expectation:
    """The bounds of an output's pattern. They are copied to the GPU when they are first needed."""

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
    """A matrix that starts `start` bytes into some memory.

    `strides` count elements. `size` is the bytes of one element, and `span` the bytes from the
    first element to the end of the last.
    """

    def __init__(
        self,
        memory: Memory,
        start: int,
        shape: tuple[int, int],
        strides: tuple[int, int],
        dtype: Dtype,
    ) -> None:
        self.memory = memory
        self.start = start
        self.address = memory.address + start
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.size = bytes_of(dtype)
        self.span = _elements_spanned(shape, strides) * self.size

    def fill(self, pattern: Array, *others: "View") -> Self:
        """Repeats `pattern` over this matrix, and over each of the others."""
        if pattern.size:
            words = Memory.holding(bits(pattern, self.dtype))
            views: list[View] = [self, *others]
            for view in views:
                view._visit(words, pattern.shape, counters_address=0)
            gpu().synchronise()  # the kernels read `words`, which is freed on return
        return self

    def write_list(self, values: NDArray[Any]) -> Self:
        """Writes values to one contiguous row. Unlike `fill`, it takes 64-bit elements."""
        if values.size:
            self.memory.upload(values.astype(NUMPY_TYPES[self.dtype]), self.start)
        return self

    def read_bits(self) -> NDArray[Any]:
        data = self.memory.download(self.start, self.span).view(f"u{self.size}")
        byte_strides = [stride * self.size for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data, self.shape, byte_strides).copy()

    def read(self) -> Array:
        return np.asarray(self.read_bits().view(NUMPY_TYPES[self.dtype]), np.float64)

    def poison(self) -> None:
        """Poisons the whole allocation, and not only this view."""
        self.memory.fill(POISON)

    def compare(self, expectation: Expectation) -> str | None:
        """Says which elements are wrong, if any. Poisons the right ones."""
        expected = expectation.expected.value
        counters = _counters()
        counters.fill(0)
        self._visit(expectation.bounds, expected.shape, counters.address)
        wrong, inverted_index = map(int, counters.download(0, 16).view(np.uint64))
        if not wrong:
            return None
        # The kernel reports the first wrong element's index with all its bits inverted.
        row, col = divmod(2**64 - 1 - inverted_index, self.shape[1])
        offset = self.start + (row * self.strides[0] + col * self.strides[1]) * self.size
        got = self.memory.download(offset, self.size).view(NUMPY_TYPES[self.dtype])[0]
        wanted = expected[row % expected.shape[0], col % expected.shape[1]]
        return f"has {wrong} wrong elements; [{row}, {col}] is {float(got):g}, not {wanted:g}"

    def _visit(self, pattern: Memory, period: tuple[int, ...], counters_address: int) -> None:
        """Launches `visit`, which compares if it is given counters, and otherwise fills."""
        if not self.span:
            return
        rows, cols = self.shape
        row_stride, col_stride = self.strides
        grid = (-(-cols // _THREADS), min(rows, 1024))
        arguments = (
            self.address,
            rows,
            cols,
            row_stride * self.size,
            col_stride * self.size,
            self.size,
            magnitude_mask(self.dtype),
            pattern.address,
            *period,
            counters_address,
        )
        gpu().launch(support_kernel("visit"), grid, _THREADS, *arguments)


class Matrix(View):
    """An allocation that holds a batch of `count` matrices. As a view, it is the first of them.

    `all_bytes` is the span of the whole batch.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        dtype: Dtype,
        strides: tuple[int, int] | None = None,
        shift: int = 0,
        count: int = 1,
        gap: int = 0,
    ) -> None:
        """The first matrix lies `shift` elements past an aligned address, and `gap` elements lie
        between one matrix and the next. Without `strides`, the rows are contiguous."""
        strides = strides or (shape[1], 1)
        size = bytes_of(dtype)
        pitch = max(length * stride for length, stride in zip(shape, strides, strict=True))
        self.batch_stride = pitch + gap if count > 1 else 0
        self.all_bytes = _elements_spanned((count, *shape), (self.batch_stride, *strides)) * size
        start = GUARD_BYTES + shift * size
        end = start + max(self.all_bytes, 1) + GUARD_BYTES
        memory = Memory((end + 15) // 16 * 16)  # `is_poison` reads chunks of 16 bytes
        memory.fill(POISON)
        super().__init__(memory, start, shape, strides, dtype)

    @property
    def strided(self) -> Strided:
        return Strided(self.address, *self.strides, self.batch_stride)

    def view(self, index: int, rows: range | None = None) -> View:
        """Returns one matrix of the batch, or some of that matrix's rows."""
        if rows is None:
            rows = range(self.shape[0])
        start = self.start + (index * self.batch_stride + rows.start * self.strides[0]) * self.size
        return View(self.memory, start, (len(rows), self.shape[1]), self.strides, self.dtype)

    def check(self, views: list[tuple[View, Expectation]]) -> str | None:
        """Says what is wrong in these views or around them. Leaves everything poisoned again."""
        for index, (view, expectation) in enumerate(views):
            if fault := view.compare(expectation):
                self.poison()
                return f"{fault} (in part {index} of the batch)" if len(views) > 1 else fault
        # `compare` has poisoned the right elements, so any other byte is from a stray write.
        return None if self.is_poison() else STRAY_WRITE

    def take(self, offsets: NDArray[Any]) -> tuple[NDArray[Any], bool]:
        """Returns the elements at these offsets from the first one, and whether all other bytes
        are poison. Leaves everything poisoned."""
        words = self.memory.download(0, self.memory.size).view(f"i{self.size}")
        elements = words[self.start // self.size :]
        taken = elements[offsets]
        elements[offsets] = -1  # poison, which also changes `words`
        self.poison()
        return taken.view(NUMPY_TYPES[self.dtype]), bool((words == -1).all())

    def offsets(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Returns the offset of each element of these rows, as `take` wants them."""
        cols = np.arange(self.shape[1])
        return np.asarray(rows[:, None] * self.strides[0] + cols * self.strides[1])

    def is_poison(self) -> bool:
        """Says whether every byte is poison, guards included. Leaves everything poisoned."""
        counters = _counters()
        counters.fill(0)
        chunks = self.memory.size // 16
        grid = (-(-chunks // _THREADS), 1)
        arguments = (self.memory.address, chunks, counters.address)
        gpu().launch(support_kernel("count_touched"), grid, _THREADS, *arguments)
        touched = bool(counters.download(0, 8).any())
        if touched:
            self.poison()
        return not touched


class Pointers:
    """An array on the GPU with the addresses of some views, each moved on by `shift` bytes."""

    def __init__(self, views: Sequence[View], shift: int = 0) -> None:
        # An unused first word leaves the array aligned to 8 bytes, and not to 16.
        addresses = np.array([0, *(view.address + shift for view in views)], np.uint64)
        self._memory = Memory.holding(addresses)
        first = views[0]
        # In place of a batch stride, the call takes the addresses' alignment, in elements.
        alignment = 1 if (addresses % 16).any() else 16 // first.size
        self.strided = Strided(self._memory.address + 8, *first.strides, alignment)
