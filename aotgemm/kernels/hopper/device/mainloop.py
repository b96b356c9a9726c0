"""A consumer warpgroup's loop over K.

This module waits for each stage and releases it. A *multiplier*, from `multiply.py` or for 4-bit
and 8-bit weights from `narrow.py`, issues the stage's wgmmas and holds the accumulators.
"""

from collections.abc import Callable, Sequence
from functools import partial

import cutlass
from cutlass import Boolean, Float32, Int32, Numeric
from cutlass.cute.nvgpu import warpgroup

from aotgemm.kernels.hopper.device import ptx, relay
from aotgemm.kernels.hopper.device.barriers import NamedBarrier
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.flow import ceil_div, fold, loop, select, switch, when
from aotgemm.kernels.hopper.device.multiply import PlainMultiplier, PromotingMultiplier
from aotgemm.kernels.hopper.device.narrow import Converted, ConvertedByWarp, ConvertedByWarpgroup
from aotgemm.kernels.hopper.device.pipeline import Cursor, Pipeline
from aotgemm.kernels.hopper.device.scheduler import Assignment, KRange, Scheduler
from aotgemm.kernels.hopper.device.unaligned import realign

# A thread's sums, as sums[product][atom][i]. Product 0 is W's, and product 1 the up weights'. Each
# four sums lie in 8 columns: two neighbours in one row, then the two that are 8 rows further down.
Sums = list[list[list[Float32 | Int32]]]

# Starts to load the epilogue's matrix operands, if the condition that it is given is true.
RequestInputs = Callable[[Boolean], None]


def _multiplier(cta: Cta) -> PlainMultiplier | Converted:
    if cta.geometry.uses_mma_sync:
        return ConvertedByWarp(cta)
    if cta.geometry.converts:
        return ConvertedByWarpgroup(cta)
    return PromotingMultiplier(cta) if cta.program.promotes else PlainMultiplier(cta)


