"""The one thread that fills the ring with TMA copies of A and the weights."""

import cutlass
import cutlass.cute as cute
from cutlass import Int32, Int64

from aotgemm.backends.cute import ptx
from aotgemm.backends.cute.flow import loop, select, when
from aotgemm.backends.cute.pipeline import Pipeline
from aotgemm.backends.cute.scheduler import Assignment, Scheduler
from aotgemm.epilogue.program import A
from aotgemm.plan.hopper import SLAB_BYTES

STATIC_WEIGHTS = 1


class Producer:
    def __init__(self, scheduler: Scheduler, pipeline: Pipeline) -> None:
        self.scheduler, self.pipeline = scheduler, pipeline
        self.block, self.geometry = scheduler.block, scheduler.block.geometry
        self.normal = Int64(ptx.EVICT_NORMAL)
        self.weight_policy = select(
            scheduler.reads_weights_once(), Int64(ptx.EVICT_FIRST), self.normal
        )

    def run(self) -> None:
        scheduler, pipeline = self.scheduler, self.pipeline
        loaded_early = self._fetch_weights_early()
        cute.arch.griddepcontrol_wait()
        with scheduler.each_tile() as work, loop(0, scheduler.k_tiles) as k_tile:
            position = work.turn * scheduler.k_tiles + k_tile
            with when(position >= loaded_early):
                pipeline.wait_until_empty(position)
                self._load_weights(work, k_tile, pipeline.stage(position))
            self._load_activations(work, k_tile, pipeline.stage(position))
        if self.geometry.multicast > 1:
            # A block has to outlive its peers' arrivals on its barriers.
            end = scheduler.turns * scheduler.k_tiles
            with loop(end, end + pipeline.stages) as position:
                pipeline.wait_until_empty(position)

    def _fetch_weights_early(self) -> Int32:
        """Keeps DRAM busy while the kernel before ends. Returns the stages that it filled.

        Only static weights may enter shared memory yet. Others are brought as far as L2, which
        stays coherent with whatever that kernel still writes.
        """
        work = self.scheduler.assignment(Int32(0))
        ahead = cutlass.min(self.scheduler.k_tiles, self.pipeline.stages)
        loaded = select((self.block.arg("flags") & STATIC_WEIGHTS) != 0, ahead, Int32(0))
        with loop(0, loaded) as k_tile:
            self._load_weights(work, k_tile, k_tile)
        with loop(loaded, ahead) as k_tile:
            for slot in self.block.program.weights:
                row = work.n + self.block.rank_m * self.geometry.box(slot).rows
                for slab in range(self.geometry.slabs):
                    ptx.tma_prefetch(self.block.arg("map", slot), row, self._k(k_tile, slab))
        return loaded

    def _load_weights(self, work: Assignment, k_tile: Int32, stage: Int32) -> None:
        block, geometry, tile = self.block, self.geometry, self.block.tile
        ptx.mbarrier_expect(self.pipeline.full(stage), geometry.stage_bytes)
        along_m = tile.cluster[0]
        receivers = Int32(2**along_m - 1) << (block.rank - block.rank_m) if along_m > 1 else None
        base = block.ring + tile.stages * geometry.a_stage_bytes + stage * geometry.w_stage_bytes
        for product, slot in enumerate(block.program.weights):
            share = block.rank_m * geometry.box(slot).rows
            for slab in range(geometry.slabs):
                ptx.tma_load(
                    base + (slab * tile.n + product * geometry.out_n + share) * SLAB_BYTES,
                    block.arg("map", slot),
                    work.n + share,
                    self._k(k_tile, slab),
                    self.pipeline.full(stage),
                    self.weight_policy,
                    receivers,
                )

    def _load_activations(self, work: Assignment, k_tile: Int32, stage: Int32) -> None:
        block, geometry, tile = self.block, self.geometry, self.block.tile
        along_m, along_n = tile.cluster
        column = Int32(sum(1 << (peer * along_m) for peer in range(along_n)))
        receivers = column << (block.rank - block.rank_n * along_m) if along_n > 1 else None
        share = block.rank_n * geometry.box(A).rows
        for slab in range(geometry.slabs):
            ptx.tma_load(
                block.ring + stage * geometry.a_stage_bytes + (slab * tile.m + share) * SLAB_BYTES,
                block.arg("map", A),
                work.m + share,
                self._k(k_tile, slab),
                self.pipeline.full(stage),
                self.normal,
                receivers,
            )

    def _k(self, k_tile: Int32, slab: int) -> Int32:
        k_tile += self.scheduler.first_k_tile
        return k_tile * self.block.tile.k + slab * self.geometry.slab_k
