"""Broadcast operands: requested before the main loop, and first touched after it."""

from cutlass import Boolean, Float32, Int32

from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.elements import from_bits
from aotgemm.kernels.hopper.code.flow import when
from aotgemm.kernels.hopper.code.fragment import Element, Fragment, SubTile


class Vectors:
    """A thread keeps its few values along the rows. Those along the columns go to shared memory."""

    def __init__(self, fragment: Fragment, sub_tiles: list[SubTile]) -> None:
        self.fragment = fragment
        self.block = block = fragment.block
        self.geometry = geometry = block.geometry
        self.base = block.vectors + block.group * geometry.group_vector_bytes
        rows = sorted({element.row for sub in sub_tiles for element in sub.elements})
        self.bits: dict[tuple[int, int], Int32] = {}
        for slot in block.program.slots("per_row", "per_col", "device_scalar", output=False):
            if block.program.operands[slot].kind == "device_scalar":
                self.bits[slot, 0] = self._request(slot, None, None, Boolean(True))
            elif slot in geometry.col_vectors:
                for first in range(0, geometry.own_cols, 128):
                    col = fragment.group_col + first + block.in_group
                    self.bits[slot, first] = self._request(slot, None, col, col < fragment.col_end)
            else:
                for row in rows:
                    inside = fragment.has_row(row)
                    self.bits[slot, row] = self._request(slot, fragment.row + row, None, inside)

    def _request(self, slot: int, row: Int32 | None, col: Int32 | None, inside: Boolean) -> Int32:
        block = self.block
        address = self.fragment.address(slot, row, col)
        size = block.program.operands[slot].size
        return ptx.load_bits(address, size, inside & block.present(slot))

    def publish(self) -> None:
        block, cols = self.block, self.geometry.own_cols
        if not self.geometry.col_vectors:
            return
        if self.geometry.persistent:
            block.sync_group()  # slower warps may still be reading the last tile's
        for first in range(0, cols, 128):
            with when(block.in_group < cols - first):
                for slot in self.geometry.col_vectors:
                    address = self._address(slot, first + block.in_group)
                    ptx.store_shared(address, self._value(slot, first))
        block.sync_group()

    def read(self, slot: int, elements: list[Element]) -> list[Float32]:
        if self.block.program.operands[slot].kind == "device_scalar":
            return [self._value(slot, 0)] * len(elements)
        if slot not in self.geometry.col_vectors:
            return [self._value(slot, element.row) for element in elements]
        pairs = {
            col: ptx.load_shared(self._address(slot, self.fragment.col_in_group + col), 2)
            for col in sorted({element.col & ~1 for element in elements})
        }
        return [pairs[element.col & ~1][element.col & 1] for element in elements]

    def _value(self, slot: int, place: int) -> Float32:
        return from_bits(self.bits[slot, place], self.block.program.operands[slot].dtype)

    def _address(self, slot: int, col: Int32) -> Int32:
        return (
            self.base + (self.geometry.col_vectors.index(slot) * self.geometry.own_cols + col) * 4
        )
