"""Reads matrix operands and writes outputs with TMA, through buffers in shared memory.

A buffer holds one sub-tile of one matrix. Each warpgroup has a few buffers for each matrix, and its
sub-tiles use them in turn. `direct.py` has the same interface, without TMA.
"""

from collections.abc import Iterator
from itertools import product

import cutlass
from cutlass import Boolean, Float32, Int32, Int64

from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.elements import from_bits, pack, to_bits
from aotgemm.kernels.hopper.device.flow import divide, loop, select, when
from aotgemm.kernels.hopper.device.fragment import Element, Fragment, SubTile
from aotgemm.kernels.hopper.smem import MBARRIER_BYTES


class StagedMatrices:
    def __init__(
        self, fragment: Fragment, sub_tiles: list[SubTile], is_owner: Boolean | bool
    ) -> None:
        self.fragment = fragment
        self.sub_tiles = sub_tiles
        self.is_owner = is_owner
        self.cta = fragment.cta
        self.geometry = self.cta.geometry
        self.smem = self.cta.smem
        self.operands = self.cta.program.operands
        self.inputs = self.cta.program.slots("matrix", output=False)
        self.input_buffers = self.smem.input_buffers
        self.unstored: list[SubTile] = []  # these are in the output buffers, with no store started

    def request_inputs(self, condition: Boolean) -> None:
        """Starts to fill all input buffers. The main loop calls this, so that they arrive early."""
        if self.inputs:
            runs_epilogue = self.is_owner & self.fragment.work.finishes
            with when(condition & runs_epilogue), when(self.cta.leads_warpgroup()):
                for sub in self.sub_tiles[: self.input_buffers]:
                    self._request(sub)
                self._prefetch_the_rest()

    def wait_for_inputs(self, sub: SubTile) -> None:
        if self.inputs:
            earlier_uses, buffer = divmod(sub.number, self.input_buffers)
            uses_in_tile = len(self.sub_tiles[buffer :: self.input_buffers])
            phase = self.fragment.work.epilogues_before * uses_in_tile + earlier_uses
            ptx.mbarrier_wait(self._barrier(sub), phase & 1)

    def read(self, slot: int, sub: SubTile) -> list[Float32]:
        dtype, size = self.operands[slot].dtype, self.operands[slot].size
        values = []
        if size == 2:
            for col in range(0, sub.cols, 16):
                address = self._matrix_address(slot, sub, col)
                for word in ptx.load_matrices(address, transpose=self.cta.tile.swap_ab):
                    values += [from_bits(word, dtype), from_bits(word, dtype, high=True)]
        else:
            for at in sub.elements:
                bits = ptx.load_shared_bits(self._element_address(slot, sub, at), size)
                values.append(from_bits(bits, dtype))
        return values

    def release_inputs(self, sub: SubTile) -> None:
        """Refills this sub-tile's input buffers for a later one. `write` can do that too."""
        successor = self._next_in_input_buffers(sub)
        if successor:
            ptx.fence_async_proxy()
            self.cta.sync_warpgroup()
            with when(self.cta.leads_warpgroup()):
                self._request(successor)

    def write(self, sub: SubTile, outputs: dict[int, list[Float32]], releases_inputs: bool) -> None:
        """Stores a sub-tile's values, which `outputs` has by slot. With `releases_inputs`, it also
        does the work of `release_inputs`, under the same barrier."""
        cta = self.cta
        self._wait_for_output_buffers(sub)
        for slot, values in outputs.items():
            self._fill(slot, sub, values)
        self.unstored.append(sub)
        # With a buffer for each sub-tile, those after the first share one fence and one barrier.
        all_buffered = self.smem.output_buffers >= len(self.sub_tiles)
        if all_buffered and 0 < sub.number < len(self.sub_tiles) - 1 and not releases_inputs:
            return
        ptx.fence_async_proxy()
        cta.sync_warpgroup()
        with when(cta.leads_warpgroup()):
            for slot, filled in product(outputs, self.unstored):
                with when(cta.present(slot)):
                    for address, coordinates in self._boxes(slot, filled):
                        self._store(slot, coordinates, address)
            self.unstored.clear()
            ptx.tma_commit_stores()
            successor = self._next_in_input_buffers(sub)
            if releases_inputs and successor:
                self._request(successor)

    def _next_in_input_buffers(self, sub: SubTile) -> SubTile | None:
        """The sub-tile that uses this one's input buffers after it, if there is one."""
        number = sub.number + self.input_buffers
        return self.sub_tiles[number] if self.inputs and number < len(self.sub_tiles) else None

    def _wait_for_output_buffers(self, sub: SubTile) -> None:
        """Waits until TMA has read what the sub-tile's buffers held before. A tile's first sub-tile
        waits for all the previous tile's stores, which have had a whole main loop to finish."""
        cta, buffers = self.cta, self.smem.output_buffers
        if sub.number >= buffers or (sub.number == 0 and cta.config.persistent):
            with when(cta.leads_warpgroup()):
                ptx.tma_wait_stores(pending=buffers - 1 if sub.number else 0)
            cta.sync_warpgroup()

    def _store(self, slot: int, coordinates: list[Int32], source: Int32) -> None:
        if not self.geometry.ragged:
            ptx.tma_store(self.cta.arg("map", slot), coordinates, source)
            return
        # TMA's bounds are fixed on the host, and where this tile's rows end is not. So the ragged
        # map has two axes over D's rows: [y, z] is row y + z - rows, and TMA drops what has
        # y >= rows. To keep 10 rows of a box of 64 from row 200 on, store at y = 54 and z = 210.
        # That writes rows 200 to 209, as y reaches 64 after them.
        col, row = coordinates
        rows = self.smem.box(slot).rows
        kept = cutlass.min(self.fragment.work.m_end - row, rows)
        with when(kept > 0):
            ptx.tma_store(self.cta.arg("ragged", slot), [col, rows - kept, row + kept], source)

    def _fill(self, slot: int, sub: SubTile, values: list[Float32]) -> None:
        """Writes the thread's values into the sub-tile's output buffer."""
        dtype, size = self.operands[slot].dtype, self.operands[slot].size
        swapped = self.cta.tile.swap_ab
        if size == 2:
            words = [pack(values[i], values[i + 1], dtype) for i in range(0, len(values), 2)]
            for col in range(0, sub.cols, 16):
                address = self._matrix_address(slot, sub, col)
                ptx.store_matrices(address, words[col // 4 : col // 4 + 4], transpose=swapped)
        elif size == 4 and not swapped:  # one store takes two neighbours
            for i in range(0, len(values), 2):
                pair = [to_bits(value, dtype) for value in values[i : i + 2]]
                ptx.store_shared_words(self._element_address(slot, sub, sub.elements[i]), pair)
        else:
            for at, value in zip(sub.elements, values, strict=True):
                address = self._element_address(slot, sub, at)
                ptx.store_shared_bits(address, to_bits(value, dtype), size)

    def _request(self, sub: SubTile) -> None:
        """Starts to load the sub-tile of every input that is present. One thread calls it."""
        cta = self.cta
        barrier = self._barrier(sub)
        expected = Int32(0)
        for slot in self.inputs:
            size = Int32(self.smem.buffer_bytes(slot))
            expected += select(Boolean(cta.present(slot)), size, Int32(0))
        ptx.mbarrier_expect(barrier, expected)
        for slot in self.inputs:
            with when(cta.present(slot)):
                for address, coordinates in self._boxes(slot, sub):
                    policy = Int64(ptx.EVICT_NORMAL)
                    ptx.tma_load(address, cta.arg("map", slot), coordinates, barrier, policy)

    def _prefetch_the_rest(self) -> None:
        """Brings the sub-tiles that have no input buffer yet as far as L2."""
        geometry, cols = self.geometry, self.smem.sub_cols
        with loop(self.input_buffers, len(self.sub_tiles)) as number:
            atom, in_atom = divide(number, geometry.owned_cols // cols)
            # Only this sub-tile's row and column matter, and here they are run-time values.
            sub = SubTile(
                number=0,
                atom=0,
                row=atom * 64 * geometry.cooperating,
                col=in_atom * cols,
                cols=cols,
            )
            for slot in self.inputs:
                with when(self.cta.present(slot)):
                    for _, coordinates in self._boxes(slot, sub):
                        ptx.tma_prefetch(self.cta.arg("map", slot), coordinates)

    def _boxes(self, slot: int, sub: SubTile) -> Iterator[tuple[Int32, list[Int32]]]:
        """The shared address, and the coordinates in the tensor map, of each box in a sub-tile."""
        fragment, box = self.fragment, self.smem.box(slot)
        m, n = fragment.oriented(fragment.warpgroup_row + sub.row, fragment.warpgroup_col + sub.col)
        batch = self.cta.batch_coordinate(slot, fragment.work.batch)
        _, sub_tile_n = fragment.oriented(64, sub.cols)
        for first in range(0, sub_tile_n, box.cols):
            offset = first * box.rows * self.operands[slot].size
            yield self._buffer(slot, sub) + offset, [n + first, m, *batch]

    def _barrier(self, sub: SubTile) -> Int32:
        """The mbarrier on which all of the sub-tile's inputs arrive."""
        index = self.cta.warpgroup * self.input_buffers + sub.number % self.input_buffers
        return self.cta.regions["buffer_barriers"] + index * MBARRIER_BYTES

    def _buffer(self, slot: int, sub: SubTile) -> Int32:
        first = self.cta.regions["buffers"] + self.cta.warpgroup * self.smem.warpgroup_buffer_bytes
        return first + self.smem.buffer_offset(slot, sub.number)

    def _matrix_address(self, slot: int, sub: SubTile, col: int) -> Int32:
        """This lane's address for ldmatrix and stmatrix, in the 16 columns from `col`."""
        lane = self.cta.lane
        warp_row = (self.cta.warp & 3) * 16
        if self.cta.tile.swap_ab:
            return self._swizzled(
                slot, sub, warp_row + (lane & 8), col + (lane >> 4) * 8 + (lane & 7)
            )
        return self._swizzled(slot, sub, warp_row + (lane & 15), col + (lane >> 4) * 8)

    def _element_address(self, slot: int, sub: SubTile, at: Element) -> Int32:
        row = self.fragment.row_in_warpgroup + (at.row - sub.row)
        return self._swizzled(slot, sub, row, self.fragment.col_in_warpgroup + (at.col - sub.col))

    def _swizzled(self, slot: int, sub: SubTile, row: Int32, col: Int32) -> Int32:
        """The address of a sub-tile's element in its buffer. The buffer's boxes lie one after the
        other, and TMA's swizzle is as wide as a row of a box."""
        box, size = self.smem.box(slot), self.operands[slot].size
        along_m, along_n = self.fragment.oriented(row, col)
        pitch = box.cols * size
        in_box = along_n & (box.cols - 1)
        offset = (along_n - in_box) * (box.rows * size) + along_m * pitch + in_box * size
        return self._buffer(slot, sub) + (offset ^ (((offset >> 7) & (pitch // 16 - 1)) << 4))
