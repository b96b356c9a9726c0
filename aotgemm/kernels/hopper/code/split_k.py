"""Adds up a cluster's partial sums in shared memory: no workspace, no atomics, one order."""

from cutlass import Float32, Int32

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.arithmetic import primitive
from aotgemm.kernels.hopper.code.cta import Block
from aotgemm.kernels.hopper.code.mainloop import Sums


class Exchange:
    """Each owner receives every block's sums for its share of the columns, over its ring."""

    def __init__(self, block: Block) -> None:
        self.block, self.geometry = block, block.geometry
        self.share = self.geometry.own_cols // 2  # of a thread's sums in one 64-row block

    def send(self, sums: Sums) -> None:
        block, geometry = self.block, self.geometry
        ptx.cluster_sync(publish=False)  # every block is done with its ring
        for owner in range(geometry.owners):
            rank = block.rank + (owner - block.rank_k) * geometry.multicast
            base = ptx.in_block(self._inbox(block.rank_k), rank)
            for product, blocks in enumerate(sums):
                for index, values in enumerate(blocks):
                    own = values[owner * self.share : (owner + 1) * self.share]
                    for i in range(0, self.share, 4):
                        ptx.store_in_cluster(base + self._offset(product, index, i), own[i : i + 4])
        ptx.cluster_sync(publish=True)

    def receive(self) -> Sums:
        return [
            [
                [
                    total
                    for i in range(0, self.share, 4)
                    for total in self._add(self._offset(product, index, i))
                ]
                for index in range(self.geometry.out_blocks)
            ]
            for product in range(self.geometry.products)
        ]

    def _add(self, offset: int) -> list[Float32]:
        totals = ptx.load_shared(self._inbox(0) + offset, 4)
        for sender in range(1, self.block.tile.split_k):
            values = ptx.load_shared(self._inbox(sender) + offset, 4)
            totals = [primitive("add", *pair) for pair in zip(totals, values, strict=True)]
        return totals

    def _inbox(self, sender: Int32 | int) -> Int32:
        size = self.geometry.partial_bytes // self.block.tile.split_k
        return self.block.ring + sender * size + self.block.thread * 16

    def _offset(self, product: int, block: int, value: int) -> int:
        before = (product * self.geometry.out_blocks + block) * self.share + value
        return before * self.geometry.groups * 128 * 4
