"""The samples in tests/formats, which each format's own library wrote, and the dtypes for them."""

from functools import cache
from itertools import product
from pathlib import Path

import numpy as np

from aotgemm.binding.checkpoint import TENSORS, Checkpoint
from aotgemm.check.bounds import rounded

N, K = 32, 256

DTYPES = {
    "int4": {"w": "int4"},
    "int4_row": {"w": "int4", "group_size": "row", "zero_points": True},
    "int4_64": {"w": "int4", "group_size": 64, "zero_points": True},
    "int4_32": {"w": "int4", "group_size": 32},
    "int4_float": {"w": "int4", "group_size": 32, "zero_points": "float"},
    "int8_zeros": {"w": "int8", "group_size": 32, "zero_points": True},
    "int8_float": {"w": "int8", "group_size": 32, "zero_points": "float"},
    "int8_16": {"w": "int8", "group_size": 16},
    "e4m3": {"w": "e4m3", "group_size": 128},
    "mxfp4": {"w": "mxfp4"},
    "nvfp4": {"w": "nvfp4"},
}

# A sample, the dtype that it is packed as, its format and its other fields.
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
    ("Q4_K", "int4_float", "gguf_q4_k", {}),
    ("Q4_K", "int8_float", "gguf_q4_k", {}),
    ("Q5_K", "int8_float", "gguf_q5_k", {}),
    ("Q6_K", "int8_16", "gguf_q6_k", {}),
    ("Q8_0", "int8_16", "gguf_q8_0", {}),
    ("MXFP4", "mxfp4", "gguf_mxfp4", {}),
]
IDS = [f"{sample} as {dtype}" for sample, dtype, *_ in CASES]


def dtype_of(name, a):
    """D is fp32, so that it shows each weight just as the kernel made it."""
    return {"name": f"{name}_{a}", "a": a, "d": "fp32", **DTYPES[name]}


def identity_groups():
    tiles = [{"backend": "cute", "m": m, "n": 64} for m in (8, 64)]
    dtypes = [dtype_of(*each) for each in product(DTYPES, ("bf16", "fp16"))]
    return [{"dtypes": dtypes, "epilogues": {"linear": []}, "tiles": tiles}]


@cache
def _arrays():
    return dict(np.load(Path(__file__).parent / "formats" / "samples.npz"))


def checkpoint(sample, format, fields):
    """With numpy arrays as its tensors."""
    tensors = {name: _arrays().get(f"{sample}/{name}") for name in TENSORS}
    return Checkpoint(format, N, K, **tensors, **fields)


def expected(sample, dtype, a):
    """From the weights that the format's library gives. Where a sample has the steps between its
    codes, A's type may not hold those, and packing rounds them."""
    weights = _arrays()[f"{sample}/weights"].astype(np.float64)
    if dtype == "nvfp4":  # its second scale multiplies the sums, in fp32
        return weights
    if (steps := _arrays().get(f"{sample}/steps")) is None:
        return rounded(weights, a)
    codes, steps = np.rint(weights / steps), steps.astype(np.float64)
    if DTYPES[dtype].get("zero_points") != "float":
        return rounded(codes * rounded(steps, a), a)
    zeros = _arrays()[f"{sample}/zero_points"].astype(np.float64)
    return rounded((codes + zeros - 8) * rounded(steps, a) + _offsets(zeros, steps, a), a)


def _offsets(zeros, steps, a):
    """Of 4-bit codes that are stored as signed bytes."""
    return rounded((8 - zeros) * rounded(steps, a), a)


def assert_weights(got, wanted, dtype):
    np.testing.assert_allclose(got, wanted, rtol=2**-22 if dtype == "nvfp4" else 0, atol=0)
