"""Element types."""

from typing import Literal

Dtype = Literal[
    "fp16", "bf16", "fp32", "int8", "e4m3", "e5m2", "int32", "int64", "int4", "mxfp4", "nvfp4"
]

BITS: dict[Dtype, int] = {
    "fp16": 16,
    "bf16": 16,
    "fp32": 32,
    "int8": 8,
    "e4m3": 8,
    "e5m2": 8,
    "int32": 32,
    "int64": 64,  # only for indexes
    "int4": 4,
    "mxfp4": 4,
    "nvfp4": 4,
}
FLOATS: tuple[Dtype, ...] = ("fp16", "bf16", "fp32")
FP8: tuple[Dtype, ...] = ("e4m3", "e5m2")
HALVES: tuple[Dtype, ...] = ("fp16", "bf16")
FP4: tuple[Dtype, ...] = ("mxfp4", "nvfp4")  # e2m1 codes, with two kinds of scale
ONLY_PACKED: tuple[Dtype, ...] = ("int4", *FP4)

# The types that a runtime quantizes its activations to.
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
    return -(-count * BITS[dtype] // 8)


def promoted(a: Dtype, w: Dtype) -> Dtype:
    if w in ONLY_PACKED:
        return a
    order: tuple[Dtype, ...] = ("int8", "fp16", "bf16", "fp32")
    return order[max(order.index("fp16" if dtype in FP8 else dtype) for dtype in (a, w))]
