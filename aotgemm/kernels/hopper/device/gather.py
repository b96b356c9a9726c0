"""Copies the rows of A that an index list picks. TMA cannot do that, so two warps use cp.async.

Eight lanes copy one row's slab, a piece of 16 bytes each. So the two warps copy eight rows in each
*round*: the first warp rows 0 to 3, and the second rows 4 to 7.
"""

import cutlass
from cutlass import Int32, Int64

from aotgemm.ir.program import A
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.flow import loop, select
from aotgemm.kernels.hopper.device.pipeline import Pipeline
from aotgemm.kernels.hopper.device.scheduler import Assignment, Scheduler
from aotgemm.kernels.hopper.geometry import SLAB_BYTES
from aotgemm.kernels.hopper.warps import GATHER_WARPS

# This is also the period of the swizzle, so a thread writes to the same place in each of its rows.
_ROWS_IN_ROUND = GATHER_WARPS * 4


def gather(scheduler: Scheduler, pipeline: Pipeline) -> None:
    """The work of the GATHER warps."""
    cta = scheduler.cta
    size = cta.program.operands[A].size
    slabs = cta.geometry.slabs
    thread = cta.thread & (GATHER_WARPS * 32 - 1)
    first_row = thread >> 3
    piece = thread & 7
    first_target = cta.ring + first_row * SLAB_BYTES + ((piece ^ first_row) << 4)
    pitch = cta.arg("row_stride", A) * size
    with scheduler.each_tile() as work:
        indexes = _load_indexes(cta, work, first_row)
        with loop(0, work.k.length) as k_tile:
            position = work.k.position + k_tile
            stage = pipeline.stage(position)
            pipeline.wait_until_empty(position)
            for slab in range(slabs):
                k = ((work.k.first + k_tile) * slabs + slab) * cta.geometry.slab_k
                k += piece * (16 // size)
                elements = cutlass.min(cutlass.max(cta.k - k, 0), 16 // size)  # that lie inside K
                source = cta.arg("pointer", A) + Int64(select(elements > 0, k, Int32(0))) * size
                in_slab = first_target + (stage * slabs + slab) * (cta.tile.m * SLAB_BYTES)
                for round_ in range(cta.tile.m // _ROWS_IN_ROUND):
                    row = ptx.shuffle(indexes[round_ // 8], round_ % 8 * 4 + (cta.lane >> 3))
                    target = in_slab + round_ * _ROWS_IN_ROUND * SLAB_BYTES
                    ptx.copy_from_row(target, source, row, pitch, elements * size)
            ptx.arrive_after_copies(pipeline.full_barrier(stage))
    ptx.wait_for_copies()


def _load_indexes(cta: Cta, work: Assignment, first_row: Int32) -> list[Int32]:
    """Loads the indexes of the rows that this warp copies, with -1 for rows past the end.

    Each register of the result serves eight rounds: lanes 4r to 4r + 3 hold the indexes of the
    warp's four rows in round r. A shuffle then hands each to the lanes that copy that row.
    """
    row = work.m + (first_row & 4) + (cta.lane >> 2) * _ROWS_IN_ROUND + (cta.lane & 3)
    indexes = []
    for offset in range(0, cta.tile.m, 8 * _ROWS_IN_ROUND):
        exists = row + offset < work.m_end
        indexes.append(select(exists, cta.source_row(A, row + offset, exists), Int32(-1)))
    return indexes
