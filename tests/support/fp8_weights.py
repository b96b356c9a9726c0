"""What the tests of packed weights with e4m3 activations share.

`groups` are those of the GPU tests' library `fp8_weights`. `CASES` are checkpoints, each with the
weights that the manual's rules of rounding make of it.
"""

from dataclasses import replace

import combinations
import gguf_steps
import layer_steps
import numpy as np
import stored_formats
from combinations import dtype
from stored_formats import K, N

from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.check.bounds import rounded

# A has no scale and D is fp32, so that a product with the identity shows each weight.
IDENTITY_DTYPES = {
    "int4": dtype("int4", "e4m3", "int4", d="fp32"),
    "int4_row": dtype("int4_row", "e4m3", "int4", d="fp32", group_size="row"),
    "mxfp4": dtype("mxfp4", "e4m3", "mxfp4", d="fp32"),
}
SCALED_DTYPES = [
    dtype("int4_scaled", "e4m3", "int4", d="bf16", scaling={"a": "row"}),
    dtype("mxfp4_scaled", "e4m3", "mxfp4", d="bf16", scaling={"a": "tensor"}),
]
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def _cute(m, n, **keys):
    return {"backend": "cute", "m": m, "n": n, **keys}


def _step_groups():
    """Each epilogue has one of the two formats, with one tile of each family."""
    for turn, (name, steps) in enumerate(gguf_steps.EPILOGUES.items()):
        head_dim = layer_steps.head_dim(name) if name in layer_steps.EPILOGUES else 0
        n = max(128, head_dim) * (2 if "swiglu" in steps else 1)
        hopper = (_cute(8, n, k=256, split_k=2), _cute(48, n), _cute(32, n, k=256))[turn % 3]
        triton = {"m": 16, "n": n, "k": 128 if n == 128 else 64, "stages": 2, "warps": 8}
        yield {
            "dtypes": [SCALED_DTYPES[turn % 2]],
            "epilogues": {name: steps},
            "batching": gguf_steps.BATCHINGS.get(name, "none"),
            "tiles": [hopper, triton | {"swap_ab": turn // 2 % 2 == 0}],
        }


def groups():
    """Beside the steps, the tiles cover each way to divide K, each depth of a stage, each number of
    warpgroups, pingpong and a cluster."""
    int4, mxfp4 = SCALED_DTYPES
    identity = {
        "dtypes": list(IDENTITY_DTYPES.values()),
        "epilogues": {"linear": []},
        "tiles": [_cute(8, 64), _cute(64, 64, k=256, warps=8)],
    }
    dense = {
        "dtypes": [int4],
        "epilogues": {"plain": []},
        "tiles": [
            _cute(16, 64, k=512, warps=8, split_k=2),
            _cute(48, 64, k=384, split_k=3),
            _cute(32, 64, pingpong=True),
            _cute(128, 256, cluster=[1, 2]),
            {"m": 64, "n": 64, "swap_ab": True, "split_k": 2},
        ],
    }
    grouped = {
        "dtypes": [mxfp4],
        "epilogues": {"gated_experts": combinations.EPILOGUES["gated"]},
        "batching": "grouped",
        "tiles": [_cute(8, 128, k=512, warps=8), _cute(96, 256), _cute(32, 128, k=256, warps=4)],
    }
    return [identity, dense, grouped, *_step_groups()]


def int4_weights(values, scales):
    """What a kernel makes of values from -8 to 7, with a scale for each equal share of a row."""
    scales = scales.astype(np.float64)
    row_scales = np.abs(scales).max(axis=1, keepdims=True) / 32
    relative = rounded(rounded(scales / np.where(row_scales > 0, row_scales, 1), "fp32"), "bf16")
    per_weight = relative.repeat(values.shape[1] // scales.shape[1], axis=1)
    return rounded(values * per_weight, "e4m3") * row_scales


def mxfp4_weights(exact, scale_bytes):
    """What a kernel makes of exact weights. A block whose scale is more than 11 steps below its
    row's largest gets the nearest weights of a block that is 11 steps below."""
    scales = 2.0 ** (scale_bytes.astype(int) - 127).repeat(32, axis=1)
    least_scale = np.where(exact != 0, scales, 0).max(axis=1, keepdims=True) / 2**11
    # argmin takes the first of two that are equally near, so the even codes come first.
    magnitudes = np.concatenate([E2M1[0::2], E2M1[1::2]])
    distances = np.abs((np.abs(exact) / least_scale)[..., None] - magnitudes)
    nearest = np.sign(exact) * magnitudes[distances.argmin(axis=-1)] * least_scale
    return np.where(scales < least_scale, nearest, exact)


def plain_int4(values, scales):
    group_size = K // scales.shape[1]
    codes = (values + 8).astype(np.uint8)
    return Checkpoint("plain", N, K, codes, scales.astype(np.float32), group_size=group_size)


def mxfp4(codes, scale_bytes):
    two_to_a_byte = (codes[:, 0::2] | codes[:, 1::2] << 4).astype(np.uint8)
    return Checkpoint("mxfp4", N, K, two_to_a_byte, scale_bytes.astype(np.uint8))


def _every_code():
    return np.random.default_rng(0).permuted(np.resize(np.arange(16), (N, K)), axis=1)


def _e2m1_values(codes):
    return np.where(codes & 8, -1, 1) * E2M1[codes & 7]


def _int4_sample(sample, format):
    """A sample that its format's own library wrote."""
    part = stored_formats.checkpoint(sample, format, {})
    scales = part.scales.T if format == "gptq" else part.scales
    values = np.rint(stored_formats.exact_weights(sample) / scales.repeat(128, axis=1))
    return "int4", part, int4_weights(values, scales)


def _mxfp4_sample(sample, format):
    part = stored_formats.checkpoint(sample, format, {})
    scale_bytes = part.scales if format == "mxfp4" else part.codes.reshape(-1, 17)[:, 0]
    exact = stored_formats.exact_weights(sample)
    return "mxfp4", part, mxfp4_weights(exact, scale_bytes.reshape(N, -1))


def _int4_with_far_scales():
    """A row's second scale is up to 2^20 times smaller. Some scales are negative, or 0."""
    scales = np.stack([np.full(N, 0.37), 0.37 * 0.64 ** np.arange(N)], axis=1).astype(np.float32)
    scales[::3, 0] *= -1
    scales[::2, 1] *= -1
    scales[5] = 0
    scales[7, 0] = 0
    values = _every_code() - 8
    return "int4", plain_int4(values, scales), int4_weights(values, scales)


def _int4_with_one_scale_in_a_row():
    """These weights are exact."""
    scales = np.random.default_rng(1).standard_normal((N, 1)).astype(np.float32)
    values = _every_code() - 8
    return "int4_row", plain_int4(values, scales), values * scales.astype(np.float64)


def _mxfp4_with_far_scales():
    """In row r, the last block's exponent is r steps below the others'."""
    codes = _every_code()
    scale_bytes = np.full((N, K // 32), 130)
    scale_bytes[:, -1] -= np.arange(N)
    exact = _e2m1_values(codes) * 2.0 ** (scale_bytes - 127).repeat(32, axis=1)
    return "mxfp4", mxfp4(codes, scale_bytes), mxfp4_weights(exact, scale_bytes)


def _mxfp4_with_blocks_of_zeros():
    """Their scales are far larger than the others, or NaN, and must not cost those any bits."""
    codes = _every_code()
    codes[:, 32:64] &= 8
    codes[3] = 0
    scale_bytes = np.full((N, K // 32), 100)
    exact = _e2m1_values(codes) * 2.0 ** (100 - 127)
    scale_bytes[:, 1] = np.linspace(127, 255, N)
    return "mxfp4", mxfp4(codes, scale_bytes), exact


def _int4_with_scales_that_are_not_finite():
    scales = np.ones((N, 2))
    values = _every_code() - 8
    weights = values.astype(np.float64)
    scales[1, 0], scales[2, 1], scales[20, 1] = np.nan, np.inf, -np.inf
    weights[[1, 2, 20]] = np.nan
    return "int4", plain_int4(values, scales), weights


def _mxfp4_with_a_nan_scale():
    codes = _every_code()
    scale_bytes = np.full((N, K // 32), 127)
    weights = _e2m1_values(codes)
    scale_bytes[9, 5] = 255
    weights[9] = np.nan
    return "mxfp4", mxfp4(codes, scale_bytes), weights


def _act_order_that_is_not_declared():
    part = stored_formats.checkpoint("gptq_symmetric", "gptq", {})
    return "int4", replace(part, g_idx=part.g_idx[::-1]), np.full((N, K), np.nan)


def _asymmetric_zero_point():
    scales = np.ones((N, 2), np.float32)
    values = _every_code() - 8
    zeros = np.full((N, 2), 8, np.float32)
    weights = values.astype(np.float64)
    zeros[17, 1] = 7
    weights[17] = np.nan
    return "int4", replace(plain_int4(values, scales), zeros=zeros), weights


# Each function returns a key of IDENTITY_DTYPES, a `Checkpoint`, and the weights that it must give.
CASES = {
    "GPTQ": lambda: _int4_sample("gptq_symmetric", "gptq"),
    "compressed-tensors": lambda: _int4_sample("compressed_symmetric", "compressed_tensors"),
    "gpt-oss": lambda: _mxfp4_sample("gpt_oss_mxfp4", "mxfp4"),
    "GGUF": lambda: _mxfp4_sample("MXFP4", "gguf_mxfp4"),
    "far int4 scales": _int4_with_far_scales,
    "one scale in a row": _int4_with_one_scale_in_a_row,
    "far MXFP4 scales": _mxfp4_with_far_scales,
    "blocks of zeros": _mxfp4_with_blocks_of_zeros,
    "int4 scales that are not finite": _int4_with_scales_that_are_not_finite,
    "a NaN scale in MXFP4": _mxfp4_with_a_nan_scale,
    "undeclared act-order": _act_order_that_is_not_declared,
    "an asymmetric zero point": _asymmetric_zero_point,
}


def assert_weights(got, wanted):
    """Only the multiplication by a row's scale may round."""
    np.testing.assert_allclose(got, wanted, rtol=2**-23, atol=0)
