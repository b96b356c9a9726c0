"""Reads `__cuda_array_interface__`, and holds an array against the operand that it is to be."""

from math import prod
from typing import Any

from aotgemm.dtypes import SIZES, Dtype
from aotgemm.epilogue.program import Operand, Shape
from aotgemm.errors import InputError

# The interface has no codes for bf16 and fp8. They come as raw bytes, or as integers of their size.
_CODES = {"fp16": ("f2",), "fp32": ("f4",), "int8": ("i1",), "int32": ("i4",)}


class Array:
    def __init__(self, name: str, source: Any) -> None:
        interface = getattr(source, "__cuda_array_interface__", None)
        if interface is None:
            raise InputError(f"{name} has no __cuda_array_interface__; is it on the GPU?")
        self.name, self.code = name, str(interface["typestr"])[1:]
        self.address, self._read_only = interface["data"]
        self.shape: tuple[int, ...] = tuple(interface["shape"])
        self.stream: int = interface.get("stream") or 0
        self.size = int(self.code[1:])
        self._packed = [prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        in_bytes = interface.get("strides") or [stride * self.size for stride in self._packed]
        if any(stride % self.size for stride in in_bytes):
            raise InputError(f"{name} has strides that are not whole elements")
        self.strides = [stride // self.size for stride in in_bytes]

    @property
    def writable_address(self) -> int:
        if self._read_only:
            raise InputError(f"{self.name} is read-only")
        return int(self.address)

    @property
    def contiguous_bytes(self) -> int:
        axes = zip(self.shape, self.strides, self._packed, strict=True)
        if any(length > 1 and stride != packed for length, stride, packed in axes):
            raise InputError(f"{self.name} is not contiguous")
        return prod(self.shape) * self.size


def check_dtype(array: Array, dtype: Dtype) -> None:
    codes = _CODES.get(dtype) or [f"{kind}{SIZES[dtype]}" for kind in "Vui"]
    if array.code not in codes:
        raise InputError(f"{array.name} has elements of type {array.code}, and has to be {dtype}")


def strides_for(array: Array, operand: Operand, shape: Shape, steps: bool) -> list[int]:
    """The row, column and batch strides. An axis that is 1 may be left out; so may the batch's,
    and an input then serves the whole batch."""
    rows, cols = operand.extent(*shape)
    wanted = [shape.batch if steps else 1, rows, cols]
    axes = [pair for pair in zip(array.shape, array.strides, strict=True) if pair[0] != 1]
    batch_stride, lengths = 0, [length for length in (rows, cols) if length != 1]
    if len(axes) == len(lengths) + 1 and axes[0][0] == wanted[0]:
        batch_stride = axes.pop(0)[1]
    if [length for length, _ in axes] != lengths:
        needed = tuple(wanted[0 if steps else 1 :])
        raise InputError(f"{array.name} has the shape {array.shape}, and needs {needed}")
    strides = [stride for _, stride in axes]
    if operand.kind == "offsets" and strides != [1]:
        raise InputError(f"{array.name} is not contiguous")
    row_stride = strides.pop(0) if rows != 1 else cols
    col_stride = strides.pop(0) if cols != 1 else 1
    return [col_stride if operand.by_row_stride else row_stride, col_stride, batch_stride]
