"""This module makes up a case's integer operands: its head counts and its index lists.

It also checks the outputs whose rows those lists scatter, which are a KV cache and a scattered D.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotgemm.binding.calls import Strided
from aotgemm.check.bounds import first_wrong, is_integer
from aotgemm.check.intervals import Array, Bounded
from aotgemm.check.matrix import STRAY_WRITE, Matrix, count_poisoned
from aotgemm.check.patterns import PERIOD_M, TABLE_ROWS, VARIETIES
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import A, CacheSlots, D, Heads, Program

_BLOCK_SIZE = 5  # the tokens in one block of a paged cache


class Indexes:
    """`values` holds the value of each integer operand and of each index list, by slot."""

    def __init__(self, program: Program, shape: Shape, rows: Sequence[range]) -> None:
        """`rows` has the rows of each group."""
        self.program = program
        self.rows = rows
        self.values: dict[int, Any] = {}
        self._random = np.random.default_rng(0)
        # For each variety, the row of a gathered A that holds each row of its pattern.
        self._source_rows = self._random.permutation(VARIETIES * PERIOD_M).reshape(VARIETIES, -1)

        if program.heads:
            self._add_head_counts(program.heads, shape.n)
        if tables := program.slots("table"):
            self._add_positions(program.operands[tables[0]], shape.m)
        if program.gathers:
            self._add_gather_index(shape.m)
        if program.scatters:
            self._set_index(program.operands[D], self._destinations(shape.m, capacity=shape.m))
        if caches := program.slots("cache"):
            self._add_cache_mapping(CacheSlots.starting_at(caches[0]), shape.m)

    def _add_head_counts(self, heads: Heads, n: int) -> None:
        """Shares the heads out. A single head is q's, and of two the second is k's."""
        total = n // heads.dim
        self._kv_heads = max(1, total // 5) if total > 1 else 0
        kv_sections = 2 if total > 2 else 1
        self.values[heads.counts] = total - self._kv_heads * kv_sections
        self.values[heads.counts + 1] = self._kv_heads

    def _add_positions(self, table: Operand, m: int) -> None:
        positions = self._random.integers(0, TABLE_ROWS, PERIOD_M)
        # Two positions lie just outside the table, one at either end.
        positions[70] = -1
        positions[90] = TABLE_ROWS
        self._set_index(table, np.resize(positions, m), row_count=TABLE_ROWS)

    def _add_gather_index(self, m: int) -> None:
        index = np.zeros(m, int)
        for group, rows in enumerate(self.rows):
            source_rows = self._source_rows[group % VARIETIES]
            index[rows.start : rows.stop] = np.resize(source_rows, len(rows))
        self._set_index(self.program.operands[A], index, row_count=self._source_rows.size)

    def _add_cache_mapping(self, slots: CacheSlots, m: int) -> None:
        self._cache_slots = slots
        self._cache_blocks = m // _BLOCK_SIZE + 2
        capacity = self._cache_blocks * _BLOCK_SIZE
        self.values[slots.block_size] = _BLOCK_SIZE
        self.values[slots.blocks] = self._cache_blocks
        self.values[slots.slot_mapping] = self._destinations(m, capacity)

    def _set_index(self, operand: Operand, index: NDArray[Any], row_count: int = 0) -> None:
        """Sets the list that picks an operand's rows, and the integer that counts them."""
        if operand.index:
            self.values[operand.index] = index
        if operand.row_count:
            self.values[operand.row_count] = row_count

    def _destinations(self, m: int, capacity: int) -> NDArray[Any]:
        """Returns where each of `m` rows goes. Some are out of range, and have to be skipped."""
        destinations = self._random.permutation(capacity)[:m]
        destinations[3::11] = -1
        destinations[5::23] = capacity
        return destinations

    def gather_source(self, patterns: Sequence[Array]) -> Array:
        """Returns the rows of A, or of its scales, from which the index gathers these patterns."""
        source = np.ones((self._source_rows.size, patterns[0].shape[1]))
        for rows, pattern in zip(self._source_rows, patterns, strict=False):
            source[rows[: len(pattern)]] = pattern
        return source

    def new_cache(self, operand: Operand, heads_first: bool) -> tuple[Matrix, Strided]:
        """Allocates a cache with one row for each block, and returns it with its argument.

        In the two usual layouts, a block is [head, token, dim] or [token, head, dim].
        """
        head_dim = operand.axes[1].times
        # A gap follows each head of v, so that the strides of k and v differ.
        head_pitch = head_dim + (16 if operand.name == "v_cache" else 0)
        block_stride = _BLOCK_SIZE * self._kv_heads * head_pitch
        if heads_first:
            token_stride, head_stride = head_pitch, _BLOCK_SIZE * head_pitch
        else:
            token_stride, head_stride = self._kv_heads * head_pitch, head_pitch
        matrix = Matrix((self._cache_blocks, max(block_stride, 1)), operand.dtype)
        return matrix, Strided(matrix.address, token_stride, head_stride, block_stride)

    def scatter_fault(
        self, slot: int, matrix: Matrix, argument: Strided, expected: Sequence[Bounded]
    ) -> str | None:
        """Says what is wrong with a cache or a scattered D, if anything is.

        `argument` is what the call took for it, and `expected` has a pattern for each variety.
        """
        operand = self.program.operands[slot]
        is_cache = not operand.index
        all_destinations = self.values[operand.index or self._cache_slots.slot_mapping]
        capacity = matrix.shape[0] * (_BLOCK_SIZE if is_cache else 1)

        offsets_by_group = []
        wanted_by_group = []
        for group, rows in enumerate(self.rows):
            pattern = expected[group % VARIETIES]
            destinations = all_destinations[rows.start : rows.stop]
            (written_rows,) = np.nonzero((destinations >= 0) & (destinations < capacity))
            if is_cache:
                width = pattern.value.shape[1]
                offsets = _cache_offsets(operand, argument, destinations[written_rows], width)
            else:
                offsets = matrix.offsets(destinations[written_rows])
            offsets_by_group.append(offsets)
            wanted_by_group.append(_repeated(pattern, written_rows, width=offsets.shape[1]))

        got, rest_is_poison = matrix.take(np.concatenate(offsets_by_group))
        if fault := first_wrong(got, _concatenated(wanted_by_group), operand.dtype):
            return fault
        # Poison reads as a NaN, so that comparison misses an unwritten element where a NaN is due.
        if not is_integer(operand.dtype) and (unwritten := count_poisoned(got)):
            return f"has {unwritten} elements that were not written"
        return None if rest_is_poison else STRAY_WRITE


def _cache_offsets(
    cache: Operand, argument: Strided, destinations: NDArray[Any], width: int
) -> NDArray[Any]:
    """Returns the offset in a cache of each element of the tokens at these destinations."""
    block, token = np.divmod(destinations, _BLOCK_SIZE)
    head, column_in_head = np.divmod(np.arange(width), cache.axes[1].times)
    token_starts = block * argument.batch_stride + token * argument.row_stride
    return np.asarray(np.add.outer(token_starts, head * argument.col_stride + column_in_head))


def _repeated(pattern: Bounded, rows: NDArray[Any], width: int) -> Bounded:
    """Returns these rows of a matrix that is `width` wide and repeats the pattern."""
    period_rows, period_cols = pattern.value.shape
    index = np.ix_(rows % period_rows, np.arange(width) % max(period_cols, 1))
    return pattern.map(lambda array: array[index])


def _concatenated(blocks: Sequence[Bounded]) -> Bounded:
    by_field = zip(*(block.arrays for block in blocks), strict=True)
    return Bounded(*(np.concatenate(arrays) for arrays in by_field))
