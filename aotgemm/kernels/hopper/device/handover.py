"""Passes each tile's location from the producer to the consumers, in a grouped op.

Finding a tile's group takes about a microsecond, and the producer has done it already. So it leaves
the result in shared memory, beside the tile's first stage.
"""

from cutlass import Int32

from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.flow import unless, when
from aotgemm.kernels.hopper.device.pipeline import Pipeline
from aotgemm.kernels.hopper.device.scheduler import Assignment, Location, Scheduler
from aotgemm.kernels.hopper.smem import HANDED_OVER_BYTES


def hand_over(pipeline: Pipeline, work: Assignment, stage: Int32) -> None:
    """The producer calls this once the stage is empty, and before it arrives on "full"."""
    address = _address(pipeline, stage)
    ptx.store_shared_words(address, [work.m, work.n, work.batch, work.m_end])
    ptx.store_shared_bits(address + 16, work.clusters_m, 4)


def take_over(scheduler: Scheduler, pipeline: Pipeline, wave: Int32) -> Location:
    """The consumers call this in place of `Scheduler.locate`. With a K of 0 there are no stages, so
    they still have to locate the tile themselves."""
    position = scheduler.k_range(wave).position
    with when(scheduler.k_tiles > 0):
        pipeline.wait_until_full(position)
    address = _address(pipeline, pipeline.stage(position))
    location = [*ptx.load_shared(address, 4, Int32), *ptx.load_shared(address + 16, 1, Int32)]
    return unless(scheduler.k_tiles > 0, location, lambda: scheduler.locate(wave))


def _address(pipeline: Pipeline, stage: Int32) -> Int32:
    return pipeline.cta.regions["assignments"] + stage * HANDED_OVER_BYTES
