"""The warp that fills the ring with TMA copies of A and the weights, and the warp that helps it.

The kernel may start while the previous kernel still runs, and `griddepcontrol.wait` waits for that
one to end. Until then, the CTA fetches the weights that `../early_fetch.py` has planned:

1. The TMA warp requests the first k-tiles at once, and then waits.
2. If there is a PREFETCH warp, it requests further k-tiles, at the pace of DRAM.
3. Once the previous kernel has ended, the TMA warp stops the PREFETCH warp with the start barrier.

If the PREFETCH warp fills stages of the ring, the two warps have to agree on how many it filled. So
it claims each stage by adding 1 to a counter, and the TMA warp adds `_CLOSED` to end the claims.
"""

from functools import reduce
from operator import add

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Int32, Int64

from aotgemm.ir.program import A
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.cta import Flag
from aotgemm.kernels.hopper.device.flow import loop, select, unless, when
from aotgemm.kernels.hopper.device.handover import hand_over
from aotgemm.kernels.hopper.device.pipeline import Pipeline
from aotgemm.kernels.hopper.device.scheduler import Assignment, Scheduler
from aotgemm.kernels.hopper.device.tma_loads import loader_for
from aotgemm.kernels.hopper.early_fetch import fetches_early

_DRAM_BYTES_A_CYCLE = 13  # one SM's share of DRAM's bandwidth
_CLOSED = 1 << 16  # more than any number of stages


class StageLoader:
    """Starts the TMA copies of one tile's k-tiles. Those are counted from `work.k.first`."""

    def __init__(self, scheduler: Scheduler, pipeline: Pipeline, work: Assignment) -> None:
        self.pipeline = pipeline
        self.first_k_tile = work.k.first
        cta = scheduler.cta
        normal = Int64(ptx.EVICT_NORMAL)
        # If one cluster covers all rows, each weight is read only once and need not stay in L2.
        weight_policy = select(work.clusters_m == 1, Int64(ptx.EVICT_FIRST), normal)
        self.activations = [] if cta.program.gathers else [loader_for(cta, A, work, normal)]
        self.weights = [loader_for(cta, slot, work, weight_policy) for slot in cta.program.weights]
        slab_bytes = reduce(add, (loader.slab_bytes for loader in self.activations + self.weights))
        self.stage_bytes = slab_bytes * cta.geometry.slabs

    def copy_weights(self, k_tile: Int32, stage: Int32) -> None:
        """This also arrives on the stage's barrier, and tells it to expect the whole stage. A's
        bytes may come first, because the barrier's phase cannot end before that arrival."""
        ptx.mbarrier_expect(self.pipeline.full_barrier(stage), self.stage_bytes)
        for loader in self.weights:
            loader.copy(self.first_k_tile + k_tile, stage, self.pipeline.full_barrier(stage))

    def prefetch_weights(self, k_tile: Int32) -> None:
        for loader in self.weights:
            loader.prefetch(self.first_k_tile + k_tile)

    def copy_activations(self, k_tile: Int32, stage: Int32) -> None:
        for loader in self.activations:
            loader.copy(self.first_k_tile + k_tile, stage, self.pipeline.full_barrier(stage))


def produce(scheduler: Scheduler, pipeline: Pipeline) -> None:
    """The work of the TMA warp. Call it with all 32 lanes; one of them issues the copies."""
    if scheduler.cta.program.grouped:
        _produce_for_groups(scheduler, pipeline)
        return
    with when(ptx.elect()):
        filled_early = _fetch_early_and_wait(scheduler, pipeline)
        _fill_ring(scheduler, pipeline, filled_early, issues_copies=True)


def _produce_for_groups(scheduler: Scheduler, pipeline: Pipeline) -> None:
    """All lanes stay in the loop over the tiles, because it takes all of them to find a group."""
    cta = scheduler.cta
    issues_copies = ptx.elect()
    filled_early = Int32(0)
    if fetches_early(cta.geometry):
        # Only the lane that copies A has to wait for the previous kernel. If it skips this step,
        # then the scheduler has already waited, or there is nothing to copy.
        skips_early_fetch = ~(issues_copies & _knows_group_early(scheduler))
        (filled_early,) = unless(
            skips_early_fetch,
            known=[Int32(0)],
            compute=lambda: [_fetch_early_and_wait(scheduler, pipeline)],
        )
    _fill_ring(scheduler, pipeline, filled_early, issues_copies)


