"""Block scales. A warp of their own copies them beside each stage, whatever their strides."""

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Float32, Int32, Int64

from aotgemm.backends.cute import ptx
from aotgemm.backends.cute.arithmetic import primitive
from aotgemm.backends.cute.block import Block
from aotgemm.backends.cute.flow import ceil_div, divide, loop
from aotgemm.backends.cute.pipeline import Pipeline
from aotgemm.backends.cute.scheduler import Assignment, Scheduler
from aotgemm.epilogue.program import SCALE_BLOCK

# One lane's copy in each slab: its place there, its source for the first block of K, the bytes
# from one block's to the next, and whether there is one.
Copy = tuple[Int32, Int64, Int64, Boolean]


def _address(block: Block, stage: Int32, slab: int, index: Int32 | int) -> Int32:
    """A slab has a scale for each row of A, then one for each segment of the weights."""
    geometry = block.geometry
    return block.scales + ((stage * geometry.slabs + slab) * geometry.slab_scales + index) * 4


def feed_scales(scheduler: Scheduler, pipeline: Pipeline) -> None:
    block, slabs = scheduler.block, scheduler.block.geometry.slabs
    last = ceil_div(block.k, SCALE_BLOCK) - 1  # a slab past it multiplies zeros
    cute.arch.griddepcontrol_wait()
    with scheduler.each_tile() as work:
        copies = _copies(block, work)
        with loop(0, scheduler.k_tiles) as k_tile:
            position = work.turn * scheduler.k_tiles + k_tile
            stage = pipeline.stage(position)
            pipeline.wait_until_empty(position)
            for slab in range(slabs):
                along_k = Int64(cutlass.min((scheduler.first_k_tile + k_tile) * slabs + slab, last))
                for index, first, stride, exists in copies:
                    target = _address(block, stage, slab, index)
                    ptx.copy_word(target, first + along_k * stride, exists)
            ptx.arrive_after_copies(pipeline.full(stage))
    ptx.wait_for_copies()


def _copies(block: Block, work: Assignment) -> list[Copy]:
    geometry, lane, copies = block.geometry, block.lane, []

    def add(slot: int, index: Int32, row: Int32, exists: Boolean) -> None:
        first = block.address(slot, work.batch, row, None)
        copies.append((index, first, block.arg("col_stride", slot) * 4, exists))

    for slot in block.program.slots("a_blocks"):
        rows = cutlass.min(work.m_end - work.m, block.tile.m)
        for first in range(0, block.tile.m, 32):
            add(slot, first + lane, work.m + first + lane, first + lane < rows)
    for product, slot in enumerate(block.program.slots("w_blocks")):
        count, n = geometry.out_n // geometry.segment, work.n + lane * geometry.segment
        index = geometry.a_scales + product * count + lane
        add(slot, index, divide(n, SCALE_BLOCK)[0], (lane < count) & (n < block.n))
    return copies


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
        in_group = block.group * 64 if geometry.sharing > 1 else Int32(0)
        if geometry.a_scales and block.tile.swap_ab:
            factors.append(self._load("a", eighth, (block.lane & 3) * 2, 2)[col])
        elif geometry.a_scales:
            own = in_group + (block.warp & 3) * 16 + (block.lane >> 2)
            factors += self._load("a", first_row + row, own)
        if geometry.w_scales and block.tile.swap_ab:
            segment = divide(first_row + in_group, geometry.segment)[0]
            factors += self._load("w", first_row, segment - first_row + geometry.a_scales)
        elif geometry.w_scales:
            factors += self._load("w", eighth // geometry.segment, geometry.a_scales)
        return primitive("mul", *factors) if len(factors) == 2 else factors[0]

    def _load(self, side: str, index: int, more: Int32 | int, count: int = 1) -> list[Float32]:
        if (side, index) not in self.read:
            self.read[side, index] = ptx.load_shared(self.base + (index + more) * 4, count)
        return self.read[side, index]
