"""What each weight format decodes to, and how precise that is, in Triton's interpreter."""

import numpy as np
import pytest
import stored_formats
import weight_formats
from interpreted_helpers import packed_from
from interpreter_launches import Buffer, launch, read_ops
from stored_formats import K, N

from aotgemm.kernels.families import parse_name
from aotgemm.kernels.triton_gemm.launches import recipe

pytest_plugins = ["interpreter_launches"]


def multiply_identity(program, packed, depth=256):
    """Returns the weights that the Triton kernel makes of a packed matrix."""
    identity = Buffer((K, K), "fp16", (K, 1)).put(np.eye(K))
    d = Buffer((K, N), "fp32", (N, 1))
    plan = recipe(parse_name(f"triton_256x64x{depth}_s2_w4_swap"), program, 80)
    launch(plan, (K, N, K, 1), [identity, packed, d], program)
    return d.take()[0].T


def weights_in_the_kernel(tmp_path, part, dtype):
    """Packs a checkpoint, and multiplies the identity by it."""
    program = read_ops(tmp_path, [], stored_formats.dtype_of(dtype, "fp16"))[0].program
    return multiply_identity(program, packed_from(part, program, cut=16))


@pytest.mark.parametrize("keys", weight_formats.EVERY_DTYPE)
def test_each_family_decodes_a_format_to_its_reference(tmp_path, keys):
    program = read_ops(tmp_path, [], {"name": "w", "a": "fp16", "d": "fp32", **keys})[0].program
    packing = program.packing
    checkpoint, reference = weight_formats.made_up(packing, N, K)
    packed = packed_from(checkpoint, program, cut=5)
    weight_formats.assert_decoded(multiply_identity(program, packed), reference, packing)

    first_panel = packed.bits[0, 0].copy()
    with np.errstate(all="ignore"):  # the panel's rows past N were never written
        by_cute = weight_formats.decode_as_cute(first_panel, packing, K)[:N]
    weight_formats.assert_decoded(by_cute, reference, packing)


@pytest.mark.parametrize(("name", "depth"), [("int3", 16), ("int5", 32), ("int6", 64)])
def test_a_k_tile_can_have_a_part_of_a_planes_word_or_run(tmp_path, name, depth):
    program = read_ops(tmp_path, [], {"name": "w", "a": "fp16", "d": "fp32", "w": name})[0].program
    checkpoint, reference = weight_formats.made_up(program.packing, N, K)
    got = multiply_identity(program, packed_from(checkpoint, program, cut=5), depth)
    weight_formats.assert_decoded(got, reference, program.packing)


def test_each_mxfp4_weight_that_fits_fp16_comes_through(tmp_path):
    part, wanted = stored_formats.mxfp4_weights_that_fit("fp16")
    assert {2.0**-23, 2.0**15} <= set(wanted.ravel())
    stored_formats.assert_weights(weights_in_the_kernel(tmp_path, part, "mxfp4"), wanted, "mxfp4")


@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
def test_an_mxfp4_weight_too_large_for_fp16_does_not_come_out_finite(tmp_path):
    part, exact = stored_formats.every_mxfp4_weight()
    is_finite = np.isfinite(weights_in_the_kernel(tmp_path, part, "mxfp4"))
    assert not is_finite[np.abs(exact) > 65504].any()
    assert is_finite[np.abs(exact).max(axis=1) <= 65504].all()
