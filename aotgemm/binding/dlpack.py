"""Reads the capsule that an array's `__dlpack__` returns."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

ON_GPU = (2, 13)  # the device types of CUDA's own and managed memory
NO_SYNCHRONISATION = -1  # as a stream

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_FP8 = {10: "float8_e4m3fn", 11: "float8_e4m3fnuz", 12: "float8_e5m2", 13: "float8_e5m2fnuz"}
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exported(NamedTuple):
    """An array, as either protocol describes it."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None if packed
    type: str  # as NumPy would name it
    element_bytes: int
    read_only: bool


def export(source: Any, stream: int) -> Exported:
    """The producer makes `stream` wait for the array. The memory stays the source's."""
    try:
        capsule = source.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # the protocol's way to find a producer from before version 1
        capsule = source.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        managed = _Versioned.from_address(_capsule_pointer(capsule, name))
        tensor, read_only = managed.tensor, bool(managed.flags & _READ_ONLY)
    else:
        tensor, read_only = _Tensor.from_address(_capsule_pointer(capsule, name)), False
    kind = _KINDS.get(tensor.code, f"code{tensor.code}_")
    element = _FP8.get(tensor.code, f"{kind}{tensor.bits}")
    return Exported(
        (tensor.data or 0) + tensor.byte_offset,
        tuple(tensor.shape[: tensor.ndim]),
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        element if tensor.lanes == 1 else f"{element}x{tensor.lanes}",
        tensor.bits * tensor.lanes // 8,
        read_only,
    )