def _knows_group_early(scheduler: Scheduler) -> Boolean:
    """Without the flag, the scheduler has already waited for the previous kernel. And a CTA may
    have no tile at all, because the grid is sized for the worst offsets."""
    return scheduler.cta.has_flag(Flag.STATIC_OFFSETS) & (scheduler.waves > 0)


def _fill_ring(
    scheduler: Scheduler, pipeline: Pipeline, filled_early: Int32, issues_copies: Boolean | bool
) -> None:
    """The first `filled_early` stages already have their weights on the way, and lack only A."""
    with scheduler.each_tile() as work, when(issues_copies):
        loader = StageLoader(scheduler, pipeline, work)
        with loop(0, work.k.length) as k_tile:
            position = work.k.position + k_tile
            with when(position >= filled_early):
                pipeline.wait_until_empty(position)
                if scheduler.cta.smem.hands_over:
                    with when(k_tile == 0):
                        hand_over(pipeline, work, pipeline.stage(position))
                loader.copy_weights(k_tile, pipeline.stage(position))
            loader.copy_activations(k_tile, pipeline.stage(position))
    if scheduler.cta.geometry.multicast > 1:
        # The CTA must not exit while other CTAs of the cluster may still arrive on its barriers.
        end = scheduler.end_position()
        with loop(end, end + pipeline.stages) as position:
            pipeline.wait_until_empty(position)


def _stages_to_fill_early(scheduler: Scheduler) -> Int32:
    """Only static weights may go into the ring before the previous kernel has ended."""
    cta = scheduler.cta
    most = cutlass.min(scheduler.first_tile.k.length, cta.config.early_fetch.in_ring)
    return select(cta.has_flag(Flag.STATIC_WEIGHTS), most, Int32(0))


def _fetch_early_and_wait(scheduler: Scheduler, pipeline: Pipeline) -> Int32:
    """Does the TMA warp's part of the early fetch, and waits for the previous kernel. Returns how
    many stages of the ring have their weights on the way."""
    cta = scheduler.cta
    plan = cta.config.early_fetch
    filled = _stages_to_fill_early(scheduler)
    filled_at_once = cutlass.min(filled, plan.at_once) if plan.fills_while_paced else filled
    loader = StageLoader(scheduler, pipeline, scheduler.first_tile)
    with loop(0, filled_at_once) as k_tile:
        loader.copy_weights(k_tile, stage=k_tile)
    with loop(filled_at_once, cutlass.min(scheduler.first_tile.k.length, plan.at_once)) as k_tile:
        loader.prefetch_weights(k_tile)

    cute.arch.griddepcontrol_wait()
    if plan.paced_until:
        ptx.mbarrier_arrive(cta.regions["start_barrier"], Boolean(True), remote=False)
    if plan.fills_while_paced:
        claimed = ptx.add_to_shared(cta.regions["claims"], _CLOSED)
        filled = cutlass.min(filled, plan.at_once + claimed)
    return filled


def prefetch_while_waiting(scheduler: Scheduler, pipeline: Pipeline) -> None:
    """The work of the PREFETCH warp."""
    cta = scheduler.cta
    plan = cta.config.early_fetch
    loader = StageLoader(scheduler, pipeline, scheduler.first_tile)
    fetches = ptx.elect() & _knows_group_early(scheduler) if cta.program.grouped else ptx.elect()
    end = cutlass.min(scheduler.first_tile.k.length, plan.paced_until)
    with when(fetches), loop(plan.at_once, end) as k_tile:
        cycles = cta.config.k_tile_bytes // _DRAM_BYTES_A_CYCLE
        ptx.exit_if(ptx.mbarrier_wait_at_most(cta.regions["start_barrier"], cycles))
        if plan.fills_while_paced:
            goes_into_ring = k_tile < _stages_to_fill_early(scheduler)
            with when(goes_into_ring):
                ptx.exit_if(ptx.add_to_shared(cta.regions["claims"], 1) >= _CLOSED)
                loader.copy_weights(k_tile, stage=k_tile)
            with when(~goes_into_ring):
                loader.prefetch_weights(k_tile)
        else:
            loader.prefetch_weights(k_tile)
