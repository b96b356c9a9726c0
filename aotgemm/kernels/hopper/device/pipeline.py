"""Synchronises the producers and the consumers on the ring of stages.

Each stage has two mbarriers. The producers arrive on "full" when they have filled the stage, and
the consumers arrive on "empty" when they have read it, which *releases* it.

A *position* counts the k-tiles that a CTA has been through, over all its tiles. Dividing it by the
number of stages gives the barriers' phase, and the remainder is the stage.
"""

from typing import NamedTuple

from cutlass import Boolean, Int32

from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.flow import divide, select
from aotgemm.kernels.hopper.smem import MBARRIER_BYTES
from aotgemm.kernels.hopper.warps import Role

# How often one warp of each role arrives on a "full" barrier for each k-tile. The warps that copy
# with cp.async arrive once in each lane.
_ARRIVALS_WHEN_FULL = {
    Role.TMA: 1,
    Role.PREFETCH: 0,
    Role.SCALES: 32,
    Role.GATHER: 32,
    Role.UNALIGNED_COPY: 32,
}


class Cursor(NamedTuple):
    """A position that is already divided, for a loop that has no time for a division."""

    stage: Int32
    phase: Int32


class Pipeline:
    def __init__(self, cta: Cta) -> None:
        self.cta = cta
        self.geometry = cta.geometry
        self.stages = cta.tile.stages
        # wgmma keeps a warpgroup's warps together, so one thread can release a stage for all four.
        # Warps that also read the stage with other instructions each have to release it.
        self.each_warp_releases = bool(cta.program.block_scales) or cta.geometry.uses_mma_sync

    def initialise(self) -> None:
        writers = sum(_ARRIVALS_WHEN_FULL[role] for role in self.cta.config.producer_warps)
        # Multicast fills a stage in several CTAs at once, so all of them have to release it.
        readers = self.geometry.cooperating * self.geometry.sharing_k * self.geometry.multicast
        if self.each_warp_releases:
            readers *= 4
        for stage in range(self.stages):
            ptx.mbarrier_init(self.full_barrier(stage), writers)
            ptx.mbarrier_init(self._empty_barrier(stage), readers)

    def full_barrier(self, stage: Int32 | int) -> Int32:
        return self.cta.regions["ring_barriers"] + stage * MBARRIER_BYTES

    def _empty_barrier(self, stage: Int32 | int) -> Int32:
        return self.cta.regions["ring_barriers"] + (self.stages + stage) * MBARRIER_BYTES

    def stage(self, position: Int32) -> Int32:
        return divide(position, self.stages)[1]

    def wait_until_empty(self, position: Int32) -> None:
        """Waits for the phase before the position's, so it does not wait in the first round."""
        phase, stage = divide(position, self.stages)
        ptx.mbarrier_wait(self._empty_barrier(stage), (phase & 1) ^ 1)

    def wait_until_full(self, position: Int32) -> None:
        self.wait_until_full_at(self.cursor(position))

    def wait_until_full_at(self, cursor: Cursor) -> None:
        ptx.mbarrier_wait(self.full_barrier(cursor.stage), cursor.phase)
        if self.cta.program.gathers:
            # wgmma reads through the async proxy, and the gather did not write through it.
            ptx.fence_async_proxy()

    def cursor(self, position: Int32) -> Cursor:
        phase, stage = divide(position, self.stages)
        return Cursor(stage, phase & 1)

    def advanced(self, cursor: Cursor, moves: Boolean) -> Cursor:
        """The next position's cursor if `moves` is true, and otherwise the same one."""
        wraps = moves & (cursor.stage == self.stages - 1)
        stage = select(wraps, Int32(0), select(moves, cursor.stage + 1, cursor.stage))
        return Cursor(stage, select(wraps, cursor.phase ^ 1, cursor.phase))

    def release(self, position: Int32, condition: Boolean | bool = True) -> None:
        self.release_stage(self.stage(position), condition)

    def release_stage(self, stage: Int32, condition: Boolean | bool = True) -> None:
        """Thread i arrives on the barrier of the i-th of the CTAs that multicast to each other."""
        cta, peers = self.cta, self.geometry.multicast
        barrier = self._empty_barrier(stage)
        if peers > 1:
            barrier = ptx.in_cta(barrier, cta.rank_k * peers + divide(cta.lane, peers)[1])
        thread = cta.lane if self.each_warp_releases else cta.in_warpgroup
        ptx.mbarrier_arrive(barrier, (thread < peers) & condition, remote=peers > 1)
