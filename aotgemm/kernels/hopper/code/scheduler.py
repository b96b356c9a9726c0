"""Which tiles of D, and which part of K, a block works on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import cutlass
import cutlass.cute as cute
from cutlass import Int32

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.cta import Block
from aotgemm.kernels.hopper.code.flow import ceil_div, divide, loop, select, unless, when
from aotgemm.kernels.hopper.code.groups import find_group


class Assignment(NamedTuple):
    turn: Int32  # how many tiles the block had before this one
    m: Int32  # the tile's first row of D
    n: Int32  # and its first column
    batch: Int32  # its matrix, or its group
    m_end: Int32  # where that one's rows end
    units_m: Int32  # and how many clusters it takes to cover them


class Scheduler:
    """In a grouped op, only a whole warp may ask for a tile."""

    def __init__(self, block: Block) -> None:
        self.block, self.batching = block, block.program.batching
        tile = block.tile
        self.unit_rows = tile.m * tile.cluster[0]
        self.units_m = ceil_div(block.m, self.unit_rows)
        self.units_n = ceil_div(block.n, block.geometry.out_n * tile.cluster[1])
        self.turns = self._count_turns()
        k_tiles = ceil_div(block.k, tile.k)
        self.first_k_tile = divide(k_tiles * block.rank_k, tile.split_k)[0]
        self.k_tiles = divide(k_tiles * (block.rank_k + 1), tile.split_k)[0] - self.first_k_tile
        self._first_place = [ptx.pinned(value) for value in self._place(Int32(0))]
        self.first = self._assignment(Int32(0), self._first_place)

    def _count_turns(self) -> Int32:
        block, rows = self.block, self.units_m
        if self.batching == "grouped":
            cute.arch.griddepcontrol_wait()
            rows = find_group(block, Int32(0)).all_units
        elif not block.geometry.persistent:
            return Int32(1)
        elif self.batching == "strided":
            rows *= block.arg("batch")
        return divide(rows * self.units_n - block.cluster + block.clusters - 1, block.clusters)[0]

    @contextmanager
    def each_tile(self, first: Int32 | int = 0, step: int = 1) -> Iterator[Assignment]:
        if self.block.geometry.persistent:
            with loop(first, self.turns, step) as turn:
                place = unless(turn == 0, self._first_place, lambda: self._place(turn))
                yield self._assignment(turn, place)
        else:
            with when(self.turns > first):
                yield self.first

    def _assignment(self, turn: Int32, place: list[Int32]) -> Assignment:
        unbatched = [Int32(0), self.block.m, self.units_m]
        return Assignment(turn, *place, *unbatched[len(place) - 2 :])

    def _place(self, turn: Int32) -> list[Int32]:
        """As many of an assignment's fields, from `m` on, as differ from tile to tile."""
        index = self.block.cluster + turn * self.block.clusters
        if self.batching == "none":
            return self._origin(index, self.units_m)
        if self.batching == "strided":
            batch, index = divide(index, self.units_m * self.units_n)
            return [*self._origin(index, self.units_m), batch]
        group = find_group(self.block, divide(index, self.units_n)[0])
        units_m = cutlass.max(ceil_div(group.end - group.first_row, self.unit_rows), 1)
        m, n = self._origin(
            select(group.end > 0, index - group.units_before * self.units_n, Int32(0)), units_m
        )
        return [group.first_row + m, n, group.number, group.end, units_m]

    def _origin(self, index: Int32, units_m: Int32) -> list[Int32]:
        """Walks down a band of rows before it moves along N, and turns back at the band's end.

        So blocks that run together share rows of A and of W, and find them in L2.
        """
        block, tile = self.block, self.block.tile
        band = cutlass.min(block.arg("band"), units_m)
        number, place = divide(index, band * self.units_n)
        unit_n, row = divide(place, cutlass.min(band, units_m - number * band))
        unit_n = select((number & 1) == 1, self.units_n - 1 - unit_n, unit_n)
        return [
            ((number * band + row) * tile.cluster[0] + block.rank_m) * tile.m,
            (unit_n * tile.cluster[1] + block.rank_n) * block.geometry.out_n,
        ]
