"""Issues the TMA copies that bring one k-tile of A, or of a weight matrix, into the ring."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import cutlass
from cutlass import Boolean, Int32, Int64

from aotgemm.ir.packing import CHUNK_K, PANEL_ROWS
from aotgemm.ir.program import A
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.cta import Cta
from aotgemm.kernels.hopper.device.flow import ceil_div, divide, select, when
from aotgemm.kernels.hopper.device.scheduler import Assignment
from aotgemm.kernels.hopper.geometry import SLAB_BYTES


class Loader(Protocol):
    """Loads one operand for one tile."""

    # The bytes of the operand that arrive in this CTA for as much of K as one slab of A holds.
    # That includes what other CTAs multicast to it.
    slab_bytes: Int32

    def copy(self, k_tile: Int32, stage: Int32, barrier: Int32) -> None:
        """Starts to copy a k-tile into a stage. The bytes count on the barrier as they arrive."""

    def prefetch(self, k_tile: Int32) -> None:
        """Starts to bring a k-tile into L2."""


class _BoxCopy(NamedTuple):
    exists: Boolean  # false if the box lies wholly outside the operand
    offset: Int32  # of its place in the slab, in bytes
    coordinates: list[Int32]  # in the tensor map


class TensorMapLoader(ABC):
    """Copies through a tensor map. The *peers* are the CTAs of the cluster that need the same rows
    of the operand. Each of them copies different boxes, and multicasts those to all."""

    map: Int64
    slab_bytes: Int32

    def __init__(self, cta: Cta, slot: int, work: Assignment, policy: Int64) -> None:
        self.cta = cta
        self.slot = slot
        self.policy = policy
        geometry, tile = cta.geometry, cta.tile
        along_m, along_n = tile.cluster
        self.slab_k = SLAB_BYTES // cta.program.operands[slot].size
        self.slabs = tile.k // self.slab_k
        if slot == A:
            self.first_row, self.end_row = work.m, work.m_end
            self.rows = cta.tile_m
            self.peer, peers = cta.rank_n, along_n
            rank_stride = along_m  # from one peer's rank to the next one's
            self.base = cta.ring
            self.slab_rows = tile.m
        else:
            self.first_row, self.end_row = work.n, cta.n
            self.rows = geometry.out_n
            self.peer, peers = cta.rank_m, along_m
            rank_stride = 1
            # In a gated op, each slab holds the gate's rows and then the up weights'.
            in_slab = cta.program.weights.index(slot) * self.rows * SLAB_BYTES
            self.base = cta.ring + (cta.smem.offsets["w"] + in_slab)
            self.slab_rows = tile.n
        self.box = geometry.factor_box(slot)
        self.batch = cta.batch_coordinate(slot, work.batch)
        self.rows_present = cutlass.max(cutlass.min(self.end_row - self.first_row, self.rows), 0)
        self.multicast_mask = None
        if peers > 1:
            mask = sum(1 << (peer * rank_stride) for peer in range(peers))
            self.multicast_mask = Int32(mask) << (cta.rank - self.peer * rank_stride)

    @abstractmethod
    def boxes(self, k: Int32) -> Iterator[_BoxCopy]:
        """The boxes that this CTA copies of the slab that starts at `k`."""

    def copy(self, k_tile: Int32, stage: Int32, barrier: Int32) -> None:
        for slab in range(self.slabs):
            target = self.base + (stage * self.slabs + slab) * (self.slab_rows * SLAB_BYTES)
            for box in self.boxes(self._first_k(k_tile, slab)):
                with when(box.exists):
                    ptx.tma_load(
                        target + box.offset,
                        self.map,
                        box.coordinates + self.batch,
                        barrier,
                        self.policy,
                        self.multicast_mask,
                    )

    def prefetch(self, k_tile: Int32) -> None:
        for slab in range(self.slabs):
            for box in self.boxes(self._first_k(k_tile, slab)):
                with when(box.exists):
                    ptx.tma_prefetch(self.map, box.coordinates + self.batch)

    def _first_k(self, k_tile: Int32, slab: int) -> Int32:
        return k_tile * self.cta.tile.k + slab * self.slab_k


class RowMajorLoader(TensorMapLoader):
    """Loads an operand that is contiguous along K. The peers divide its rows among them.

    TMA takes several times longer to zero a row that is out of bounds than to copy a real one. So
    the last rows come through the "edge" map, which has a shorter box, and the rest of the stage
    keeps its old bytes. Those affect only accumulators that are never stored. In a grouped op, the
    rows past a group's end are the next group's, and are as harmless.
    """

    def __init__(self, cta: Cta, slot: int, work: Assignment, policy: Int64) -> None:
        super().__init__(cta, slot, work, policy)
        box_rows = self.box.rows
        if slot == A and cta.tile.flex:
            box_rows = divide(cta.tile_m, cta.tile.cluster[1])[0]
        self.row = self.first_row + self.peer * box_rows
        self.offset = self.peer * box_rows * SLAB_BYTES
        if cta.geometry.has_edge(slot):
            whole_box = self.end_row - self.row >= box_rows
            self.map = select(whole_box, cta.arg("body", slot), cta.arg("edge", slot))
            self.slab_bytes = self.rows_present * (SLAB_BYTES * self.slabs // cta.geometry.slabs)
        else:
            self.map = cta.arg("map", slot)
            self.slab_bytes = ceil_div(self.rows_present, box_rows) * (box_rows * SLAB_BYTES)

    def boxes(self, k: Int32) -> Iterator[_BoxCopy]:
        yield _BoxCopy(self.row < self.end_row, self.offset, [k, self.row])


class TransposedLoader(TensorMapLoader):
    """Loads an operand that is contiguous along M or N. A slab then consists of strips that lie
    side by side, each as wide as a box. The peers divide each strip's K among them."""

    def __init__(self, cta: Cta, slot: int, work: Assignment, policy: Int64) -> None:
        super().__init__(cta, slot, work, policy)
        self.map = cta.arg("columns", slot)
        self.slab_bytes = ceil_div(self.rows_present, self.box.cols) * (self.box.cols * SLAB_BYTES)

    def boxes(self, k: Int32) -> Iterator[_BoxCopy]:
        box_k, width = self.box
        in_strip = self.peer * (box_k * width * self.cta.program.operands[self.slot].size)
        for strip in range(0, self.rows, width):
            offset = strip * SLAB_BYTES + in_strip
            exists = self.rows_present > strip
            yield _BoxCopy(exists, offset, [self.first_row + strip, k + self.peer * box_k])


