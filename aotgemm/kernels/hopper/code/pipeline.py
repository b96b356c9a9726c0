"""The ring of stages between the producer and the consumers.

A position counts the k-tiles that a block has been through, so it names a stage and a lap.
"""

from cutlass import Boolean, Int32

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.cta import Block
from aotgemm.kernels.hopper.code.flow import divide


class Pipeline:
    def __init__(self, block: Block) -> None:
        self.block, self.geometry = block, block.geometry
        self.stages = block.tile.stages
        # Every warp reads its own block scales, so then each has to hand a stage back itself.
        self.by_warp = bool(block.program.block_scales)

    def initialise(self) -> None:
        # Multicast fills a stage in several blocks at once, so all of them have to release it.
        readers = self.geometry.sharing * self.geometry.multicast * (4 if self.by_warp else 1)
        for stage in range(self.stages):
            ptx.mbarrier_init(self.full(stage), 1 + 32 * self.by_warp)  # each lane of scales
            ptx.mbarrier_init(self._empty(stage), readers)

    def full(self, stage: Int32 | int) -> Int32:
        return self.block.ring_barriers + stage * 8

    def _empty(self, stage: Int32 | int) -> Int32:
        return self.block.ring_barriers + (self.stages + stage) * 8

    def stage(self, position: Int32) -> Int32:
        return divide(position, self.stages)[1]

    def wait_until_empty(self, position: Int32) -> None:
        lap, stage = divide(position, self.stages)
        ptx.mbarrier_wait(self._empty(stage), (lap & 1) ^ 1)

    def wait_until_full(self, position: Int32) -> None:
        lap, stage = divide(position, self.stages)
        ptx.mbarrier_wait(self.full(stage), lap & 1)

    def release(self, position: Int32, condition: Boolean | bool = True) -> None:
        block, peers = self.block, self.geometry.multicast
        barrier = self._empty(self.stage(position))
        if peers > 1:
            barrier = ptx.in_block(barrier, block.rank_k * peers + divide(block.lane, peers)[1])
        thread = block.lane if self.by_warp else block.in_group
        ptx.mbarrier_arrive(barrier, (thread < peers) & condition, remote=peers > 1)
