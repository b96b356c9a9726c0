"""Reads matrix operands and writes outputs element by element, straight from and to registers.

That allows any stride, and has the least latency. `staged.py` has the same interface, with TMA.
"""

from cutlass import Boolean, Float32, Int32, Int64

from aotgemm.ir.dtypes import HALVES, Dtype
from aotgemm.kernels.hopper.device import ptx
from aotgemm.kernels.hopper.device.elements import from_bits, pack, to_bits
from aotgemm.kernels.hopper.device.fragment import Element, Fragment, SubTile
from aotgemm.kernels.hopper.device.vectors import Vectors

# Inputs are requested before the main loop if all of them fit into this many registers.
_EARLY_REGISTERS = 16


class DirectMatrices:
    def __init__(self, fragment: Fragment, sub_tiles: list[SubTile], vectors: Vectors) -> None:
        self.fragment = fragment
        self.cta = fragment.cta
        self.vectors = vectors
        inputs = self.cta.program.slots("matrix", output=False)
        wanted = [(slot, at) for slot in inputs for sub in sub_tiles for at in sub.elements]
        self.early = {}
        if len(wanted) <= _EARLY_REGISTERS:
            self.early = {(slot, at): self._request(slot, at) for slot, at in wanted}

    # There are no buffers, so these three have nothing to do.

    def request_inputs(self, condition: Boolean) -> None:
        pass

    def wait_for_inputs(self, sub: SubTile) -> None:
        pass

    def release_inputs(self, sub: SubTile) -> None:
        pass

    def read(self, slot: int, sub: SubTile) -> list[Float32]:
        if self.early:
            words = [self.early[slot, at] for at in sub.elements]
        else:
            words = [self._request(slot, at) for at in sub.elements]
        return [from_bits(word, self.cta.program.operands[slot].dtype) for word in words]

    def write(self, sub: SubTile, outputs: dict[int, list[Float32]], releases_inputs: bool) -> None:
        cta, fragment = self.cta, self.fragment
        for slot, values in outputs.items():
            operand = cta.program.operands[slot]
            # In a scatter, an index list gives each element's row. One outside D drops the element.
            rows = self.vectors.indexes(operand.index, sub.elements) if operand.index else []
            all_bits = _converted(values, operand.dtype)
            for i, (at, bits) in enumerate(zip(sub.elements, all_bits, strict=True)):
                if rows:
                    _, n = fragment.m_and_n(at)
                    address = cta.address(slot, fragment.work.batch, rows[i], n)
                    exists = self._exists(slot, at) & (rows[i] >= 0) & (rows[i] < cta.m)
                else:
                    address = self._address(slot, at)
                    exists = self._exists(slot, at)
                ptx.store_bits(address, bits, operand.size, exists)

    def _request(self, slot: int, at: Element) -> Int32:
        size = self.cta.program.operands[slot].size
        return ptx.load_bits(self._address(slot, at), size, self._exists(slot, at))

    def _address(self, slot: int, at: Element) -> Int64:
        cta, fragment = self.cta, self.fragment
        along_m, along_n = fragment.oriented(at.row, at.col)
        offset = along_m * cta.arg("row_stride", slot) + along_n * cta.arg("col_stride", slot)
        first = fragment.address(slot, fragment.row, fragment.col)
        return first + offset * cta.program.operands[slot].size

    def _exists(self, slot: int, at: Element) -> Boolean:
        return self.fragment.has(at) & self.cta.present(slot)


def _converted(values: list[Float32], dtype: Dtype) -> list[Int32]:
    """Returns a word for each value, with its element in the low bits. Ignore the other bits.

    Values of 16 bits are converted in pairs, so their count has to be even. If they were converted
    singly, ptxas would pair them itself, and might move that work before the main loop's last wait.
    It would then serialize the loop's wgmmas, which makes the loop slower.
    """
    if dtype not in HALVES:
        return [to_bits(value, dtype) for value in values]
    words = []
    for low, high in zip(values[::2], values[1::2], strict=True):
        pair = pack(low, high, dtype)
        words += [pair, pair >> 16]
    return words
