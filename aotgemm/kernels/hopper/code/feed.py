"""The TMA copies that bring one operand's part of a tile into the ring."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import cutlass
from cutlass import Boolean, Int32, Int64

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.cta import Block
from aotgemm.kernels.hopper.code.flow import ceil_div, select, when
from aotgemm.kernels.hopper.code.scheduler import Assignment
from aotgemm.ir.program import A
from aotgemm.kernels.hopper.geometry import SLAB_BYTES

# Whether there is a box, its offset in a slab, and its two coordinates.
Boxes = Iterator[tuple[Boolean, Int32, Int32, Int32]]


class Feed(ABC):
    """The blocks of a cluster that share the operand each copy a part, for all of them."""

    map: Int64
    slab_bytes: Int32  # that arrive in this block

    def __init__(self, block: Block, slot: int, work: Assignment, policy: Int64) -> None:
        self.block, self.slot, self.policy = block, slot, policy
        geometry, tile = block.geometry, block.tile
        along_m, along_n = tile.cluster
        if slot == A:
            self.first, self.end, self.rows = work.m, work.m_end, tile.m
            self.place, peers, spacing = block.rank_n, along_n, along_m
            self.base, self.slab_rows = block.ring, tile.m
        else:
            self.first, self.end, self.rows = work.n, block.n, geometry.out_n
            self.place, peers, spacing = block.rank_m, along_m, 1
            before = tile.stages * geometry.a_stage_bytes
            before += block.program.weights.index(slot) * self.rows * SLAB_BYTES
            self.base, self.slab_rows = block.ring + before, tile.n
        self.box, self.batch = geometry.box(slot), block.batch_coordinate(slot, work.batch)
        self.present = cutlass.max(cutlass.min(self.end - self.first, self.rows), 0)
        mask = sum(1 << (peer * spacing) for peer in range(peers))
        self.receivers = Int32(mask) << (block.rank - self.place * spacing) if peers > 1 else None

    @abstractmethod
    def boxes(self, k: Int32) -> Boxes: ...

    def copy(self, k_tile: Int32, stage: Int32, barrier: Int32) -> None:
        geometry = self.block.geometry
        for slab in range(geometry.slabs):
            target = self.base + (stage * geometry.slabs + slab) * (self.slab_rows * SLAB_BYTES)
            for exists, offset, *at in self.boxes(self._k(k_tile, slab)):
                with when(exists):
                    at += self.batch
                    ptx.tma_load(
                        target + offset, self.map, at, barrier, self.policy, self.receivers
                    )

    def prefetch(self, k_tile: Int32) -> None:
        for slab in range(self.block.geometry.slabs):
            for exists, _, *at in self.boxes(self._k(k_tile, slab)):
                with when(exists):
                    ptx.tma_prefetch(self.map, at + self.batch)

    def _k(self, k_tile: Int32, slab: int) -> Int32:
        return k_tile * self.block.tile.k + slab * self.block.geometry.slab_k


class RowFeed(Feed):
    """For an operand that is contiguous along K. The blocks share out its rows.

    TMA takes several times longer to zero a row that is out of bounds than to copy a real one. So
    the last rows come through a map with a shorter box, and the rest of the stage keeps what it
    had: it reaches only sums that are never used. Where a group ends, the next one's rows do that.
    """

    def __init__(self, block: Block, slot: int, work: Assignment, policy: Int64) -> None:
        super().__init__(block, slot, work, policy)
        rows = self.box.rows
        self.row = self.first + self.place * rows
        if block.geometry.has_edge(slot):
            whole = self.end - self.row >= rows
            self.map = select(whole, block.arg("body", slot), block.arg("edge", slot))
            self.slab_bytes = self.present * SLAB_BYTES
        else:
            self.map = block.arg("map", slot)
            self.slab_bytes = ceil_div(self.present, rows) * (rows * SLAB_BYTES)

    def boxes(self, k: Int32) -> Boxes:
        yield self.row < self.end, self.place * (self.box.rows * SLAB_BYTES), k, self.row


class ColumnFeed(Feed):
    """For a transposed operand, whose tile is strips side by side. The blocks share out K."""

    def __init__(self, block: Block, slot: int, work: Assignment, policy: Int64) -> None:
        super().__init__(block, slot, work, policy)
        self.map = block.arg("columns", slot)
        self.slab_bytes = ceil_div(self.present, self.box.cols) * (self.box.cols * SLAB_BYTES)

    def boxes(self, k: Int32) -> Boxes:
        depth, width = self.box
        in_strip = self.place * (depth * width * self.block.program.operands[self.slot].size)
        for strip in range(0, self.rows, width):
            offset = strip * SLAB_BYTES + in_strip
            yield self.present > strip, offset, self.first + strip, k + self.place * depth


def feed(block: Block, slot: int, work: Assignment, policy: Int64) -> Feed:
    kind = ColumnFeed if block.program.transposed(slot) else RowFeed
    return kind(block, slot, work, policy)
