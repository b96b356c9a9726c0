"""Reads what a cubin says about its kernel, so that the launch description can be checked.

A cubin is a 64-bit ELF file. Its `.nv.info` sections are lists of *attributes*. Each attribute has
a byte for its format, a byte for its code, and two bytes that are its value or its payload's size.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_FORMAT_WITH_PAYLOAD = 4

# The codes of the attributes that are read here.
_FRAME_SIZE = 0x11
_PARAMETER = 0x17
_REGISTERS = 0x2F
_PARAMETER_OF_MANY = 0x45  # takes _PARAMETER's place when all the parameters have over 4 KB

# Offsets in the ELF header.
_E_SHOFF = 0x28
_E_SHENTSIZE = 0x3A  # which e_shnum and e_shstrndx follow


@dataclass(frozen=True)
class CubinFacts:
    parameters: list[tuple[int, int]]  # each one's offset from the first, and its size
    registers: int
    stack_bytes: int


def read_cubin(cubin: bytes, symbol: str) -> CubinFacts:
    by_name = sections(cubin)
    return CubinFacts(
        parameters=_parameters(by_name[f".nv.info.{symbol}"]),
        registers=_largest_of_functions(by_name[".nv.info"], _REGISTERS),
        stack_bytes=_largest_of_functions(by_name[".nv.info"], _FRAME_SIZE),
    )


def _parameters(section: bytes) -> list[tuple[int, int]]:
    offsets = {}
    sizes = {}
    for code, payload in _attributes(section):
        if code in (_PARAMETER, _PARAMETER_OF_MANY):
            _, ordinal, offset, bit_fields = struct.unpack("<IHHI", payload)
            offsets[ordinal] = offset
            sizes[ordinal] = bit_fields >> 18 if code == _PARAMETER else bit_fields & 0xFFFF
    return [(offsets[ordinal] - offsets[0], sizes[ordinal]) for ordinal in sorted(offsets)]


def _largest_of_functions(section: bytes, wanted_code: int) -> int:
    """Returns the largest value of an attribute that each function in the cubin has, or 0."""
    largest = 0
    for code, payload in _attributes(section):
        if code == wanted_code:
            _function, value = struct.unpack("<II", payload)
            largest = max(largest, value)
    return largest


def parameter_layout(parameters: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Lays parameters out in order. Takes their sizes and alignments; returns offsets and sizes."""
    layout = []
    offset = 0
    for size, alignment in parameters:
        offset += -offset % alignment
        layout.append((offset, size))
        offset += size
    return layout


def sections(elf: bytes) -> dict[str, bytes]:
    """Returns the contents of each section, by its name."""
    (table_start,) = struct.unpack_from("<Q", elf, _E_SHOFF)
    header_size, count, names_index = struct.unpack_from("<HHH", elf, _E_SHENTSIZE)
    # Of each section's header, this reads sh_name, sh_offset and sh_size.
    headers = [
        struct.unpack_from("<I20xQQ", elf, table_start + index * header_size)
        for index in range(count)
    ]
    _, names_start, _ = headers[names_index]
    by_name = {}
    for name_offset, start, size in headers:
        name_start = names_start + name_offset
        name = elf[name_start : elf.index(b"\0", name_start)].decode()
        by_name[name] = elf[start : start + size]
    return by_name


def _attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the code and the payload of each attribute that has a payload."""
    offset = 0
    while offset < len(section):
        form, code, size = struct.unpack_from("<BBH", section, offset)
        offset += 4
        if form == _FORMAT_WITH_PAYLOAD:
            yield code, section[offset : offset + size]
            offset += size
