"""A consumer warpgroup's loop over K."""

from collections.abc import Callable

from cutlass import Boolean, Float32, Int32
from cutlass.cute.nvgpu import warpgroup

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.flow import loop, select, when
from aotgemm.kernels.hopper.code.multiply import Chained, Promoted
from aotgemm.kernels.hopper.code.pipeline import Pipeline
from aotgemm.kernels.hopper.code.scheduler import Assignment, Scheduler

# A thread's sums by product (gate, up) and 64-row block. Each run of four covers 8 columns: two
# neighbours in one row, then the two that are 8 rows further down.
Sums = list[list[list[Float32]]]

_TURN_BARRIER = 4  # and the next; 0 is the block's, and 1 to 3 are the warpgroups'


class MainLoop:
    def __init__(self, scheduler: Scheduler, pipeline: Pipeline) -> None:
        self.scheduler, self.pipeline = scheduler, pipeline
        self.block, self.geometry = scheduler.block, scheduler.block.geometry
        self.multiplier = (Promoted if self.block.program.promotes else Chained)(self.block)

    def run(self, work: Assignment, midway: Callable[[Boolean], None]) -> Sums:
        """`midway` gets a condition that holds exactly once. By then the ring has filled, so
        what it fetches does not delay the first stages."""
        pipeline, multiplier = self.pipeline, self.multiplier
        first = work.turn * self.scheduler.k_tiles
        count = self._sit_out_if_idle(work, first)
        multiplier.sums.fill(0.0)
        midway(count == 0)
        self._await_turn(work)
        with loop(first, first + count) as position:
            pipeline.wait_until_full(position)
            multiplier.add(
                pipeline.stage(position),
                lambda back: pipeline.release(position - back, position >= first + back),
            )
            midway(position == first + (count >> 2))
        self._pass_turn(work)
        if multiplier.in_flight:
            warpgroup.wait_group(0)
            pipeline.release(first + count - 1, count > 0)
        return self._sums()

    def _sit_out_if_idle(self, work: Assignment, first: Int32) -> Int32:
        """A group's last tile often has no rows for a warpgroup, which then leaves the tensor
        cores to the others. Returns the k-tiles that are still to be multiplied."""
        block, count = self.block, self.scheduler.k_tiles
        if not block.program.grouped or block.tile.swap_ab or block.tile.pingpong:
            return count
        idle = select(work.m + block.group * 64 >= work.m_end, count, Int32(0))
        with loop(first, first + idle) as position:
            self.pipeline.wait_until_full(position)
            block.sync_group()  # no warp may fall a lap behind
            self.pipeline.release(position)
        return count - idle

    # With pingpong, the two warpgroups take turns here, each while the other runs its epilogue.

    def _await_turn(self, work: Assignment) -> None:
        if self.block.tile.pingpong:
            with when(work.turn > 0):
                ptx.sync(_TURN_BARRIER + self.block.group, 256)

    def _pass_turn(self, work: Assignment) -> None:
        if self.block.tile.pingpong:
            with when(work.turn + 1 < self.scheduler.turns):
                ptx.arrive(_TURN_BARRIER + 1 - self.block.group, 256)

    def _sums(self) -> Sums:
        geometry, count = self.geometry, self.geometry.out_cols // 2
        # The up weights follow the gate's: in later blocks when swapped, else in later columns.
        down, along = (geometry.out_blocks, 0) if self.block.tile.swap_ab else (0, count)
        return [
            [
                [self.multiplier.value(up * down + block, up * along + i) for i in range(count)]
                for block in range(geometry.out_blocks)
            ]
            for up in range(geometry.products)
        ]
