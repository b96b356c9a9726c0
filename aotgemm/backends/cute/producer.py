"""The one thread that fills the ring with TMA copies of A and the weights."""

import cutlass
import cutlass.cute as cute
from cutlass import Boolean, Int32, Int64

from aotgemm.backends.cute import ptx
from aotgemm.backends.cute.block import Block
from aotgemm.backends.cute.flow import loop, select, when
from aotgemm.backends.cute.pipeline import Pipeline
from aotgemm.backends.cute.scheduler import Assignment, Scheduler
from aotgemm.epilogue.program import A
from aotgemm.plan.hopper import SLAB_BYTES

STATIC_WEIGHTS = 1

# One SM's share of DRAM, and of the part of L2 that prefetched weights may take.
_DRAM_BYTES_A_CYCLE = 13
_PREFETCH_BYTES = 256 << 10


class Feed:
    """One operand's rows for one tile. The blocks of a cluster that share them each copy a part.

    TMA takes several times longer to zero a row that is out of bounds than to copy a real one. So
    the last rows come through a map with a shorter box, and the rest of the stage keeps what it
    had: it reaches only sums that are never used.
    """

    def __init__(self, block: Block, slot: int, work: Assignment, policy: Int64) -> None:
        self.block, self.policy = block, policy
        geometry, tile = block.geometry, block.tile
        along_m, along_n = tile.cluster
        if slot == A:
            first, end, rows, place = work.m, block.m, tile.m, block.rank_n
            peers, spacing = along_n, along_m
            self.base, self.slab_rows = block.ring, tile.m
        else:
            first, end, rows, place = work.n, block.n, geometry.out_n, block.rank_m
            peers, spacing = along_m, 1
            before = tile.stages * geometry.a_stage_bytes
            before += block.program.weights.index(slot) * rows * SLAB_BYTES
            self.base, self.slab_rows = block.ring + before, tile.n
        box = geometry.box(slot).rows
        self.base += place * (box * SLAB_BYTES)
        self.row = first + place * box
        self.exists = self.row < end
        self.map = select(end - self.row >= box, block.arg("map", slot), block.arg("edge", slot))
        self.bytes = cutlass.max(cutlass.min(end - first, rows), 0) * (geometry.slabs * SLAB_BYTES)
        mask = sum(1 << (peer * spacing) for peer in range(peers))
        self.receivers = Int32(mask) << (block.rank - place * spacing) if peers > 1 else None

    def copy(self, k_tile: Int32, stage: Int32, barrier: Int32) -> None:
        geometry = self.block.geometry
        with when(self.exists):
            for slab in range(geometry.slabs):
                target = self.base + (stage * geometry.slabs + slab) * (self.slab_rows * SLAB_BYTES)
                k = self._k(k_tile, slab)
                ptx.tma_load(target, self.map, self.row, k, barrier, self.policy, self.receivers)

    def prefetch(self, k_tile: Int32) -> None:
        with when(self.exists):
            for slab in range(self.block.geometry.slabs):
                ptx.tma_prefetch(self.map, self.row, self._k(k_tile, slab))

    def _k(self, k_tile: Int32, slab: int) -> Int32:
        return k_tile * self.block.tile.k + slab * self.block.geometry.slab_k


class Feeds:
    def __init__(self, scheduler: Scheduler, pipeline: Pipeline, work: Assignment) -> None:
        self.pipeline, self.first_k_tile = pipeline, scheduler.first_k_tile
        block, normal = scheduler.block, Int64(ptx.EVICT_NORMAL)
        streamed = select(scheduler.reads_weights_once(), Int64(ptx.EVICT_FIRST), normal)
        self.activations = Feed(block, A, work, normal)
        self.weights = [Feed(block, slot, work, streamed) for slot in block.program.weights]
        self.bytes = sum((feed.bytes for feed in self.weights), self.activations.bytes)

    def copy_weights(self, k_tile: Int32, stage: Int32) -> None:
        ptx.mbarrier_expect(self.pipeline.full(stage), self.bytes)
        for feed in self.weights:
            feed.copy(self.first_k_tile + k_tile, stage, self.pipeline.full(stage))

    def prefetch_weights(self, k_tile: Int32) -> None:
        for feed in self.weights:
            feed.prefetch(self.first_k_tile + k_tile)

    def copy_activations(self, k_tile: Int32, stage: Int32) -> None:
        self.activations.copy(self.first_k_tile + k_tile, stage, self.pipeline.full(stage))


def produce(scheduler: Scheduler, pipeline: Pipeline) -> None:
    filled_early = _fetch_weights_early(scheduler, pipeline)
    cute.arch.griddepcontrol_wait()
    if scheduler.block.geometry.keeps_prefetching:
        ptx.mbarrier_arrive(scheduler.block.start_barrier, Boolean(True), remote=False)
    with scheduler.each_tile() as work:
        feeds = Feeds(scheduler, pipeline, work)
        with loop(0, scheduler.k_tiles) as k_tile:
            position = work.turn * scheduler.k_tiles + k_tile
            with when(position >= filled_early):
                pipeline.wait_until_empty(position)
                feeds.copy_weights(k_tile, pipeline.stage(position))
            feeds.copy_activations(k_tile, pipeline.stage(position))
    if scheduler.block.geometry.multicast > 1:
        # A block has to outlive its peers' arrivals on its barriers.
        end = scheduler.turns * scheduler.k_tiles
        with loop(end, end + pipeline.stages) as position:
            pipeline.wait_until_empty(position)


def _fetch_weights_early(scheduler: Scheduler, pipeline: Pipeline) -> Int32:
    """Keeps DRAM busy while the kernel before this one ends. Returns the stages that it took.

    Only static weights may be read yet. Others are brought as far as L2, which stays coherent
    with whatever that kernel still writes. The first copies of A queue behind all of this, so
    only a block that starts long before, beside another on its SM, fills its whole ring.
    """
    geometry, half = scheduler.block.geometry, pipeline.stages // 2
    most = pipeline.stages if geometry.resident > 1 else half if geometry.keeps_prefetching else 0
    static = (scheduler.block.arg("flags") & STATIC_WEIGHTS) != 0
    stages = select(static, cutlass.min(scheduler.k_tiles, most), Int32(0))
    feeds = Feeds(scheduler, pipeline, scheduler.first)
    with loop(0, stages) as stage:
        feeds.copy_weights(stage, stage)
    with loop(stages, cutlass.min(scheduler.k_tiles, half)) as k_tile:
        feeds.prefetch_weights(k_tile)
    return stages


def prefetch_while_waiting(scheduler: Scheduler, pipeline: Pipeline) -> None:
    """Goes on from there into L2, at DRAM's own pace, until the producer's wait is over."""
    block, feeds = scheduler.block, Feeds(scheduler, pipeline, scheduler.first)
    own_bytes = block.geometry.w_stage_bytes // block.tile.cluster[0]
    last = cutlass.min(scheduler.k_tiles, _PREFETCH_BYTES // own_bytes)
    with loop(pipeline.stages // 2, last) as k_tile:
        cycles = own_bytes // _DRAM_BYTES_A_CYCLE
        ptx.exit_if(ptx.mbarrier_wait_at_most(block.start_barrier, cycles))
        feeds.prefetch_weights(k_tile)
