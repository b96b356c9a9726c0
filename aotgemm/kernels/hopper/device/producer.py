"""The warp that fills the ring with TMA copies of A and the weights, and its two helper warps.

The kernel may start while the previous kernel still runs, and `griddepcontrol.wait` waits for that
one to end. Until then, the producer keeps DRAM busy by fetching weights. Static weights may go into
the ring. Others go only as far as L2, which stays coherent with whatever that kernel still writes.
But the first copies of A queue behind all these requests, so there must not be too many. There are
two schemes:

- Ordinary weights: `_fetch_weights_at_once` requests a fixed number of stages. In a small tile, the
  PREFETCH warp then goes on at the pace of DRAM.
- Weights of 3 to 8 bits: `_fetch_weights_paced` requests one stage after another, until the WATCH
  warp reports that the previous kernel has ended.

In both, the "start barrier" tells the warp that is fetching to stop.
"""

from functools import reduce
from operator import add

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Int32, Int64

from aotgemm.ir.program import A
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.flow import count_while, loop, select, when
from aotgemm.kernels.hopper.device.handover import hand_over
from aotgemm.kernels.hopper.device.pipeline import Pipeline
from aotgemm.kernels.hopper.device.scheduler import Assignment, Scheduler
from aotgemm.kernels.hopper.device.tma_loads import loader_for
from aotgemm.kernels.hopper.warps import Role

STATIC_WEIGHTS = 1  # AOTGEMM_STATIC_WEIGHTS, in a call's flags

_DRAM_BYTES_A_CYCLE = 13  # one SM's share of DRAM's bandwidth
_PREFETCH_BYTES = 256 << 10  # one SM's share of the room in L2 that prefetched weights may take


class StageLoader:
    """Starts the TMA copies of one tile's k-tiles. Those are counted from this CTA's first."""

    def __init__(self, scheduler: Scheduler, pipeline: Pipeline, work: Assignment) -> None:
        self.pipeline = pipeline
        self.first_k_tile = scheduler.first_k_tile
        cta = scheduler.cta
        normal = Int64(ptx.EVICT_NORMAL)
        # If one cluster covers all rows, each weight is read only once and need not stay in L2.
        weight_policy = select(work.clusters_m == 1, Int64(ptx.EVICT_FIRST), normal)
        self.activations = [] if cta.program.gathers else [loader_for(cta, A, work, normal)]
        self.weights = [loader_for(cta, slot, work, weight_policy) for slot in cta.program.weights]
        slab_bytes = reduce(add, (loader.slab_bytes for loader in self.activations + self.weights))
        self.stage_bytes = slab_bytes * cta.geometry.slabs

    def copy_weights(self, k_tile: Int32, stage: Int32) -> None:
        """This also tells the barrier to expect the whole stage, so call it before copying A."""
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
    cta = scheduler.cta
    if cta.program.grouped:  # the offsets choose the weights, so nothing is fetched early
        _fill_ring(scheduler, pipeline, filled_early=Int32(0), issues_copies=ptx.elect())
        return
    with when(ptx.elect()):
        fetch_early = _fetch_weights_paced if cta.geometry.converts else _fetch_weights_at_once
        filled_early = fetch_early(scheduler, pipeline)
        cute.arch.griddepcontrol_wait()
        if Role.PREFETCH in cta.config.producer_warps:
            ptx.mbarrier_arrive(cta.regions["start_barrier"], Boolean(True), remote=False)
        _fill_ring(scheduler, pipeline, filled_early, issues_copies=True)


def _fill_ring(
    scheduler: Scheduler, pipeline: Pipeline, filled_early: Int32, issues_copies: Boolean | bool
) -> None:
    """The first `filled_early` stages already have their weights on the way, and lack only A."""
    with scheduler.each_tile() as work, when(issues_copies):
        loader = StageLoader(scheduler, pipeline, work)
        with loop(0, scheduler.k_tiles) as k_tile:
            position = work.wave * scheduler.k_tiles + k_tile
            with when(position >= filled_early):
                pipeline.wait_until_empty(position)
                if scheduler.cta.smem.hands_over:
                    with when(k_tile == 0):
                        hand_over(pipeline, work, pipeline.stage(position))
                loader.copy_weights(k_tile, pipeline.stage(position))
            loader.copy_activations(k_tile, pipeline.stage(position))
    if scheduler.cta.geometry.multicast > 1:
        # The CTA must not exit while other CTAs of the cluster may still arrive on its barriers.
        end = scheduler.waves * scheduler.k_tiles
        with loop(end, end + pipeline.stages) as position:
            pipeline.wait_until_empty(position)


