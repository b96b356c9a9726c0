"""Adds up a cluster's partial sums in shared memory: no workspace, no atomics, one order."""

from cutlass import Float32, Int32

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.arithmetic import primitive
from aotgemm.kernels.hopper.code.cta import Cta
from aotgemm.kernels.hopper.code.mainloop import Sums


class Exchange:
    """Each owner receives every CTA's sums for its share of the columns, over its ring."""

    def __init__(self, cta: Cta) -> None:
        self.cta, self.geometry = cta, cta.geometry
        self.share = self.geometry.own_cols // 2  # of a thread's sums in one MMA atom

    def send(self, sums: Sums) -> None:
        cta, geometry = self.cta, self.geometry
        ptx.cluster_sync(publish=False)  # every CTA is done with its ring
        for owner in range(geometry.owners):
            rank = cta.rank + (owner - cta.rank_k) * geometry.multicast
            base = ptx.in_cta(self._received_from(cta.rank_k), rank)
            for product, atoms in enumerate(sums):
                for index, values in enumerate(atoms):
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
                for index in range(self.geometry.out_atoms)
            ]
            for product in range(self.geometry.products)
        ]

    def _add(self, offset: int) -> list[Float32]:
        totals = ptx.load_shared(self._received_from(0) + offset, 4)
        for sender in range(1, self.cta.tile.split_k):
            values = ptx.load_shared(self._received_from(sender) + offset, 4)
            totals = [primitive("add", *pair) for pair in zip(totals, values, strict=True)]
        return totals

    def _received_from(self, sender: Int32 | int) -> Int32:
        size = self.cta.smem.exchange_bytes // self.cta.tile.split_k
        return self.cta.ring + sender * size + self.cta.thread * 16

    def _offset(self, product: int, atom: int, value: int) -> int:
        before = (product * self.geometry.out_atoms + atom) * self.share + value
        return before * self.geometry.warpgroups * 128 * 4
