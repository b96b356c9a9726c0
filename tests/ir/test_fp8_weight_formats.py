"""How precise int4 and MXFP4 are with e4m3 activations, and that their tables are right.

kernels/interpreted_fp8_weights.py checks the packers and the Triton kernel.
"""

import fp8_weights
import numpy as np
import pytest
from weight_formats import NumpyPairs

from aotgemm.check.bounds import rounded, stored
from aotgemm.check.quantized_weights import QuantizedWeights
from aotgemm.ir.packing import Packing
from aotgemm.ir.weight_formats.int4_fp8 import VALUES

INT4 = Packing("int4", 128, "none", "e4m3")
MXFP4 = Packing("mxfp4", 32, "none", "e4m3")


def with_e4m3_group_scales(values, scales, largest):
    """vLLM's way for CUTLASS: an fp32 scale for each row, e4m3 scales for the groups, and products
    that are rounded to e4m3. `largest` is what a row's largest scale becomes."""
    row_scales = scales.max(axis=1, keepdims=True) / 448
    group_scales = rounded(rounded(scales / row_scales, "e4m3") * largest / 448, "e4m3")
    products = rounded(values * group_scales.repeat(128, axis=1), "e4m3")
    return products * row_scales * 448 / largest


@pytest.mark.parametrize("spread", [0, 0.3, 1.5], ids="groups differ by e^{}".format)
@pytest.mark.parametrize("k", [128, 768, 4096])
def test_int4_is_at_least_as_precise_as_with_e4m3_group_scales(k, spread):
    random = np.random.default_rng(0)
    sizes = np.exp(spread * random.standard_normal((128, k // 128, 1)))
    groups = 0.02 * sizes * random.standard_normal((128, k // 128, 128))
    scales = rounded(np.abs(groups).max(axis=2) / 7.5, "bf16")
    values = np.rint(groups / scales[..., None]).clip(-8, 7).reshape(128, k)
    exact = values * scales.repeat(128, axis=1)

    sample = QuantizedWeights(exact, INT4, uniform=True, seed=0)
    ours = INT4.format.as_multiplied(values, scales, sample)
    np.testing.assert_array_equal(ours, fp8_weights.int4_weights(values, scales))
    theirs = with_e4m3_group_scales(values, scales, largest=56)
    assert np.linalg.norm(ours - exact) <= np.linalg.norm(theirs - exact)


def looked_up(weight_format, scale_words, code_word):
    """The four weights that the Hopper kernel's decoder gives for the first row."""
    pairs = NumpyPairs()
    table, _ = weight_format.cute_scales(pairs, [scale_words], group=0)
    words = np.full(len(scale_words), code_word, np.uint32)
    return pairs.e4m3_values(weight_format.cute_look_up(pairs, words, 0, table))


def test_int4s_table_rounds_each_code_once_under_every_scale():
    every_fp16 = np.arange(1 << 16).astype(np.uint16)
    with_8_bits = every_fp16[every_fp16 % 8 == 0].view(np.float16)
    scales = with_8_bits[np.abs(with_8_bits) <= 32]
    scale_words = scales.view(np.uint16).astype(np.uint32)
    for code, value in enumerate(VALUES):
        got = looked_up(INT4.format, scale_words, code * 0x1111)
        wanted = rounded(value * scales.astype(np.float64), "e4m3")
        np.testing.assert_array_equal(got, wanted[:, None].repeat(4, axis=1))
    assert sorted(VALUES) == list(range(-8, 8))


def test_mxfp4s_table_is_exact_under_every_scale():
    fields = np.arange(1, 13, dtype=np.uint32)
    for index, magnitude in enumerate(fp8_weights.E2M1):
        got = looked_up(MXFP4.format, fields, index * 0x1111 | 0x80008000)
        wanted = magnitude * 2.0 ** (fields - 6.0)
        np.testing.assert_array_equal(got, wanted[:, None] * [1, -1, 1, -1])


def test_mxfp4s_reference_rounds_far_blocks_as_the_manual_says():
    _, part, wanted = fp8_weights.CASES["far MXFP4 scales"]()
    codes = np.stack([part.codes & 15, part.codes >> 4], axis=2).reshape(wanted.shape)
    values = np.concatenate([fp8_weights.E2M1, -fp8_weights.E2M1])[codes]
    scales = 2.0 ** (part.scales - 127.0).repeat(32, axis=1)
    np.testing.assert_array_equal(MXFP4.format.as_multiplied(values, scales), wanted)


@pytest.mark.parametrize("packing", [INT4, MXFP4], ids=["int4", "mxfp4"])
def test_the_packed_weights_are_as_small_as_for_bf16_but_for_the_header(packing):
    for_bf16 = Packing(packing.codes, packing.group_size, "none", "bf16")
    assert packing.chunk_bytes == for_bf16.chunk_bytes
    assert packing.header_bytes == 64 * stored(0, "fp32").itemsize
