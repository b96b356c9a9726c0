"""A case's head counts and index lists, and the check of the outputs that those scatter."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotgemm.binding.calls import Strided
from aotgemm.check.bounds import first_wrong
from aotgemm.check.intervals import Array, Bounded
from aotgemm.check.matrix import Matrix
from aotgemm.check.patterns import PERIOD_M, TABLE_ROWS, VARIETIES
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import A, CacheSlots, D, Program

_BLOCK_SIZE = 5


class Indexes:
    """`values` has each integer and each list by its slot. `rows` are those of each group."""

    def __init__(self, program: Program, shape: Shape, rows: Sequence[range]) -> None:
        self.program, self.rows, (m, n, _, _) = program, rows, shape
        self.values: dict[int, Any] = {}
        self._random = np.random.default_rng(0)
        self._sources = self._random.permutation(VARIETIES * PERIOD_M).reshape(VARIETIES, -1)
        if program.heads:
            heads = n // program.heads.dim
            self.kv_heads = max(1, heads // 5) if heads > 1 else 0
            q_heads = heads - self.kv_heads * (2 if heads > 2 else 1)
            self.values |= {program.heads.counts: q_heads, program.heads.counts + 1: self.kv_heads}
        for table in (program.operands[slot] for slot in program.slots("table")[:1]):
            positions = self._random.integers(0, TABLE_ROWS, PERIOD_M)
            positions[[70, 90]] = -1, TABLE_ROWS
            self._set(table, np.resize(positions, m), TABLE_ROWS)
        if program.gathers:
            index = np.zeros(m, int)
            for group, own in enumerate(rows):
                index[own.start : own.stop] = np.resize(self._sources[group % VARIETIES], len(own))
            self._set(program.operands[A], index, self._sources.size)
        if program.scatters:
            self._set(program.operands[D], self._scattered(m, m))
        for first in program.slots("cache")[:1]:
            self.cache = CacheSlots.starting_at(first)
            self.blocks = m // _BLOCK_SIZE + 2
            self.values |= {self.cache.block_size: _BLOCK_SIZE, self.cache.blocks: self.blocks}
            self.values[self.cache.slot_mapping] = self._scattered(m, self.blocks * _BLOCK_SIZE)

    def _set(self, operand: Operand, index: NDArray[Any], count: int = 0) -> None:
        given = ((operand.index, index), (operand.row_count, count))
        self.values |= {slot: value for slot, value in given if slot}

    def _scattered(self, m: int, room: int) -> NDArray[Any]:
        """Some lie before the first place or past the last, and have to be skipped."""
        places = self._random.permutation(room)[:m]
        places[3::11], places[5::23] = -1, room
        return places

    def gathered(self, patterns: Sequence[Array]) -> Array:
        """The rows of A, or of its scales, from which the index makes each group's pattern."""
        rows = np.ones((self._sources.size, patterns[0].shape[1]))
        for places, pattern in zip(self._sources, patterns, strict=False):
            rows[places[: len(pattern)]] = pattern
        return rows

    def new_cache(self, operand: Operand, heads_first: bool) -> tuple[Matrix, Strided]:
        """In one of the two usual layouts; k's and v's strides differ, by a gap after each head."""
        pitch = operand.axes[1].times + (16 if operand.name == "v_cache" else 0)
        block = _BLOCK_SIZE * self.kv_heads * pitch
        strides = (pitch, _BLOCK_SIZE * pitch) if heads_first else (self.kv_heads * pitch, pitch)
        matrix = Matrix((self.blocks, max(block, 1)), operand.dtype)
        return matrix, Strided(matrix.address, *strides, block)

    def fault(
        self, slot: int, matrix: Matrix, passed: Strided, expected: Sequence[Bounded]
    ) -> str | None:
        """Of a cache or a scattered D. `expected` has a pattern for each variety."""
        operand, offsets, wanted = self.program.operands[slot], [], []
        for group, own in enumerate(self.rows):
            pattern = expected[group % VARIETIES]
            places = self.values[operand.index or self.cache.slot_mapping][own.start : own.stop]
            room = matrix.shape[0] * (1 if operand.index else _BLOCK_SIZE)
            (kept,) = np.nonzero((places >= 0) & (places < room))
            height, width = pattern.value.shape
            if operand.index:
                offsets.append(matrix.offsets(places[kept]))
            else:
                block, token = np.divmod(places[kept], _BLOCK_SIZE)
                head, col = np.divmod(np.arange(width), operand.axes[1].times)
                starts = block * passed.batch_stride + token * passed.row_stride
                offsets.append(np.add.outer(starts, head * passed.col_stride + col))
            picks = np.ix_(kept % height, np.arange(offsets[-1].shape[1]) % max(width, 1))
            wanted.append([part[picks] for part in vars(pattern).values()])
        got, rest_is_poison = matrix.take(np.concatenate(offsets))
        bounds = Bounded(*map(np.concatenate, zip(*wanted, strict=True)))
        outside = None if rest_is_poison else "has bytes written outside its elements"
        return first_wrong(got, bounds, operand.dtype) or outside
