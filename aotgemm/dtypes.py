"""Element types."""

from typing import Literal

Dtype = Literal["fp16", "bf16", "fp32"]

SIZES: dict[Dtype, int] = {"fp16": 2, "bf16": 2, "fp32": 4}

ALIASES = {
    "float16": "fp16",
    "f16": "fp16",
    "half": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "f32": "fp32",
    "float": "fp32",
}
