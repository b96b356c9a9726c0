"""Brings block scales to the consumers. A separate warp copies them into shared memory with each
stage. It uses cp.async, so the scales may have any strides."""

from collections.abc import Sequence
from typing import NamedTuple

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Float32, Int32, Int64

from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.arithmetic import mul
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.flow import divide, fold, select
from aotgemm.kernels.hopper.device.pipeline import Pipeline
from aotgemm.kernels.hopper.device.scheduler import Assignment, Scheduler


def _address(cta: Cta, stage: Int32, block: Int32 | int, index: Int32 | int) -> Int32:
    """The shared address of a scale. Each block of K has one scale for each row of A, and after
    those one for each segment of the weights' rows."""
    before = (stage * cta.geometry.blocks + block) * cta.geometry.block_scales
    return cta.regions["scales"] + (before + index) * 4


class _Source(NamedTuple):
    """A run of scales in global memory, of which lane l copies numbers l, l + 32 and so on."""

    first: Int64  # the address of this lane's first scale, in the first block of K
    to_next_block: Int64  # the bytes from there to the same scale in the next block of K
    to_next_scale: Int64  # the bytes from there to this lane's next scale in the same block
    exists: list[Boolean]  # for each of this lane's scales
    first_index: int  # where the run starts among a block's scales in shared memory


def copy_scales(scheduler: Scheduler, pipeline: Pipeline) -> None:
    """The work of the SCALES warp."""
    cta = scheduler.cta
    cute.arch.griddepcontrol_wait()
    with scheduler.each_tile() as work:
        sources = []
        if cta.geometry.a_scales:
            sources += _sources_for_a(cta, work)
        if cta.geometry.w_scales:
            sources.append(_source_for_weights(cta, work))
        _copy_for_tile(pipeline, work, sources)
    ptx.wait_for_copies()


def _copy_for_tile(pipeline: Pipeline, work: Assignment, sources: list[_Source]) -> None:
    """The loop carries the addresses and only increments them. This warp shares its issue slots
    with a consumer warp, so computing them anew for each stage would hold up the tensor cores."""
    cta, blocks = pipeline.cta, pipeline.geometry.blocks

    def copy_for_stage(k_tile: Int32, addresses: Sequence[Int64]) -> Sequence[Int64]:
        position = work.k.position + k_tile
        stage = pipeline.stage(position)
        k_left = cta.k - (work.k.first + k_tile) * cta.tile.k
        pipeline.wait_until_empty(position)
        for block in range(blocks):
            for source, address in zip(sources, addresses, strict=True):
                for i, exists in enumerate(source.exists):
                    target = _address(cta, stage, block, cta.lane + source.first_index + 32 * i)
                    ptx.copy_word(target, address, exists)
                    address = ptx.advance(address, source.to_next_scale)
            # A block past the end of K holds zeros and has no scales, so it reuses the last ones.
            advances = block == blocks - 1 or k_left > (block + 1) * SCALE_BLOCK
            addresses = [
                ptx.advance(address, select(Boolean(advances), source.to_next_block, Int64(0)))
                for source, address in zip(sources, addresses, strict=True)
            ]
        ptx.arrive_after_copies(pipeline.full_barrier(stage))
        return addresses

    first_block = Int64(work.k.first * blocks)
    first_addresses = [source.first + first_block * source.to_next_block for source in sources]
    fold(0, work.k.length, 1, first_addresses, copy_for_stage)


def _sources_for_a(cta: Cta, work: Assignment) -> list[_Source]:
    (slot,) = cta.program.slots("a_blocks")
    rows = cutlass.min(work.m_end - work.m, cta.tile.m)
    has_row = {first_row: cta.lane < rows - first_row for first_row in range(0, cta.tile.m, 32)}

    def source(first_row: int, exists: list[Boolean]) -> _Source:
        row = cta.source_row(slot, work.m + cta.lane + first_row, exists[0])
        return _Source(
            first=cta.address(slot, work.batch, row, None),
            to_next_block=cta.arg("col_stride", slot) * 4,
            to_next_scale=cta.arg("row_stride", slot) * (32 * 4),
            exists=exists,
            first_index=first_row,
        )

    if cta.program.gathers:  # gathered rows may lie anywhere, so each needs an address
        return [source(first_row, [exists]) for first_row, exists in has_row.items()]
    return [source(0, list(has_row.values()))]


