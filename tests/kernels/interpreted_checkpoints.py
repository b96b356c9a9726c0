"""Packs GGUF types and act-order in Triton's interpreter, and decodes them as Hopper would."""

from dataclasses import replace

import gguf_samples
import numpy as np
import pytest
import stored_formats
import weight_formats
from interpreted_helpers import packed_from
from interpreter_launches import read_ops

from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.check.bounds import rounded

pytest_plugins = ["interpreter_launches"]


def through_the_packer(tmp_path, part, dtype, k=None, order=None):
    """Returns the decoded weights, and the dtype's group size."""
    program = read_ops(tmp_path, [], stored_formats.dtype_of(dtype, "fp16"))[0].program
    k = k or part.k
    first_panel = packed_from(part, program, cut=0, k=k, order=order).bits[0, 0].copy()
    with np.errstate(all="ignore"):  # the panel's rows past N were never written
        decoded = weight_formats.decode_as_cute(first_panel, program.packing, k + -k % 128)
    return decoded[: part.n, :k], program.packing.group


@pytest.mark.parametrize(("name", "dtype"), gguf_samples.SMALLEST)
def test_random_bytes_in_the_smallest_dtype(tmp_path, name, dtype):
    sample = gguf_samples.sample("random", name).with_k(256).select(slice(16))
    got, group_size = through_the_packer(tmp_path, sample.checkpoint, dtype)
    gguf_samples.assert_weights(got, sample, "fp16", group_size)


WIDER = [
    ("Q3_K", "int6_float"),
    ("IQ4_XS", "int8_zeros"),
    ("IQ4_NL", "int8_float"),
    ("Q4_1", "int6_float"),
    ("Q5_K", "int8_float"),
]


@pytest.mark.parametrize(("name", "dtype"), WIDER)
def test_a_slice_of_k_that_ends_inside_a_group(tmp_path, name, dtype):
    sample = gguf_samples.sample("real", name).select(slice(16))
    part = replace(sample.checkpoint, first_col=224)
    got, group_size = through_the_packer(tmp_path, part, dtype, k=69)
    gguf_samples.assert_weights(got, sample.select(slice(16), slice(224, 293)), "fp16", group_size)


@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
def test_rounding_hides_no_infinity_and_no_nan(tmp_path):
    """Each row is one block of Q4_K, whose sub-blocks have the scale 63 and the minimum 63."""
    factors = [(np.inf, 0), (np.nan, 0), (1, np.inf), (1, np.nan), (2000, 16000), (0, 0), (0, 2)]
    blocks = np.full((len(factors), 144), 0xFF, np.uint8)
    blocks[:, :4] = np.array(factors, np.float16).view(np.uint8)
    blocks[:, 16:] = 0x88  # the middle code, whose weight is 0 in the fifth row
    part = Checkpoint("gguf_q4_k", len(factors), 256, blocks)
    got, _ = through_the_packer(tmp_path, part, "int4_float")
    assert not np.isfinite(got[:5]).any()
    assert (got[5:] == [[0], [-126]]).all()


@pytest.mark.parametrize(("sample", "dtype", "format", "fields"), stored_formats.ACT_ORDER_CASES)
def test_a_slice_of_sorted_columns(tmp_path, sample, dtype, format, fields):
    part = stored_formats.checkpoint(sample, format, fields)
    order = np.argsort(part.g_idx, kind="stable")[64:192]
    part = replace(part, g_idx=None, first_col=64)  # as runtime/pack.c passes it
    got, _ = through_the_packer(tmp_path, part, dtype, k=128, order=order)
    wanted = rounded(stored_formats.exact_weights(sample), "fp16")
    np.testing.assert_array_equal(got, wanted[:, order])
