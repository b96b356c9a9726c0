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
        self.cta = cta = fragment.cta
        self.geometry = geometry = cta.geometry
        self.base = cta.regions["vectors"] + cta.warpgroup * cta.smem.warpgroup_vector_bytes
        rows = sorted({element.row for sub in sub_tiles for element in sub.elements})
        self.bits: dict[tuple[int, int], Int32] = {}
        for slot in cta.program.slots("per_row", "per_col", "device_scalar", output=False):
            if cta.program.operands[slot].kind == "device_scalar":
                self.bits[slot, 0] = self._request(slot, None, None, Boolean(True))
            elif slot in geometry.col_vectors:
                for first in range(0, geometry.own_cols, 128):
                    col = fragment.warpgroup_col + first + cta.in_warpgroup
                    self.bits[slot, first] = self._request(slot, None, col, col < fragment.col_end)
            else:
                for row in rows:
                    inside = fragment.has_row(row)
                    self.bits[slot, row] = self._request(slot, fragment.row + row, None, inside)

    def _request(self, slot: int, row: Int32 | None, col: Int32 | None, inside: Boolean) -> Int32:
        cta = self.cta
        address = self.fragment.address(slot, row, col)
        size = cta.program.operands[slot].size
        return ptx.load_bits(address, size, inside & cta.present(slot))

    def publish(self) -> None:
        cta, cols = self.cta, self.geometry.own_cols
        if not self.geometry.col_vectors:
            return
        if cta.config.persistent:
            cta.sync_warpgroup()  # slower warps may still be reading the last tile's
        for first in range(0, cols, 128):
            with when(cta.in_warpgroup < cols - first):
                for slot in self.geometry.col_vectors:
                    address = self._address(slot, first + cta.in_warpgroup)
                    ptx.store_shared(address, self._value(slot, first))
        cta.sync_warpgroup()

    def read(self, slot: int, elements: list[Element]) -> list[Float32]:
        if self.cta.program.operands[slot].kind == "device_scalar":
            return [self._value(slot, 0)] * len(elements)
        if slot not in self.geometry.col_vectors:
            return [self._value(slot, element.row) for element in elements]
        pairs = {
            col: ptx.load_shared(self._address(slot, self.fragment.col_in_warpgroup + col), 2)
            for col in sorted({element.col & ~1 for element in elements})
        }
        return [pairs[element.col & ~1][element.col & 1] for element in elements]

    def _value(self, slot: int, place: int) -> Float32:
        return from_bits(self.bits[slot, place], self.cta.program.operands[slot].dtype)

    def _address(self, slot: int, col: Int32) -> Int32:
        return (
            self.base + (self.geometry.col_vectors.index(slot) * self.geometry.own_cols + col) * 4
        )
