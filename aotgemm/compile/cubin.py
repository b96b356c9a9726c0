"""Reads a cubin's own account of its kernel, to check the launch description against it."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_SIZED = 4  # the format of an attribute that carries bytes
_FRAME_SIZE, _PARAMETER, _REGISTERS = 0x11, 0x17, 0x2F
_PARAMETER_OF_MANY = 0x45  # takes _PARAMETER's place when all of them have over 4 KB


@dataclass(frozen=True)
class CubinFacts:
    parameters: list[tuple[int, int]]  # offset from the first, and size
    registers: int
    stack_bytes: int


def read_cubin(cubin: bytes, symbol: str) -> CubinFacts:
    named = sections(cubin)
    places = {}
    for attribute, payload in _attributes(named[f".nv.info.{symbol}"]):
        if attribute in (_PARAMETER, _PARAMETER_OF_MANY):
            _, ordinal, offset, packed = struct.unpack("<IHHI", payload)
            places[ordinal] = offset, packed >> 18 if attribute == _PARAMETER else packed & 0xFFFF
    totals = {_FRAME_SIZE: 0, _REGISTERS: 0}
    for attribute, payload in _attributes(named[".nv.info"]):
        if attribute in totals:
            totals[attribute] = max(totals[attribute], struct.unpack("<II", payload)[1])
    parameters = [(places[i][0] - places[0][0], places[i][1]) for i in sorted(places)]
    return CubinFacts(parameters, totals[_REGISTERS], totals[_FRAME_SIZE])


def packed(parameters: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """From each one's size and alignment to its offset and size."""
    layout, offset = [], 0
    for size, alignment in parameters:
        offset += -offset % alignment
        layout.append((offset, size))
        offset += size
    return layout


def sections(elf: bytes) -> dict[str, bytes]:
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    entry, count, names_index = struct.unpack_from("<HHH", elf, 0x3A)
    rows = [struct.unpack_from("<I20xQQ", elf, table + i * entry) for i in range(count)]
    names = rows[names_index][1]
    return {
        elf[names + name : elf.index(b"\0", names + name)].decode(): elf[start : start + size]
        for name, start, size in rows
    }


def _attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(section):
        form, attribute, size = struct.unpack_from("<BBH", section, offset)
        offset += 4
        if form == _SIZED:
            yield attribute, section[offset : offset + size]
            offset += size
