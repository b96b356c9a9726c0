"""What int4 and MXFP4 decode to for e4m3 activations, in Triton's interpreter."""

from dataclasses import replace

import fp8_weights
import numpy as np
import pytest
import weight_formats
from interpreted_helpers import packed_from
from interpreter_launches import Buffer, launch, read_ops
from stored_formats import K, N

from aotgemm.kernels.families import parse_name
from aotgemm.kernels.triton_gemm.launches import recipe

pytest_plugins = ["interpreter_launches"]


def program_of(tmp_path, dtype):
    return read_ops(tmp_path, [], fp8_weights.IDENTITY_DTYPES[dtype])[0].program


def multiply_identity(program, packed, k=K, depth=256):
    """Returns the weights that the Triton kernel makes of a packed matrix."""
    identity = Buffer((k, k), "e4m3", (k, 1)).put(np.eye(k))
    d = Buffer((k, N), "fp32", (N, 1))
    plan = recipe(parse_name(f"triton_256x32x{depth}_s2_w4_swap"), program, 80)
    launch(plan, (k, N, k, 1), [identity, packed, d], program)
    return d.take()[0].T


def assert_both_families_give(wanted, part, program, cut=16):
    packed = packed_from(part, program, cut)
    fp8_weights.assert_weights(multiply_identity(program, packed), wanted)
    with np.errstate(all="ignore"):  # the panel's rows past N were never written
        by_cute = weight_formats.decode_as_cute(packed.bits[0, 0].copy(), program.packing, K)
    fp8_weights.assert_weights(by_cute[:N], wanted)


@pytest.mark.parametrize("dtype", ["int4", "mxfp4"])
def test_each_family_decodes_a_format_to_verifys_reference(tmp_path, dtype):
    program = program_of(tmp_path, dtype)
    part, reference = weight_formats.made_up(program.packing, N, K)
    assert_both_families_give(reference, part, program, cut=5)


@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
@pytest.mark.parametrize("case", fp8_weights.CASES)
def test_each_family_rounds_a_checkpoint_as_the_manual_says(tmp_path, case):
    dtype, part, wanted = fp8_weights.CASES[case]()
    assert_both_families_give(wanted, part, program_of(tmp_path, dtype))


def test_a_rows_scale_comes_from_the_packed_columns_alone(tmp_path):
    """The slice has only the small scale of each row, so it is exact. It ends inside a group."""
    _, part, _ = fp8_weights.CASES["far int4 scales"]()
    program = program_of(tmp_path, "int4")
    packed = packed_from(replace(part, first_col=128), program, cut=16, k=80)
    exact = (part.codes[:, 128:208] - 8.0) * part.scales[:, 1:].astype(np.float64)
    fp8_weights.assert_weights(multiply_identity(program, packed, k=80, depth=32), exact)