def _source_for_weights(cta: Cta, work: Assignment) -> _Source:
    """Each lane copies one segment's scale. In a gated op, the up weights' follow the gate's."""
    geometry, slots = cta.geometry, cta.program.slots("w_blocks")
    product, segment = divide(cta.lane, geometry.out_n // geometry.segment)
    n = work.n + segment * geometry.segment
    firsts = [cta.address(slot, work.batch, divide(n, SCALE_BLOCK)[0], None) for slot in slots]
    strides = [cta.arg("col_stride", slot) * 4 for slot in slots]
    return _Source(
        first=select(product == 0, firsts[0], firsts[-1]),
        to_next_block=select(product == 0, strides[0], strides[-1]),
        to_next_scale=Int64(0),
        exists=[(product < len(slots)) & (n < cta.n)],
        first_index=geometry.a_scales,
    )


def row_of_thread(cta: Cta) -> Int32:
    """The first of a consumer thread's rows in a tile. The shuffle changes nothing, but makes ptxas
    keep the value in a register. Otherwise it would compute it again in each iteration."""
    top = cta.warpgroup * 64 if cta.geometry.cooperating > 1 else Int32(0)
    return ptx.shuffle(top + (cta.warp & 3) * 16 + (cta.lane >> 2), cta.lane)


class BlockScales:
    """Reads one block's scales for a consumer thread. Each is loaded from shared memory once."""

    def __init__(self, cta: Cta, stage: Int32, block: Int32 | int, row: Int32 = None) -> None:
        """`row` is `row_of_thread`, which only A's scales in an unswapped tile need."""
        self.cta = cta
        self.geometry = cta.geometry
        self.row = row
        self.base = _address(cta, stage, block, 0)
        self.loaded: dict[tuple[str, int], list[Float32]] = {}

    def of(self, atom: int, cols: range) -> list[Float32]:
        """The scale of each of this thread's sums in one atom and these columns, in their order."""
        atom_row = atom * 64 * self.geometry.cooperating
        return [
            self._scale_of_sum(atom_row, row, first_col, neighbour)
            for first_col in cols[::8]
            for row in (0, 8)
            for neighbour in (0, 1)
        ]

    def _scale_of_sum(self, atom_row: int, row: int, first_col: int, neighbour: int) -> Float32:
        """A's scale times W's, or the one of them that the op has. The sum is the first or second
        `neighbour` that the thread has among the eight columns from `first_col` on."""
        cta, geometry = self.cta, self.geometry
        top = atom_row + (cta.warpgroup * 64 if geometry.cooperating > 1 else Int32(0))
        factors = []
        if geometry.a_scales and cta.tile.swap_ab:
            pair = self._load(("a", first_col), first_col + (cta.lane & 3) * 2, count=2)
            factors.append(pair[neighbour])
        elif geometry.a_scales:
            factors += self._load(("a", atom_row + row), self.row + (atom_row + row))
        if geometry.w_scales and cta.tile.swap_ab:
            segment = divide(top, geometry.segment)[0]
            factors += self._load(("w", atom_row), geometry.a_scales + segment)
        elif geometry.w_scales:
            segment = first_col // geometry.segment
            factors += self._load(("w", segment), geometry.a_scales + segment)
        return mul(*factors) if len(factors) == 2 else factors[0]

    def _load(self, key: tuple[str, int], index: Int32 | int, count: int = 1) -> list[Float32]:
        """`key` identifies the scales at compile time, where `index` may be unknown."""
        if key not in self.loaded:
            self.loaded[key] = ptx.load_shared(self.base + index * 4, count)
        return self.loaded[key]
