"""Where in D a thread's accumulators belong."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from cutlass import Boolean, Int32, Int64

from aotgemm.kernels.hopper.code.cta import Block
from aotgemm.kernels.hopper.code.scheduler import Assignment
from aotgemm.kernels.hopper.geometry import Geometry

T = TypeVar("T")


class Element(NamedTuple):
    """One of a thread's accumulators, by its distance from the thread's first."""

    row: int
    col: int


@dataclass(frozen=True)
class SubTile:
    """The part of a tile that a warpgroup takes through the epilogue at once."""

    number: int
    block: int
    row: int
    col: int
    cols: int

    @property
    def elements(self) -> list[Element]:
        """In the accumulators' order."""
        return [
            Element(self.row + row, self.col + eighth + col)
            for eighth in range(0, self.cols, 8)
            for row in (0, 8)
            for col in (0, 1)
        ]


def sub_tiles(geometry: Geometry) -> list[SubTile]:
    places = [
        (block, col)
        for block in range(geometry.out_blocks)
        for col in range(0, geometry.own_cols, geometry.sub_cols)
    ]
    return [
        SubTile(number, block, block * 64 * geometry.sharing, col, geometry.sub_cols)
        for number, (block, col) in enumerate(places)
    ]


class Fragment:
    def __init__(self, block: Block, work: Assignment) -> None:
        self.block, self.work, geometry = block, work, block.geometry
        self.row_end, self.col_end = self.swapped(work.m_end, block.n)
        self.group_row, self.group_col = self.swapped(work.m, work.n)
        if geometry.sharing > 1:
            self.group_row += block.group * 64
        if geometry.owners > 1:
            self.group_col += block.rank_k * geometry.own_cols
        self.row_in_group = (block.warp & 3) * 16 + (block.lane >> 2)
        self.col_in_group = (block.lane & 3) * 2
        self.row = self.group_row + self.row_in_group
        self.col = self.group_col + self.col_in_group

    def swapped(self, first: T, second: T) -> tuple[T, T]:
        """From (M, N) to wgmma's (rows, columns), or back."""
        return (second, first) if self.block.tile.swap_ab else (first, second)

    def address(self, slot: int, row: Int32 | None, col: Int32 | None) -> Int64:
        return self.block.address(slot, self.work.batch, *self.swapped(row, col))

    def has_row(self, row: int) -> Boolean:
        return self.row_end - self.row > row

    def has_col(self, col: int) -> Boolean:
        return self.col_end - self.col > col