class MainLoop:
    """In its methods, `count` is the number of k-tiles that the warpgroup multiplies for a tile,
    and `first` is the position in the ring of the first of them."""

    def __init__(self, scheduler: Scheduler, pipeline: Pipeline) -> None:
        self.scheduler = scheduler
        self.pipeline = pipeline
        self.cta = scheduler.cta
        self.geometry = scheduler.cta.geometry
        self.multiplier = _multiplier(self.cta)

    def run(self, work: Assignment, request_inputs: RequestInputs) -> None:
        """Multiplies the k-tiles in `work.k`. Afterwards, `sums` gives the result.

        `request_inputs` gets a true condition exactly once, a quarter of the way through them. The
        ring has filled by then, so the epilogue's loads do not delay the first stages. That happens
        before the loop instead if the loop is empty, or if the tile has several loops. A flex or
        grouped tile has one for each width, because a wgmma's width is encoded in the instruction.
        """
        multiplier = self.multiplier
        if self.cta.config.can_relay:
            # Otherwise ptxas works out the range again in each iteration of the loop.
            work = work._replace(k=KRange(*map(ptx.pinned, work.k)))
        first = work.k.position
        count = self._skip_tile_if_idle(work, first)
        multiplier.begin(work)
        multiplier.accumulators.fill(0)
        if self.cta.config.can_relay:
            relay.receive_if_second_leg(self.cta, work, multiplier.accumulators)
        step = self.geometry.group_width_step
        request_inputs(Boolean(True) if self.cta.tile.flex or step else count == 0)
        self._await_turn(work)
        if step:
            widths = [*range(step, self.geometry.cols, step), self.geometry.cols]
            needed = ceil_div(cutlass.max(work.m_end - work.m, 0), step) * step
            switch(needed, widths, partial(self._convert_at_width, work, count))
            self._pass_turn(work)
        elif self.geometry.converts and multiplier.in_flight:
            self._convert_and_drain(work, count, request_inputs)
            self._pass_turn(work)
        elif self.cta.tile.flex:
            switch(self.cta.tile_m, self.geometry.widths, partial(self._run_at_width, work, count))
        else:
            self._loop_and_drain(work, count, request_inputs)

    def _convert_at_width(self, work: Assignment, count: Int32, width: int) -> None:
        assert isinstance(self.multiplier, ConvertedByWarpgroup)
        with self.multiplier.limited_to(width):
            self._convert_and_drain(work, count, request_inputs=lambda condition: None)

    def _convert_and_drain(
        self, work: Assignment, count: Int32, request_inputs: RequestInputs
    ) -> None:
        # With wgmma's first operand in registers, ptxas 12.9 moves reads of the accumulators above
        # a wait in the same basic block. This branch gives the wait a separate block.
        with when(count > 0):
            self._loop_over_k(work, count, request_inputs)
            self._drain(work.k.position, count)

    def _run_at_width(self, work: Assignment, count: Int32, width: int) -> None:
        assert isinstance(self.multiplier, PlainMultiplier)
        with self.multiplier.limited_to(width):
            self._loop_and_drain(work, count, request_inputs=lambda condition: None)

    def _loop_and_drain(
        self, work: Assignment, count: Int32, request_inputs: RequestInputs
    ) -> None:
        self._loop_over_k(work, count, request_inputs)
        self._pass_turn(work)
        self._drain(work.k.position, count)

    def _loop_over_k(self, work: Assignment, count: Int32, request_inputs: RequestInputs) -> None:
        pipeline = self.pipeline
        first = work.k.position
        if isinstance(self.multiplier, PromotingMultiplier):
            self._promoting_loop(work, first, count, request_inputs)
            return
        with loop(first, first + count) as position:

            def release(stages_back: int) -> None:
                pipeline.release(position - stages_back, position >= first + stages_back)

            pipeline.wait_until_full(position)
            if self.cta.tile.unaligned:
                realign(self.cta, work, pipeline.stage(position))
            self.multiplier.add(pipeline.stage(position), release)
            request_inputs(position == first + (count >> 2))

    def _promoting_loop(
        self, work: Assignment, first: Int32, count: Int32, request_inputs: RequestInputs
    ) -> None:
        """With promotion, none of this warpgroup's wgmmas runs between two stages, so any time
        spent there is lost. The loop therefore finds the next stage, and may also wait for it,
        while the present stage's last wgmmas run."""
        pipeline, multiplier = self.pipeline, self.multiplier
        assert isinstance(multiplier, PromotingMultiplier)

        def multiply_k_tile(k_tile: Int32, carried: Sequence[Numeric]) -> Cursor:
            cursor = next_cursor = Cursor(*carried)

            def look_ahead() -> None:
                nonlocal next_cursor
                next_cursor = pipeline.advanced(cursor, k_tile + 1 < count)
                if multiplier.waits_early:
                    pipeline.wait_until_full_at(next_cursor)

            if not multiplier.waits_early:
                pipeline.wait_until_full_at(cursor)
            if self.cta.tile.unaligned:
                realign(self.cta, work, cursor.stage)
            multiplier.add(
                cursor.stage,
                release=lambda stages_back: pipeline.release_stage(cursor.stage),
                meanwhile=look_ahead,
            )
            request_inputs(k_tile == count >> 2)
            return next_cursor

        if multiplier.waits_early:
            with when(count > 0):
                pipeline.wait_until_full(first)
        fold(0, count, 1, pipeline.cursor(first), multiply_k_tile)

    def _drain(self, first: Int32, count: Int32) -> None:
        """Waits for the wgmmas that are still running, and releases their stage."""
        if self.multiplier.in_flight:
            warpgroup.wait_group(0)
            self.pipeline.release(first + count - 1, count > 0)

    def _skip_tile_if_idle(self, work: Assignment, first: Int32) -> Int32:
        """A warpgroup with no rows in the tile only releases the stages, and leaves the tensor
        cores to the others. Returns the number of k-tiles that are left to multiply."""
        cta, count = self.cta, work.k.length
        if not self.geometry.skips_empty_rows:
            return count
        skipped = select(work.m + cta.warpgroup * 64 >= work.m_end, count, Int32(0))
        with loop(first, first + skipped) as position:
            self.pipeline.wait_until_full(position)
            cta.sync_warpgroup()  # no warp may fall a whole phase behind the barrier
            self.pipeline.release(position)
        return count - skipped

    # With pingpong, one warpgroup runs its main loop while the other runs its epilogue. Each waits
    # on the barrier of its turn, on which the other one arrives.

    def _await_turn(self, work: Assignment) -> None:
        if self.cta.tile.pingpong:
            with when(work.wave > 0):
                ptx.sync(NamedBarrier.TURN_OF_WARPGROUP_0 + self.cta.warpgroup, 256)

    def _pass_turn(self, work: Assignment) -> None:
        if self.cta.tile.pingpong:
            with when(work.wave + 1 < self.scheduler.waves):
                ptx.arrive(NamedBarrier.TURN_OF_WARPGROUP_1 - self.cta.warpgroup, 256)

    def sums(self) -> Sums:
        geometry = self.geometry
        return [
            [self._sums_of_atom(product, atom) for atom in range(geometry.out_atoms)]
            for product in range(geometry.products)
        ]

    def _sums_of_atom(self, product: int, atom: int) -> list[Float32 | Int32]:
        """The up weights' sums follow the gate's: in later atoms if the tile is swapped, and
        otherwise in later columns."""
        count = self.geometry.out_cols // 2
        first = 0
        if self.cta.tile.swap_ab:
            atom += product * self.geometry.out_atoms
        else:
            first = product * count
        return [self.multiplier.value(atom, first + i) for i in range(count)]
