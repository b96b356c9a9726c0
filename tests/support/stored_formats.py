"""Reads the quantized checkpoints in tests/data/checkpoints, and says what packing them must give.

Each format's own library wrote its samples, along with the exact weights that they stand for.
A GEMM with the identity matrix as A shows the weights that a kernel makes of them.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
from weight_formats import default_dtype

from aotgemm.binding.checkpoint import TENSORS, Checkpoint
from aotgemm.check.bounds import NUMPY_TYPES, rounded
from aotgemm.ir.packing import FORMATS

N, K = 32, 256

DTYPES = {
    "int4": {"w": "int4"},
    "int4_row": {"w": "int4", "group_size": "row", "zero_points": True},
    "int4_64": {"w": "int4", "group_size": 64, "zero_points": True},
    "int4_32": {"w": "int4", "group_size": 32},
    "int4_float": {"w": "int4", "group_size": 32, "zero_points": "float"},
    "int8_zeros": {"w": "int8", "group_size": 32, "zero_points": True},
    "int8_float": {"w": "int8", "group_size": 32, "zero_points": "float"},
    "int3": {"w": "int3", "group_size": 16},
    "int5": {"w": "int5", "group_size": 32},
    "int5_float": {"w": "int5", "group_size": 32, "zero_points": "float"},
    "int6": {"w": "int6", "group_size": 16},
    "int6_float": {"w": "int6", "group_size": 16, "zero_points": "float"},
    "iq4": {"w": "iq4", "group_size": 32},
    "int8_32": {"w": "int8", "group_size": 32},
    "int8_16": {"w": "int8", "group_size": 16},
    "e4m3": {"w": "e4m3", "group_size": 128},
    "mxfp4": {"w": "mxfp4"},
    "nvfp4": {"w": "nvfp4"},
}
# A weight format that no sample needs still gets a dtype, and so an op in the GPU tests' library.
_LISTED_FORMATS = {keys["w"] for keys in DTYPES.values()}
DTYPES |= {name: default_dtype(name) for name in FORMATS if name not in _LISTED_FORMATS}

# Each case has a sample's name, the dtype that it is packed as, its format, and the other fields of
# its `Checkpoint`. gguf_samples.py has samples of every GGUF type.
CASES = [
    ("gptq_symmetric", "int4", "gptq", {}),
    ("gptq_symmetric", "int4_32", "gptq", {"group_size": 128}),
    ("gptq_v1", "int4_64", "gptq", {}),
    ("gptq_v1", "int8_float", "gptq", {"group_size": 64, "bits": 4}),
    ("gptq_v2", "int4_64", "gptq_v2", {}),
    ("gptq_row", "int4_row", "gptq", {"group_size": -1}),
    ("gptq_8", "int8_zeros", "gptq", {}),
    ("awq", "int4_64", "awq", {"group_size": 128}),
    ("awq", "int8_zeros", "awq", {"group_size": 128}),
    ("compressed_symmetric", "int4", "compressed_tensors", {}),
    ("compressed_zeros", "int4_64", "compressed_tensors", {}),
    ("compressed_8", "int8_16", "compressed_tensors", {"group_size": 128}),
    ("compressed_nvfp4", "nvfp4", "nvfp4_divided", {}),
    ("modelopt_nvfp4", "nvfp4", "nvfp4", {}),
    ("gpt_oss_mxfp4", "mxfp4", "mxfp4", {}),
    ("torch_e4m3", "e4m3", "plain", {"scale_rows": 16}),
    ("Q4_0", "int4_32", "gguf_q4_0", {}),
    ("Q4_0", "int8_16", "gguf_q4_0", {}),
    ("Q6_K", "int8_16", "gguf_q6_k", {}),
    ("Q8_0", "int8_16", "gguf_q8_0", {}),
    ("MXFP4", "mxfp4", "gguf_mxfp4", {}),
]
ACT_ORDER_CASES = [
    ("desc_act", "int4_64", "gptq", {"act_order": True}),
    ("desc_act", "int8_zeros", "gptq", {"act_order": True, "group_size": 64, "bits": 4}),
    ("desc_act_8", "int8_zeros", "gptq", {"act_order": True, "group_size": 64}),
    ("actorder_group", "int4_32", "compressed_tensors", {"act_order": True, "group_size": 64}),
]
IDS = [f"{sample} as {dtype}" for sample, dtype, *_ in CASES]

# The helpers of the GPU tests' library, which turn fp32 activations into an op's A.
CONVERT_HELPERS = {
    f"to_{a}": {"helper": "convert", "from": "fp32", "to": a} for a in ("bf16", "fp16")
}


def dtype_of(name, a):
    """A spec's entry for a dtype. D is fp32, so that it shows each weight as the kernel made it."""
    return {"name": f"{name}_{a}", "a": a, "d": "fp32", **DTYPES[name]}


