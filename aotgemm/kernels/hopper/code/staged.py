"""Matrix operands and outputs through TMA, by way of a few shared buffers for each."""

from collections.abc import Iterator

import cutlass
from cutlass import Boolean, Float32, Int32, Int64

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.elements import from_bits, pack, to_bits
from aotgemm.kernels.hopper.code.flow import divide, loop, select, when
from aotgemm.kernels.hopper.code.fragment import Element, Fragment, SubTile
from aotgemm.kernels.hopper.geometry import BUFFERS


class StagedMatrices:
    def __init__(
        self, fragment: Fragment, sub_tiles: list[SubTile], tiles_done: Int32, owns: Boolean | bool
    ) -> None:
        self.fragment, self.sub_tiles, self.tiles_done = fragment, sub_tiles, tiles_done
        self.block, self.geometry = fragment.block, fragment.block.geometry
        self.operands = self.block.program.operands
        self.inputs = self.block.program.slots("matrix", output=False)
        self.owns, self.depth = owns, self.geometry.input_buffers

    def request_inputs(self, now: Boolean) -> None:
        if self.inputs:
            with when(now & self.owns), when(self.block.leads_group()):
                for sub in self.sub_tiles[: self.depth]:
                    self._request(sub)
                self._prefetch_the_rest()

    def begin(self, sub: SubTile) -> None:
        if self.inputs:
            uses = len(self.sub_tiles[sub.number % self.depth :: self.depth])
            lap = self.tiles_done * uses + sub.number // self.depth
            ptx.mbarrier_wait(self._barrier(sub), lap & 1)

    def read(self, slot: int, sub: SubTile) -> list[Float32]:
        dtype, size = self.operands[slot].dtype, self.operands[slot].size
        if size != 2:
            addresses = (self._element(slot, sub, at) for at in sub.elements)
            return [from_bits(ptx.load_shared_bits(at, size), dtype) for at in addresses]
        return [
            from_bits(word, dtype, high)
            for col in range(0, sub.cols, 16)
            for word in ptx.load_matrices(self._matrices(slot, sub, col), self.block.tile.swap_ab)
            for high in (False, True)
        ]

    def write(self, sub: SubTile, outputs: dict[int, list[Float32]]) -> None:
        block = self.block
        # After an odd number of sub-tiles, the next tile starts in the buffer that was used last.
        reused_at_once = sub.number == 0 and len(self.sub_tiles) % BUFFERS != 0
        with when(block.leads_group()):
            ptx.tma_wait_stores(0 if reused_at_once else BUFFERS - 1)
        block.sync_group()
        for slot, values in outputs.items():
            self._fill(slot, sub, values)
        ptx.fence_for_tma()
        block.sync_group()
        with when(block.leads_group()):
            for slot in outputs:
                with when(block.present(slot)):
                    for address, at in self._boxes(slot, sub):
                        self._store(slot, at, address)
            ptx.tma_commit_stores()
            if self.inputs and sub.number + self.depth < len(self.sub_tiles):
                self._request(self.sub_tiles[sub.number + self.depth])

    def _store(self, slot: int, at: list[Int32], source: Int32) -> None:
        if not self.block.program.grouped:
            ptx.tma_store(self.block.arg("map", slot), at, source)
            return
        # A ragged map's [y, z] is row y + z - rows, and y ends at `rows`. That cuts the box off.
        (col, row), rows = at, self.geometry.box(slot).rows
        kept = cutlass.min(self.fragment.work.m_end - row, rows)
        with when(kept > 0):
            ptx.tma_store(self.block.arg("ragged", slot), [col, rows - kept, row + kept], source)

    def _fill(self, slot: int, sub: SubTile, values: list[Float32]) -> None:
        dtype, size = self.operands[slot].dtype, self.operands[slot].size
        if size != 2:
            for at, value in zip(sub.elements, values, strict=True):
                ptx.store_shared_bits(self._element(slot, sub, at), to_bits(value, dtype), size)
            return
        words = [pack(values[i], values[i + 1], dtype) for i in range(0, len(values), 2)]
        for col in range(0, sub.cols, 16):
            four = words[col // 4 : col // 4 + 4]
            ptx.store_matrices(self._matrices(slot, sub, col), four, self.block.tile.swap_ab)

    def _request(self, sub: SubTile) -> None:
        block, barrier, expected = self.block, self._barrier(sub), Int32(0)
        for slot in self.inputs:
            size = Int32(self.geometry.buffer_bytes(slot, sub.cols))
            expected += select(Boolean(block.present(slot)), size, Int32(0))
        ptx.mbarrier_expect(barrier, expected)
        for slot in self.inputs:
            with when(block.present(slot)):
                for address, at in self._boxes(slot, sub):
                    policy = Int64(ptx.EVICT_NORMAL)
                    ptx.tma_load(address, block.arg("map", slot), at, barrier, policy)

    def _prefetch_the_rest(self) -> None:
        """Brings the sub-tiles that have no buffer yet as far as L2."""
        geometry = self.geometry
        with loop(self.depth, len(self.sub_tiles)) as number:
            block, step = divide(number, geometry.own_cols // geometry.sub_cols)
            sub = SubTile(
                0, 0, block * 64 * geometry.sharing, step * geometry.sub_cols, geometry.sub_cols
            )
            for slot in self.inputs:
                with when(self.block.present(slot)):
                    for _, at in self._boxes(slot, sub):
                        ptx.tma_prefetch(self.block.arg("map", slot), at)

    def _boxes(self, slot: int, sub: SubTile) -> Iterator[tuple[Int32, list[Int32]]]:
        """The shared address, and the coordinates, of each box in a sub-tile."""
        fragment, box = self.fragment, self.geometry.box(slot)
        row, col = fragment.swapped(fragment.group_row + sub.row, fragment.group_col + sub.col)
        batch = self.block.batch_coordinate(slot, fragment.work.batch)
        for first in range(0, fragment.swapped(64, sub.cols)[1], box.cols):
            offset = first * box.rows * self.operands[slot].size
            yield self._buffer(slot, sub) + offset, [col + first, row, *batch]

    def _barrier(self, sub: SubTile) -> Int32:
        return (
            self.block.buffer_barriers
            + (self.block.group * self.depth + sub.number % self.depth) * 8
        )

    def _buffer(self, slot: int, sub: SubTile) -> Int32:
        geometry = self.geometry
        earlier = geometry.staged[: geometry.staged.index(slot)]
        offset = sum(geometry.buffers(s) * geometry.buffer_bytes(s, sub.cols) for s in earlier)
        offset += sub.number % geometry.buffers(slot) * geometry.buffer_bytes(slot, sub.cols)
        return self.block.buffers + self.block.group * geometry.group_buffer_bytes + offset

    def _matrices(self, slot: int, sub: SubTile, col: int) -> Int32:
        """This lane's address for ldmatrix and stmatrix, in the 16 columns from `col`."""
        lane, warp_row = self.block.lane, (self.block.warp & 3) * 16
        if self.block.tile.swap_ab:
            return self._swizzled(
                slot, sub, warp_row + (lane & 8), col + (lane >> 4) * 8 + (lane & 7)
            )
        return self._swizzled(slot, sub, warp_row + (lane & 15), col + (lane >> 4) * 8)

    def _element(self, slot: int, sub: SubTile, at: Element) -> Int32:
        row = self.fragment.row_in_group + (at.row - sub.row)
        return self._swizzled(slot, sub, row, self.fragment.col_in_group + (at.col - sub.col))

    def _swizzled(self, slot: int, sub: SubTile, row: Int32, col: Int32) -> Int32:
        box, size = self.geometry.box(slot), self.operands[slot].size
        along_m, along_n = self.fragment.swapped(row, col)
        pitch, in_box = box.cols * size, along_n & (box.cols - 1)
        offset = (along_n - in_box) * (box.rows * size) + along_m * pitch + in_box * size
        return self._buffer(slot, sub) + (offset ^ (((offset >> 7) & (pitch // 16 - 1)) << 4))
