"""The microscaled types, through a built library's C and `verify`, in Triton's interpreter."""

from collections import Counter
from dataclasses import replace

import combinations
import microscaled_types
import numpy as np
import pytest
import stored_formats
import triton.language as tl
from interpreted_helpers import packed_from
from interpreter_launches import Buffer, launch, read_ops
from simulated_gpu import simulated_library
from stored_formats import K, N
from support import ROOT, aotgemm

from aotgemm.check import verify
from aotgemm.check.bounds import rounded
from aotgemm.check.case import Case
from aotgemm.check.helpers.call import on_gpu
from aotgemm.check.trials import widened_for_4_bits
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import D
from aotgemm.kernels.families import parse_name
from aotgemm.kernels.triton_gemm.launches import recipe

pytest_plugins = ["interpreter_launches"]
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")

SPEC = ROOT / "tests/specs/microscaled.yaml"
OPS = ("linear_nvfp4", "experts_nvfp4", "batch_mxfp4", "requantize_mxfp8")


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The build needs a process in which Triton compiles."""
    path = tmp_path_factory.mktemp("micro")
    status, output = aotgemm("build", SPEC, "-o", path, cwd=ROOT, TRITON_INTERPRET="0")
    assert status == 0, output
    return path


@pytest.fixture
def library(folder, driver, monkeypatch):
    return simulated_library(SPEC, folder, driver, monkeypatch)


def aligned_case(op, **keys):
    return Case(op, widened_for_4_bits(Shape(70, 48, 144, 2), op.program), "padded", **keys)


@pytest.mark.parametrize("name", OPS)
def test_every_algo_matches_float64(library, name):
    op = library.ops[f"micro_{name}"]
    cases = [
        aligned_case(op, column_major=["a_scale", "d_scale"]),
        aligned_case(op, values="special"),
        Case(op, (9, 32, 0, 2)),
        Case(op, (135, 19, 64, 2), values="exact"),
        Case(op, (5, 37, 131, 2), "unaligned"),
    ]
    checked = Counter()
    assert list(verify.faults(cases, checked)) == []
    assert min(checked.values()) >= 3


def test_d_can_be_left_out(library):
    assert aligned_case(library.ops["micro_requantize_mxfp8"], given={"d": None}).check() == []


@pytest.mark.parametrize(
    ("operand", "byte", "flipped", "fault"),
    [
        ("d", 3, 0x80, "1 wrong codes; [0, 7]"),
        ("d_scale", 1, 0x01, "1 wrong scales; [0, 1]"),
        ("d_scale", 3, 0x01, "bytes written past the last block's scale"),
        ("d", -1, 0x01, "bytes written outside its elements"),
    ],
)
def test_verify_sees_one_wrong_bit(library, operand, byte, flipped, fault):
    op = library.ops["micro_requantize_mxfp8"]
    case = aligned_case(op)
    case.prepare()
    case.launch()
    matrix = case.matrices[D if operand == "d" else op.program.slots("microscales")[-1]]
    matrix.memory.bytes[matrix.start + byte] ^= flipped
    (found,) = case.faults()
    assert fault in found


@pytest.mark.parametrize("name", microscaled_types.DTYPES)
def test_the_quantizers_match_the_reference(library, name):
    assert list(verify.HELPER_CHECKS["quantize"](library.helpers[f"micro_quantize_{name}"])) == []


@pytest.mark.parametrize("sample", microscaled_types.QUANTIZED, ids=microscaled_types.QUANTIZED_IDS)
def test_the_quantizers_give_the_bytes_of_the_public_libraries(library, sample):
    run = on_gpu(library.helpers[f"micro_quantize_{sample[0]}"])
    microscaled_types.assert_quantizer_gives(run, sample)


def weights_of(part, program):
    """Packs a checkpoint in two parts, and multiplies the identity by it."""
    codes, scales = microscaled_types.identity(program.microscaled_a, K)
    d = Buffer((K, N), "fp32", (N, 1))
    buffers = [
        Buffer(codes.shape, "int8", (codes.shape[1], 1)).put(codes),
        packed_from(part, program, cut=5),
        d,
        Buffer(scales.shape, "int32", (scales.shape[1], 1)).put(scales),
        Buffer((1, 1), "fp32", (1, 1)).put(1),
    ]
    plan = recipe(parse_name("triton_256x32x128_s2_w4"), program, 90)
    launch(plan, (K, N, K, 1), buffers, program)
    return d.take()[0].T


def program_of(tmp_path, name):
    return read_ops(tmp_path, [], microscaled_types.DTYPES[name] | {"d": "fp32"})[0].program


@pytest.mark.parametrize(("name", "case"), microscaled_types.CHECKPOINTS)
def test_a_real_checkpoints_weights_come_through_unchanged(tmp_path, name, case):
    sample, dtype, format, fields = case
    got = weights_of(stored_formats.checkpoint(sample, format, fields), program_of(tmp_path, name))
    stored_formats.assert_weights(got, stored_formats.exact_weights(sample), dtype)


def test_a_negative_nvfp4_scale_negates_its_weights(tmp_path):
    """The tensor cores would ignore the sign, so the packed scales must not have it."""
    part = stored_formats.checkpoint("modelopt_nvfp4", "nvfp4", {})
    negated = replace(part, scales=part.scales.view(np.uint8) ^ 0x80)
    program = program_of(tmp_path, "nvfp4")
    wanted = -stored_formats.exact_weights("modelopt_nvfp4")
    stored_formats.assert_weights(weights_of(negated, program), wanted, "nvfp4")

    packing = program.packing
    first_scales = packing.header_bytes + packing.format.code_bytes
    packed = packed_from(negated, program, cut=5).bits[0, 0]
    assert (packed[first_scales:][: N * 8] >= 0).all()


@pytest.mark.parametrize("a_type", ["e4m3", "e5m2"])
@pytest.mark.parametrize("flags", ["unit", "swap_unit"])
@pytest.mark.parametrize("fast_accum", [False, True])
def test_unit_scales_leave_an_fp8_product_as_it_is(tmp_path, a_type, flags, fast_accum):
    dtype = combinations.dtype("fp8", a_type, "e4m3", d="fp32", fast_accum=fast_accum)
    program = read_ops(tmp_path, [], dtype)[0].program
    random = np.random.default_rng(0)
    # Products of small integers have exact sums.
    values = [rounded(random.integers(-8, 8, (rows, 144)), "e5m2") for rows in (20, 40)]
    a, w = (
        Buffer(factor.shape, name, (144, 1)).put(factor)
        for factor, name in zip(values, (a_type, "e4m3"), strict=True)
    )
    a.dtype = tl.float8e4nv if a_type == "e4m3" else tl.float8e5
    w.dtype = tl.float8e4nv
    d = Buffer((20, 40), "fp32", (40, 1))
    plan = recipe(parse_name(f"triton_32x32x64_s2_w4_{flags}"), program, 120)
    launch(plan, (20, 40, 144, 1), [a, w, d], program)
    np.testing.assert_array_equal(d.take()[0], values[0] @ values[1].T)