class PackedLoader:
    """Loads packed weights, with one plain bulk copy for each chunk of each panel.

    Panels past the end of N are left out. A chunk past the end of K is multiplied by zeros in A, so
    it only has to be finite. The last real chunk is copied in its place.
    """

    def __init__(self, cta: Cta, slot: int, work: Assignment, policy: Int64) -> None:
        self.cta = cta
        self.geometry = cta.geometry
        self.policy = policy
        packing = cta.program.packing
        assert packing
        panels = cta.geometry.out_n // PANEL_ROWS
        first = divide(work.n, PANEL_ROWS)[0]
        panels_left = ceil_div(cta.n, PANEL_ROWS) - first
        self.panels_present = cutlass.max(cutlass.min(panels_left, panels), 0)
        self.sources = [
            cta.address(slot, work.batch, first + panel, None) + packing.header_bytes
            for panel in range(panels)
        ]
        self.first_panel_in_stage = cta.program.weights.index(slot) * panels
        self.last_chunk = ceil_div(cta.k, CHUNK_K) - 1
        slabs_in_chunk = CHUNK_K // cta.geometry.slab_k
        self.slab_bytes = self.panels_present * (packing.chunk_bytes // slabs_in_chunk)

    def _chunks(self, k_tile: Int32) -> Iterator[tuple[Int64, int]]:
        """Yields each chunk's global address, and its offset in a stage. It yields from inside a
        run-time branch, so the body of the caller's loop runs only for the panels that exist."""
        geometry = self.geometry
        chunks = [
            cutlass.min(k_tile * geometry.chunks + i, self.last_chunk)
            for i in range(geometry.chunks)
        ]
        for panel, source in enumerate(self.sources):
            with when(self.panels_present > panel):
                for index, chunk in enumerate(chunks):
                    in_stage = index * geometry.panels + self.first_panel_in_stage + panel
                    address = source + Int64(chunk) * geometry.chunk_bytes
                    yield address, in_stage * geometry.chunk_bytes

    def copy(self, k_tile: Int32, stage: Int32, barrier: Int32) -> None:
        start = self.cta.regions["w"] + stage * self.cta.smem.w_stage_bytes
        for source, offset in self._chunks(k_tile):
            ptx.bulk_load(start + offset, source, self.geometry.chunk_bytes, barrier, self.policy)

    def prefetch(self, k_tile: Int32) -> None:
        for source, _ in self._chunks(k_tile):
            ptx.bulk_prefetch(source, self.geometry.chunk_bytes)


def loader_for(cta: Cta, slot: int, work: Assignment, policy: Int64) -> Loader:
    """`policy` is the L2 cache policy of the copies."""
    if cta.program.operands[slot].packing:
        return PackedLoader(cta, slot, work, policy)
    if cta.program.transposed(slot):
        return TransposedLoader(cta, slot, work, policy)
    return RowMajorLoader(cta, slot, work, policy)