def _fetch_weights_at_once(scheduler: Scheduler, pipeline: Pipeline) -> Int32:
    """Requests the weights of half the ring, and returns how many stages it started to fill.

    A CTA that shares its SM starts long before the previous kernel ends, so it fills the whole ring
    with static weights. A large tile, which has no PREFETCH warp, takes them only as far as L2.
    """
    config = scheduler.cta.config
    half_ring = pipeline.stages // 2
    if config.resident > 1:
        most_filled = pipeline.stages
    elif Role.PREFETCH in config.producer_warps:
        most_filled = half_ring
    else:
        most_filled = 0
    static = (scheduler.cta.arg("flags") & STATIC_WEIGHTS) != 0
    filled = select(static, cutlass.min(scheduler.k_tiles, most_filled), Int32(0))
    loader = StageLoader(scheduler, pipeline, scheduler.first_tile)
    with loop(0, filled) as k_tile:
        loader.copy_weights(k_tile, stage=k_tile)
    with loop(filled, cutlass.min(scheduler.k_tiles, half_ring)) as k_tile:
        loader.prefetch_weights(k_tile)
    return filled


def prefetch_while_waiting(scheduler: Scheduler, pipeline: Pipeline) -> None:
    """The work of the PREFETCH warp. It prefetches the weights after the first half of the ring
    into L2, no faster than DRAM delivers them, until the previous kernel has ended."""
    cta = scheduler.cta
    loader = StageLoader(scheduler, pipeline, scheduler.first_tile)
    k_tile_bytes = cta.smem.w_stage_bytes // cta.tile.cluster[0]  # that this CTA requests
    end = cutlass.min(scheduler.k_tiles, _PREFETCH_BYTES // k_tile_bytes)
    with when(ptx.elect()), loop(pipeline.stages // 2, end) as k_tile:
        cycles = k_tile_bytes // _DRAM_BYTES_A_CYCLE
        ptx.exit_if(ptx.mbarrier_wait_at_most(cta.regions["start_barrier"], cycles))
        loader.prefetch_weights(k_tile)


def _fetch_weights_paced(scheduler: Scheduler, pipeline: Pipeline) -> Int32:
    """Requests up to a whole ring of weights, and returns how many stages it started to fill.

    With weights of 3 to 8 bits, one round of the ring holds much of the CTA's weights, so fetching
    early saves more. The requests go out at about the pace of DRAM, and stop when the previous
    kernel has ended, so A never queues behind many of them.
    """
    cta = scheduler.cta
    loader = StageLoader(scheduler, pipeline, scheduler.first_tile)
    k_tile_bytes = cta.smem.w_stage_bytes // cta.tile.cluster[0]  # that this CTA requests
    static = (cta.arg("flags") & STATIC_WEIGHTS) != 0
    most_filled = select(static, cutlass.min(scheduler.k_tiles, pipeline.stages), Int32(0))
    end = cutlass.min(scheduler.k_tiles, pipeline.stages)

    def fetch(k_tile: Int32) -> Boolean:
        """Returns whether to go on to the next k-tile."""
        with when(k_tile < most_filled):
            loader.copy_weights(k_tile, stage=k_tile)
        with when((k_tile >= most_filled) & (k_tile < end)):
            loader.prefetch_weights(k_tile)
        cycles = k_tile_bytes // _DRAM_BYTES_A_CYCLE
        previous_ended = ptx.mbarrier_wait_at_most(cta.regions["start_barrier"], cycles)
        return ~previous_ended & (k_tile + 1 < end)

    return cutlass.min(count_while(Int32(0), fetch), most_filled)


def watch(scheduler: Scheduler, pipeline: Pipeline) -> None:
    """The work of the WATCH warp. `griddepcontrol.wait` cannot be polled, but an mbarrier can. So
    this warp waits for the previous kernel in the TMA warp's place, and then signals it."""
    cute.arch.griddepcontrol_wait()
    ptx.mbarrier_arrive(scheduler.cta.regions["start_barrier"], ptx.elect(), remote=False)
