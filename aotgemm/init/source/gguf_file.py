"""Reads the header of a GGUF file: its metadata, and the types and shapes of its tensors.

The gguf library's reader maps the whole file, trusts every count in it, and stops at a tensor type
that it does not know. This one reads only the header, from a file on the hub too.
"""

import math
import struct
from typing import Any, BinaryIO, NamedTuple

from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from aotgemm.errors import InputError
from aotgemm.init.source import signatures
from aotgemm.init.source.checkpoint import Tensor

_VERSIONS = (2, 3)
_READ_BYTES = 8192

# Real headers are far within these. A count that is past one is taken as damage.
_MAX_HEADER_BYTES = 128 << 20
_MAX_KEYS = 1 << 14
_MAX_TENSORS = 1 << 18
_MAX_AXES = 8
_MAX_STRINGS = 1 << 22  # in all its arrays, which hold the tokens and their merges
_MAX_ARRAYS = 1 << 16
_MAX_DEPTH = 8  # of arrays within arrays

_MOST_KEPT_NUMBERS = 1024  # an array may have one for each layer; a longer one is the tokenizer's
_NUMBER_CODES: dict[int, str] = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}


class Header(NamedTuple):
    fields: dict[str, Any]  # of the arrays, only short ones of numbers; the others are None
    tensors: dict[str, Tensor]


def read_header(file: BinaryIO, size: int, source: str) -> Header:
    """`size` is the whole file's, and `source` is what errors call it."""
    return _Reader(file, size, source).header()


class _Reader:
    def __init__(self, file: BinaryIO, size: int, source: str) -> None:
        self.file = file
        self.size = size
        self.source = source
        self.content = bytearray(file.read(_READ_BYTES))  # what has been read of the file
        self.position = 0
        self.byte_order = "<"
        self.strings_left = _MAX_STRINGS
        self.arrays_left = _MAX_ARRAYS

    def header(self) -> Header:
        self._check_version()
        tensor_count = self._count("tensors", _MAX_TENSORS)
        fields: dict[str, Any] = {}
        for _ in range(self._count("keys", _MAX_KEYS)):
            key = self._new_name(fields)
            fields[key] = self._value(self._number("I"))

        tensors: dict[str, Tensor] = {}
        data_bytes = 0
        for _ in range(tensor_count):
            name = self._new_name(tensors)
            tensors[name], end = self._tensor()
            data_bytes = max(data_bytes, end)

        alignment = fields.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1:
            raise self._error("its general.alignment is no positive integer")
        data_start = self.position + -self.position % alignment
        if tensors and data_start + data_bytes > self.size:
            raise self._error(f"its last {data_start + data_bytes - self.size} bytes are missing")
        return Header(fields, tensors)

    def _error(self, reason: str) -> InputError:
        return InputError(f"{self.source}: not a whole GGUF file: {reason}")

    def _damage(self, what: str) -> InputError:
        return self._error(f"its header is damaged before byte {self.position}: it has {what}")

    def _check_version(self) -> None:
        start = bytes(self.content[: signatures.START_BYTES])
        if not signatures.is_gguf(start):
            raise self._error(signatures.other_kind(start) or "it does not start with 'GGUF'")
        self._advance(len(b"GGUF"))
        if start[4:6] == b"\0\0":  # the version is small, so the file is big-endian
            self.byte_order = ">"
        if (version := self._number("I")) not in _VERSIONS:
            raise InputError(f"{self.source}: it has GGUF version {version}; init reads 2 and 3")

    def _advance(self, length: int) -> int:
        """Makes the next `length` bytes available, steps over them, and returns their start."""
        start, end = self.position, self.position + length
        if end > len(self.content):
            if end > _MAX_HEADER_BYTES:
                raise self._damage(f"a length that goes past {_MAX_HEADER_BYTES >> 20} MiB")
            if end <= self.size:
                self.content += self.file.read(max(end - len(self.content), _READ_BYTES))
            if end > len(self.content):
                raise self._error("it ends within its header")
        self.position = end
        return start

    def _numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = struct.Struct(f"{self.byte_order}{count}{code}")
        return layout.unpack_from(self.content, self._advance(layout.size))

    def _number(self, code: str) -> Any:
        return self._numbers(code, 1)[0]

    def _count(self, what: str, most: int, code: str = "Q") -> int:
        count: int = self._number(code)
        if count > most:
            raise self._damage(f"a count of {count} {what}")
        return count

    def _string(self) -> str:
        start = self._advance(self._number("Q"))
        return self.content[start : self.position].decode(errors="replace")

    def _new_name(self, earlier: dict[str, Any]) -> str:
        if (name := self._string()) in earlier:
            raise self._damage(f"the name {name[:80]!r} twice")
        return name

    def _value(self, kind: int) -> Any:
        if kind == GGUFValueType.STRING:
            return self._string()
        if kind == GGUFValueType.ARRAY:
            return self._array(depth=1)
        return self._number(self._code(kind))

    def _code(self, kind: int) -> str:
        if kind not in _NUMBER_CODES:
            raise self._damage(f"a value of the unknown type {kind}")
        return _NUMBER_CODES[kind]

    def _array(self, depth: int) -> list[Any] | None:
        kind = self._number("I")
        if kind == GGUFValueType.STRING:
            self._skip_strings()
        elif kind == GGUFValueType.ARRAY:
            if depth == _MAX_DEPTH:
                raise self._damage(f"arrays that are nested more than {_MAX_DEPTH} deep")
            count = self._count("arrays", self.arrays_left)
            self.arrays_left -= count
            for _ in range(count):
                self._array(depth + 1)
        else:
            code = self._code(kind)
            count = self._number("Q")
            if count <= _MOST_KEPT_NUMBERS:
                return list(self._numbers(code, count))
            self._advance(count * struct.calcsize(self.byte_order + code))
        return None

    def _skip_strings(self) -> None:
        count = self._count("strings", self.strings_left)
        self.strings_left -= count
        length = struct.Struct(f"{self.byte_order}Q")
        for _ in range(count):
            self._advance(length.unpack_from(self.content, self._advance(length.size))[0])

    def _tensor(self) -> tuple[Tensor, int]:
        """Returns the tensor, and where its data ends within the file's section of data."""
        sizes = self._numbers("Q", self._count("axes", _MAX_AXES, "I"))
        number = self._number("I")
        offset = self._number("Q")
        shape = tuple(reversed(sizes))
        try:
            kind = GGMLQuantizationType(number)
        except ValueError:
            # The tensor gets no op, but the rest of the model can still be read.
            return Tensor(f"number {number}, which is too new or was withdrawn", shape), offset
        block_size, block_bytes = GGML_QUANT_SIZES[kind]
        if sizes and sizes[0] % block_size:
            raise self._damage(f"rows of {sizes[0]} in {kind.name}, with blocks of {block_size}")
        return Tensor(kind.name, shape), offset + math.prod(sizes) // block_size * block_bytes
