"""Which tiles of D, and which part of K, a block works on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cutlass
from cutlass import Boolean, Int32

from aotgemm.backends.cute import ptx
from aotgemm.backends.cute.block import Block
from aotgemm.backends.cute.flow import ceil_div, divide, loop, select, unless, when


@dataclass(frozen=True)
class Assignment:
    turn: Int32  # how many tiles the block had before this one
    m: Int32  # the tile's first row of D
    n: Int32  # and its first column


class Scheduler:
    def __init__(self, block: Block) -> None:
        self.block = block
        tile = block.tile
        self.units_m = ceil_div(block.m, tile.m * tile.cluster[0])
        self.units_n = ceil_div(block.n, block.geometry.out_n * tile.cluster[1])
        self.turns = Int32(1)
        if block.geometry.persistent:
            left = self.units_m * self.units_n - block.cluster
            self.turns = divide(left + block.clusters - 1, block.clusters)[0]
        k_tiles = ceil_div(block.k, tile.k)
        self.first_k_tile = divide(k_tiles * block.rank_k, tile.split_k)[0]
        self.k_tiles = divide(k_tiles * (block.rank_k + 1), tile.split_k)[0] - self.first_k_tile
        self.first = Assignment(Int32(0), *map(ptx.pinned, self._origin(Int32(0))))

    @contextmanager
    def each_tile(self, first: Int32 | int = 0, step: int = 1) -> Iterator[Assignment]:
        if self.block.geometry.persistent:
            with loop(first, self.turns, step) as turn:
                known = (self.first.m, self.first.n)
                yield Assignment(turn, *unless(turn == 0, known, lambda: self._origin(turn)))
        else:
            with when(first == 0):
                yield self.first

    def _origin(self, turn: Int32) -> tuple[Int32, Int32]:
        """Walks down a band of rows before it moves along N, and turns back at the band's end.

        So blocks that run together share rows of A and of W, and find them in L2.
        """
        block, tile = self.block, self.block.tile
        band = cutlass.min(block.arg("band"), self.units_m)
        number, place = divide(block.cluster + turn * block.clusters, band * self.units_n)
        unit_n, row = divide(place, cutlass.min(band, self.units_m - number * band))
        unit_n = select((number & 1) == 1, self.units_n - 1 - unit_n, unit_n)
        return (
            ((number * band + row) * tile.cluster[0] + block.rank_m) * tile.m,
            (unit_n * tile.cluster[1] + block.rank_n) * block.geometry.out_n,
        )

    def reads_weights_once(self) -> Boolean:
        return self.units_m == 1
