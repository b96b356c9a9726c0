"""Reads the capsule that an array's `__dlpack__` returns."""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

GPU_DEVICE_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged
NO_SYNCHRONISATION = -1  # Passed as the stream, this tells the producer to make no stream wait.

# DLPack's type codes, with NumPy's names for them. A code of a small float stands for a whole type.
_TYPE_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_SMALL_FLOAT_TYPES = {
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    17: "e2m1",
}
_READ_ONLY_FLAG = 1


class _Tensor(ctypes.Structure):
    """DLPack's `DLTensor`, with its device and its type written out member by member."""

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
    """DLPack's `DLManagedTensorVersioned`."""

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


class ArrayDescription(NamedTuple):
    """An array, as DLPack or `__cuda_array_interface__` describes it."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in elements; None if the array is contiguous
    type: str  # as NumPy would name it
    element_bytes: int
    read_only: bool


def export(array: Any, stream: int) -> ArrayDescription:
    """Describes the array, whose producer makes `stream` wait for it. It still owns its memory."""
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # This is the protocol's way to detect a producer from before version 1.
        capsule = array.__dlpack__(stream=stream)
    capsule_name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, capsule_name)
    if capsule_name == b"dltensor_versioned":
        versioned = _Versioned.from_address(pointer)
        tensor = versioned.tensor
        read_only = bool(versioned.flags & _READ_ONLY_FLAG)
    else:
        tensor = _Tensor.from_address(pointer)
        read_only = False
    return ArrayDescription(
        address=(tensor.data or 0) + tensor.byte_offset,
        shape=tuple(tensor.shape[: tensor.ndim]),
        strides=tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        type=_type_name(tensor),
        element_bytes=tensor.bits * tensor.lanes // 8,
        read_only=read_only,
    )


def _type_name(tensor: _Tensor) -> str:
    kind = _TYPE_KINDS.get(tensor.code, f"code{tensor.code}_")
    lane_type = _SMALL_FLOAT_TYPES.get(tensor.code, f"{kind}{tensor.bits}")
    return lane_type if tensor.lanes == 1 else f"{lane_type}x{tensor.lanes}"