def identity_groups():
    """A spec's `groups`, with a plain op for each dtype and each type of A that it takes."""
    tiles = [{"backend": "cute", "m": m, "n": 64} for m in (8, 64)]
    dtypes = [
        dtype_of(name, a)
        for name, keys in DTYPES.items()
        for a in sorted(FORMATS[keys["w"]].a_types)
    ]
    return [{"dtypes": dtypes, "epilogues": {"linear": []}, "tiles": tiles}]


@cache
def _arrays():
    folder = Path(__file__).parents[1] / "data" / "checkpoints"
    return {**np.load(folder / "samples.npz"), **np.load(folder / "act_order.npz")}


def checkpoint(sample, format, fields):
    """A sample as a `Checkpoint` whose tensors are NumPy arrays."""
    tensors = {name: _arrays().get(f"{sample}/{name}") for name in TENSORS}
    return Checkpoint(format, N, K, **tensors, **fields)


def exact_weights(sample):
    """A sample's weights, as the format's own library reads them."""
    return _arrays()[f"{sample}/weights"].astype(np.float64)


def expected(sample, dtype, a):
    """The weights that a kernel has to make of a sample, if A has the type `a`.

    They are the exact weights, rounded to that type. But where a sample has the steps between its
    codes, the type may not hold those, and packing rounds them first. With float zero points it
    also rounds the weight of the middle code.
    """
    weights = exact_weights(sample)
    if dtype == "nvfp4":  # its second scale multiplies the sums, in fp32
        return weights
    if (steps := _arrays().get(f"{sample}/steps")) is None:
        return rounded(weights, a)
    steps = steps.astype(np.float64)
    middles = np.zeros_like(weights)
    if DTYPES[dtype].get("zero_points") == "float":
        middles = (8 - _arrays()[f"{sample}/zero_points"].astype(np.float64)) * steps
    codes = np.rint((weights - middles) / np.where(steps == 0, 1, steps))
    return rounded(codes * rounded(steps, a) + rounded(middles, a), a)


def every_mxfp4_weight():
    """A checkpoint with each code under each finite scale, and its exact weights."""
    scale_bytes = np.arange(N * K // 32).reshape(N, -1).clip(1, 254).astype(np.uint8)
    codes = np.resize(np.arange(16, dtype=np.uint8), (N, K))
    magnitudes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7]
    weights = np.where(codes & 8, -magnitudes, magnitudes)
    weights *= 2.0 ** (scale_bytes.astype(int) - 127).repeat(32, 1)
    return Checkpoint("mxfp4", N, K, codes[:, 0::2] | codes[:, 1::2] << 4, scale_bytes), weights


def mxfp4_weights_that_fit(a):
    """Like `every_mxfp4_weight`, with the code 0 in place of each weight that is too large for A's
    type. One infinite weight would make its whole row of a product NaN."""
    original, weights = every_mxfp4_weight()
    fits = np.abs(weights) <= float(ml_dtypes.finfo(NUMPY_TYPES[a]).max)
    kept_bits = (fits[:, 0::2] * 0x0F | fits[:, 1::2] * 0xF0).astype(np.uint8)
    fitting = replace(original, codes=original.codes & kept_bits)
    return fitting, rounded(np.where(fits, weights, 0), a)


def assert_weights(got, wanted, dtype):
    np.testing.assert_allclose(got, wanted, rtol=2**-22 if dtype == "nvfp4" else 0, atol=0)
