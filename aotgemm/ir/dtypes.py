"""The element types of operands, with their sizes and the other names that a spec may use."""

from typing import Literal

Dtype = Literal[
    "fp16",
    "bf16",
    "fp32",
    "int8",
    "e4m3",
    "e5m2",
    "int32",
    "int64",
    "int4",
    "mxfp4",
    "nvfp4",
    "int3",
    "int5",
    "int6",
    "iq4",
    "mxfp8",
]

# The types that exist only as packed weights, with the bits of one code. A new weight format gets
# an entry here, and its name in `Dtype`.
_PACKED_BITS: dict[Dtype, int] = {
    "int4": 4,
    "mxfp4": 4,
    "nvfp4": 4,
    "int3": 3,
    "int5": 5,
    "int6": 6,
    "iq4": 4,
}
ONLY_PACKED: tuple[Dtype, ...] = tuple(_PACKED_BITS)
# Each of these has a file in ir/weight_formats. The last two are packed only if a spec gives them a
# group size.
WEIGHT_FORMATS: tuple[Dtype, ...] = (*ONLY_PACKED, "int8", "e4m3")

BITS: dict[Dtype, int] = {
    "fp16": 16,
    "bf16": 16,
    "fp32": 32,
    "int8": 8,
    "e4m3": 8,
    "e5m2": 8,
    "int32": 32,
    "int64": 64,  # only for indexes
    "mxfp8": 8,
    **_PACKED_BITS,
}
FLOATS: tuple[Dtype, ...] = ("fp16", "bf16", "fp32")
FP8: tuple[Dtype, ...] = ("e4m3", "e5m2")
HALVES: tuple[Dtype, ...] = ("fp16", "bf16")
# As a type of A or D, each of these is bytes of codes, which ir/microscaling.py describes.
MICROSCALED: tuple[Dtype, ...] = ("nvfp4", "mxfp4", "mxfp8")

# The other types that activations can be quantized to, each with its largest finite value.
LARGEST: dict[Dtype, float] = {"int8": 127, "e4m3": 448, "e5m2": 57344}

ALIASES = {
    **dict.fromkeys(("float16", "f16", "half"), "fp16"),
    "bfloat16": "bf16",
    **dict.fromkeys(("float32", "f32", "float"), "fp32"),
    **dict.fromkeys(("i8", "s8"), "int8"),
    **dict.fromkeys(("i4", "uint4", "u4"), "int4"),
    **dict.fromkeys(("i32", "s32"), "int32"),
    **dict.fromkeys(("i64", "s64"), "int64"),
    **dict.fromkeys(("float8_e4m3fn", "fp8_e4m3", "f8_e4m3", "e4m3fn"), "e4m3"),
    **dict.fromkeys(("float8_e5m2", "fp8_e5m2", "f8_e5m2"), "e5m2"),
}


def bytes_of(dtype: Dtype, count: int = 1) -> int:
    """Returns the bytes that `count` elements take, rounded up."""
    return -(-count * BITS[dtype] // 8)


def stored_as(dtype: Dtype) -> Dtype:
    """Returns the type of a matrix's elements in memory. Microscaled codes are plain bytes."""
    return "int8" if dtype in MICROSCALED else dtype


def promoted(a: Dtype, w: Dtype) -> Dtype:
    """Returns the common type of A and W: the later of the two in int8, fp16, bf16 and fp32.

    FP8 counts as fp16, and weights that are always packed count as A's type. A microscaled A
    counts as bf16.
    """
    if a in MICROSCALED:
        return "bf16"
    if w in ONLY_PACKED:
        w = a
    order: tuple[Dtype, ...] = ("int8", "fp16", "bf16", "fp32")
    widened: list[Dtype] = ["fp16" if dtype in FP8 else dtype for dtype in (a, w)]
    return max(widened, key=order.index)
