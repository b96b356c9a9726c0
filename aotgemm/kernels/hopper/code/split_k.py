"""Adds up a cluster's partial sums in shared memory: no workspace, no atomics, one order."""

from collections.abc import Iterator

from cutlass import Float32, Int32

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.arithmetic import primitive
from aotgemm.kernels.hopper.code.cta import Cta
from aotgemm.kernels.hopper.code.mainloop import Sums

_CONSUMERS_BARRIER = 4  # pingpong has it otherwise, and never splits K


class Exchange:
    """Each owner receives the sums of every share of K for its own columns, over its ring."""

    region = "a"

    def __init__(self, cta: Cta) -> None:
        self.cta, self.geometry = cta, cta.geometry
        self.share = self.geometry.own_cols // 2  # of a thread's sums in one MMA atom
        self.sender, self.thread = cta.rank_k, cta.thread
        if self.geometry.sharing_k > 1:
            self.sender, self.thread = cta.rank_k * 2 + cta.warpgroup, cta.in_warpgroup

    def send(self, sums: Sums) -> None:
        self._sync(publish=False)  # every CTA is done with its ring
        for _, address, values in self._stores(sums):
            ptx.store_in_cluster(address, values)
        self._sync(publish=True)

    def _sync(self, publish: bool) -> None:
        if self.cta.tile.split_k > 1:
            ptx.cluster_sync(publish)
        else:
            ptx.sync(_CONSUMERS_BARRIER, self.geometry.warpgroups * 128)

    def _stores(self, sums: Sums) -> Iterator[tuple[Int32, Int32, list[Float32]]]:
        """The rank that gets each four sums, and the address there."""
        cta, geometry = self.cta, self.geometry
        for owner in range(geometry.owners):
            rank = cta.rank + (owner - cta.rank_k) * geometry.multicast
            base = ptx.in_cta(self._received_from(self.sender), rank)
            for product, atoms in enumerate(sums):
                for index, values in enumerate(atoms):
                    own = values[owner * self.share : (owner + 1) * self.share]
                    for i in range(0, self.share, 4):
                        yield rank, base + self._offset(product, index, i), own[i : i + 4]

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
        for sender in range(1, self.geometry.shares_of_k):
            values = ptx.load_shared(self._received_from(sender) + offset, 4)
            totals = [primitive("add", *pair) for pair in zip(totals, values, strict=True)]
        return totals

    def _received_from(self, sender: Int32 | int) -> Int32:
        size = self.geometry.exchange_bytes // self.geometry.shares_of_k
        return self.cta.regions[self.region] + sender * size + self.thread * 16

    def _offset(self, product: int, atom: int, value: int) -> int:
        before = (product * self.geometry.out_atoms + atom) * self.share + value
        return before * self.geometry.cooperating * 128 * 4


class AsyncExchange(Exchange):
    """Into room of its own. Only the owner waits, on a barrier that counts the bytes."""

    region = "exchange"

    def send(self, sums: Sums) -> None:
        if self.geometry.multicast == 1:
            ptx.cluster_wait()  # for the arrivals after the set-up, which were long ago
        for rank, address, values in self._stores(sums):
            ptx.store_async(address, values, ptx.in_cta(self.cta.regions["exchange_barrier"], rank))

    def receive(self) -> Sums:
        ptx.mbarrier_wait(self.cta.regions["exchange_barrier"], Int32(0))
        return super().receive()
