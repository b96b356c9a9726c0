"""Block scales. A warp of their own copies them beside each stage, whatever their strides."""

from collections.abc import Sequence
from typing import NamedTuple

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Float32, Int32, Int64

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.arithmetic import primitive
from aotgemm.kernels.hopper.code.cta import Block
from aotgemm.kernels.hopper.code.flow import divide, fold, select
from aotgemm.kernels.hopper.code.pipeline import Pipeline
from aotgemm.kernels.hopper.code.scheduler import Assignment, Scheduler
from aotgemm.ir.program import SCALE_BLOCK


def _address(block: Block, stage: Int32, slab: int, index: Int32 | int) -> Int32:
    """A slab has a scale for each row of A, then one for each segment of the weights."""
    geometry = block.geometry
    return block.scales + ((stage * geometry.slabs + slab) * geometry.slab_scales + index) * 4


class _Source(NamedTuple):
    """Lane l copies scales l, l + 32 and so on of one side."""

    first: Int64  # the address of this lane's first, for the first block of K
    along_k: Int64  # the bytes to the next block's
    along_lanes: Int64  # and to its next scale
    exists: list[Boolean]
    place: int  # of the side's first scale in a slab


def feed_scales(scheduler: Scheduler, pipeline: Pipeline) -> None:
    block = scheduler.block
    cute.arch.griddepcontrol_wait()
    with scheduler.each_tile() as work:
        sources = [_of_a(block, work)] if block.geometry.a_scales else []
        sources += [_of_weights(block, work)] if block.geometry.w_scales else []
        _feed_tile(scheduler, pipeline, work, sources)
    ptx.wait_for_copies()


def _feed_tile(
    scheduler: Scheduler, pipeline: Pipeline, work: Assignment, sources: list[_Source]
) -> None:
    """The addresses step from turn to turn. Computing them anew would hold the consumers up."""
    block, slabs = scheduler.block, scheduler.block.geometry.slabs

    def turn(k_tile: Int32, addresses: Sequence[Int64]) -> Sequence[Int64]:
        position = work.turn * scheduler.k_tiles + k_tile
        stage, left = (
            pipeline.stage(position),
            block.k - (scheduler.first_k_tile + k_tile) * block.tile.k,
        )
        pipeline.wait_until_empty(position)
        for slab in range(slabs):
            for source, address in zip(sources, addresses, strict=True):
                for i, exists in enumerate(source.exists):
                    target = _address(block, stage, slab, block.lane + source.place + 32 * i)
                    ptx.copy_word(target, address, exists)
                    address = ptx.advance(address, source.along_lanes)
            # A slab past the end of K multiplies zeros, by the last scales that there are.
            more = slab == slabs - 1 or left > (slab + 1) * SCALE_BLOCK
            addresses = [
                ptx.advance(address, select(Boolean(more), source.along_k, Int64(0)))
                for source, address in zip(sources, addresses, strict=True)
            ]
        ptx.arrive_after_copies(pipeline.full(stage))
        return addresses

    skipped = Int64(scheduler.first_k_tile * slabs)
    fold(0, scheduler.k_tiles, 1, [each.first + skipped * each.along_k for each in sources], turn)


def _of_a(block: Block, work: Assignment) -> _Source:
    (slot,), rows = block.program.slots("a_blocks"), cutlass.min(work.m_end - work.m, block.tile.m)
    return _Source(
        block.address(slot, work.batch, work.m + block.lane, None),
        block.arg("col_stride", slot) * 4,
        block.arg("row_stride", slot) * (32 * 4),
        [block.lane < rows - first for first in range(0, block.tile.m, 32)],
        place=0,
    )


def _of_weights(block: Block, work: Assignment) -> _Source:
    geometry, slots = block.geometry, block.program.slots("w_blocks")
    product, segment = divide(block.lane, geometry.out_n // geometry.segment)
    n = work.n + segment * geometry.segment
    firsts = [block.address(slot, work.batch, divide(n, SCALE_BLOCK)[0], None) for slot in slots]
    strides = [block.arg("col_stride", slot) * 4 for slot in slots]
    first, along_k = (select(product == 0, each[0], each[-1]) for each in (firsts, strides))
    exists = (product < len(slots)) & (n < block.n)
    return _Source(first, along_k, Int64(0), [exists], geometry.a_scales)


class SlabScales:
    """A consumer's view of one slab's scales. Each is read from shared memory only once."""

    def __init__(self, block: Block, stage: Int32, slab: int) -> None:
        self.block, self.geometry = block, block.geometry
        self.base = _address(block, stage, slab, 0)
        self.read: dict[tuple[str, int], list[Float32]] = {}

    def of(self, rows: int, cols: range) -> list[Float32]:
        """For this thread's sums in one 64-row block and these columns, in their order."""
        first_row = rows * 64 * self.geometry.sharing
        return [
            self._both(first_row, row, eighth, col)
            for eighth in cols[::8]
            for row in (0, 8)
            for col in (0, 1)
        ]

    def _both(self, first_row: int, row: int, eighth: int, col: int) -> Float32:
        block, geometry, factors = self.block, self.geometry, []
        top = first_row + (block.group * 64 if geometry.sharing > 1 else Int32(0))
        if geometry.a_scales and block.tile.swap_ab:
            factors.append(self._load(("a", eighth), eighth + (block.lane & 3) * 2, count=2)[col])
        elif geometry.a_scales:
            own = top + row + (block.warp & 3) * 16 + (block.lane >> 2)
            factors += self._load(("a", first_row + row), own)
        if geometry.w_scales and block.tile.swap_ab:
            segment = divide(top, geometry.segment)[0]
            factors += self._load(("w", first_row), geometry.a_scales + segment)
        elif geometry.w_scales:
            segment = eighth // geometry.segment
            factors += self._load(("w", segment), geometry.a_scales + segment)
        return primitive("mul", *factors) if len(factors) == 2 else factors[0]

    def _load(self, key: tuple[str, int], index: Int32 | int, count: int = 1) -> list[Float32]:
        if key not in self.read:
            self.read[key] = ptx.load_shared(self.base + index * 4, count)
        return self.read[key]
