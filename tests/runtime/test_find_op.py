"""The table's find_op chooses the op for some steps and weights, as docs/run-time.md says."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from run_time_table import link_without_compiling, part
from support import INVALID_ARGUMENT, NOT_SUPPORTED, OK, ROOT

from aotgemm.ir.checkpoint import Format

# The wider dtypes come first, so that the order of the spec cannot be what finds the smallest.
SPEC = """
name: finder
archs: [sm_90]
dtypes:
  - {name: w4a8, a: e4m3, w: int4, d: bf16, scaling: {a: row}}
  - {name: mxfp4_a8, a: e4m3, w: mxfp4, d: bf16, scaling: {a: tensor}}
  - {name: int8_float, a: bf16, w: int8, group_size: 16, zero_points: float}
  - {name: int6, a: bf16, w: int6, group_size: 16}
  - {name: int5_float, a: bf16, w: int5, group_size: 32, zero_points: float}
  - {name: int4_float, a: bf16, w: int4, group_size: 32, zero_points: float}
  - {name: int4_zeros, a: bf16, w: int4, group_size: 32, zero_points: true}
  - {name: iq4, a: bf16, w: iq4}
  - {name: int4_32, a: bf16, w: int4, group_size: 32}
  - {name: int4_128, a: bf16, w: int4, group_size: 128}
  - {name: int4_again, a: bf16, w: int4, group_size: 128}
  - {name: nvfp4, a: bf16, w: nvfp4}
  - {name: e4m3_packed, a: bf16, w: e4m3, group_size: 128}
  - {name: fp8_row, a: e4m3, w: e4m3, d: bf16, scaling: row}
  - {name: fp8_tensor, a: e4m3, w: e4m3, d: bf16, scaling: tensor}
  - {name: fp8_block, a: e4m3, w: e4m3, d: bf16, scaling: block}
  - bf16
epilogues:
  linear: [{step: bias, optional: true}, {step: residual, optional: true}]
groups:
  - dtypes: [bf16]
    epilogues:
      biased: [{step: bias, dtype: bf16}]
      wide_bias: [{step: bias, dtype: fp32, as: b}]
      clamped: [{gate: "silu(min(gate, limit)) * up", operands: {limit: scalar}}]
      heads:
        - {step: head_norm, head_dim: 64, plus_one: true}
        - {step: rope, head_dim: 64, pairs: half}
  - dtypes: [bf16]
    batching: grouped
    epilogues: {experts: [scatter, swiglu, gather]}
  - dtypes: [{name: half, a: fp16, w: int4}, {name: half_row, a: fp16, w: int4, group_size: row}]
    epilogues: {plain: []}
"""
ZEROS = 4 << 40
G_IDX = 5 << 40


def gptq(**fields):
    return part("GPTQ", **{"bits": 4, "group_size": 128} | fields)


@pytest.fixture(scope="module")
def table(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finder")
    (folder / "spec.yaml").write_text(SPEC)
    return link_without_compiling(folder / "spec.yaml", folder, built("tests/specs/packed.yaml"))


@pytest.mark.parametrize(
    ("parts", "dtype"),
    [
        ([gptq()], "int4_128"),
        ([gptq(group_size=-1)], "int4_128"),
        ([gptq(group_size=64)], "int4_32"),
        ([gptq(zeros=ZEROS)], "int4_zeros"),
        ([gptq(), gptq(zeros=ZEROS)], "int4_zeros"),
        ([gptq(bits=8)], "int8_float"),
        ([gptq(act_order=1, g_idx=G_IDX)], "int4_128"),
        ([part("AWQ", group_size=128, zeros=ZEROS)], "int4_zeros"),
        ([part("NVFP4_DIVIDED")], "nvfp4"),
        ([part("GGUF_Q4_0")], "int4_32"),
        ([part("GGUF_IQ4_XS")], "iq4"),
        ([part("GGUF_Q4_K")], "int4_float"),
        ([part("GGUF_Q3_K")], "int6"),
        ([part("GGUF_Q4_K"), part("GGUF_Q5_K")], "int5_float"),
        ([part("GGUF_Q4_K"), part("GGUF_Q4_K"), part("GGUF_Q6_K")], "int8_float"),
    ],
)
def test_the_smallest_dtype_that_holds_all_parts(table, parts, dtype):
    assert table.find(parts=parts) == (OK, f"linear_{dtype}")


def test_a_slice_of_k_decides_which_groups_fit(table):
    assert table.find(parts=[gptq(first_col=64)], k=512) == (OK, "linear_int4_32")
    fp16 = {"a_type": "fp16", "d_type": "fp16"}
    assert table.find(parts=[gptq()], **fp16) == (OK, "plain_half")
    assert table.find(parts=[gptq(group_size=512, first_col=512)], **fp16)[0] == OK
    assert table.find(parts=[gptq(group_size=64)], k=64, **fp16)[0] == OK
    assert table.find(parts=[gptq(group_size=64)], **fp16)[0] == NOT_SUPPORTED


def test_plain_codes_have_the_type_that_the_request_gives(table):
    codes = part("PLAIN", group_size=128)
    assert table.find(parts=[codes], w_type="e4m3") == (OK, "linear_e4m3_packed")
    assert table.find(parts=[codes], w_type="iq4") == (OK, "linear_iq4")
    with_zeros = codes | {"zeros": ZEROS}
    assert table.find(parts=[with_zeros], w_type="int4") == (OK, "linear_int4_zeros")
    status, message = table.find(parts=[with_zeros], w_type="int8")
    assert status == NOT_SUPPORTED
    assert "would read as offsets" in message


@pytest.mark.parametrize(
    ("a_scaling", "w_scaling", "dtype"),
    [
        ("row", "row", "fp8_row"),
        ("tensor", "row", "fp8_row"),
        ("tensor", "tensor", "fp8_tensor"),
        ("block", "block", "fp8_block"),
    ],
)
def test_fp8_is_found_by_its_scaling(table, a_scaling, w_scaling, dtype):
    found = table.find(a_type="e4m3", w_type="e4m3", a_scaling=a_scaling, w_scaling=w_scaling)
    assert found == (OK, f"linear_{dtype}")


@pytest.mark.parametrize(
    ("steps", "epilogue"),
    [
        ("", "linear"),
        ("residual", "linear"),
        (" bias ,\n residual", "linear"),
        ("bias", "biased"),
        ("bias?", "linear"),
        ("bias(as=b, dtype=fp32)", "wide_bias"),
        ("gate(silu(min(gate, limit)) * up, limit: scalar)", "clamped"),
        ("head_norm(head_dim=64, plus_one=true), rope", "heads"),
        ("residual, bias", None),
        ("bias, bias", None),
        ("bia", None),
        ("biased", None),
        (",", None),
        ("?", None),
        ("bias((", None),
        ("gate(silu(min(gate, limit)) + up, limit: scalar)", None),
        ("gather, swiglu, scatter", None),
    ],
)
def test_steps(table, steps, epilogue):
    status, found = table.find(steps, w_type="bf16")
    if epilogue:
        assert (status, found) == (OK, f"{epilogue}_bf16")
    else:
        assert status == NOT_SUPPORTED
        assert f'no op has the steps "{steps}"' in found
        assert '"bias?,residual?" "bias" "bias(as=b,dtype=fp32)"' in found


def test_gather_comes_first_and_scatter_last(table):
    found = table.find("gather, swiglu, scatter", w_type="bf16", batching="grouped")
    assert found == (OK, "experts_bf16")


@pytest.mark.parametrize(
    ("request_members", "status", "text"),
    [
        ({"w_type": "int4"}, NOT_SUPPORTED, "A in bf16 with scaling none, W in int4"),
        ({"w_type": "bf16", "d_type": "fp32"}, NOT_SUPPORTED, "and D in fp32"),
        ({"w_type": "e4m3", "a_type": "e4m3"}, NOT_SUPPORTED, "W in e4m3 with scaling none"),
        ({"parts": [gptq()], "batching": "grouped"}, NOT_SUPPORTED, "W packed in any type"),
        ({"parts": [part("MXFP4")]}, NOT_SUPPORTED, "MXFP4 does not fit"),
        (
            {"parts": [gptq(group_size=8)]},
            NOT_SUPPORTED,
            "no op holds these weights; the closest is finder_linear_int8_float: "
            "parts[0] has groups of 8",
        ),
        (
            {"parts": [gptq(zeros=ZEROS)], "a_type": "fp16", "d_type": "fp16"},
            NOT_SUPPORTED,
            "if it is symmetric, leave them null",
        ),
        ({"parts": [gptq(), gptq(bits=0)]}, INVALID_ARGUMENT, "parts[1].bits is 0"),
        ({"parts": [gptq(group_size=0)]}, INVALID_ARGUMENT, "parts[0].group_size is 0"),
        ({"parts": [gptq(codes=0)]}, INVALID_ARGUMENT, "parts[0].codes is null"),
        ({"parts": [gptq(act_order=1)]}, INVALID_ARGUMENT, "parts[0].g_idx is null"),
        ({"parts": [gptq(format=99)]}, INVALID_ARGUMENT, "parts[0].format is 99"),
        ({"parts": [gptq(size=8)]}, INVALID_ARGUMENT, "parts[0].size is 8"),
        ({"parts": [gptq(k=-(2**63), first_col=1)]}, INVALID_ARGUMENT, "a size below 0"),
        ({"parts": [part("PLAIN", group_size=32)]}, INVALID_ARGUMENT, "w_type is null"),
        ({"parts": [gptq()], "k": -1}, INVALID_ARGUMENT, "k can be 0 to"),
        ({"parts": [gptq()], "part_count": 0}, INVALID_ARGUMENT, "part_count is 0"),
        ({"part_count": 1}, INVALID_ARGUMENT, "parts is null"),
        ({}, INVALID_ARGUMENT, "either parts, or the w_type"),
        ({"w_type": "bf16", "steps": None}, INVALID_ARGUMENT, "steps is null"),
        ({"w_type": "bf16", "a_type": None}, INVALID_ARGUMENT, "a_type is null"),
        ({"w_type": "bf16", "size": 4}, INVALID_ARGUMENT, "size is 4"),
    ],
)
def test_a_failure_says_why(table, request_members, status, text):
    found_status, message = table.find(**request_members)
    assert text in message
    assert found_status == status


@pytest.mark.parametrize(
    ("weights", "text"),
    [
        (gptq(n=-1), "parts[0] has a size below 0"),
        (gptq(scales=0), "parts[0].scales is null"),
        (gptq(act_order=1), "parts[0].g_idx is null"),
        (part("AWQ", group_size=128), "parts[0].zeros is null"),
        (part("GGUF_Q4_K", k=1000), "parts[0].k has to be a multiple of 256"),
        (part("GGUF_Q8_0", group_size=64), "parts[0].group_size is 32 in this format"),
        (part("GGUF_Q8_0", bits=-1), "parts[0].bits or .scale_type"),
        (part("NVFP4", bits=8), "parts[0].bits is 8, and NVFP4 has 4"),
    ],
)
@pytest.mark.parametrize(
    "request_members",
    [{}, {"a_type": "e4m3", "a_scaling": "row"}, {"steps": "relu"}],
    ids=["some op takes the format", "few ops do", "no op has the steps"],
)
def test_a_malformed_part_is_invalid_whichever_ops_there_are(table, weights, text, request_members):
    status, message = table.find(parts=[weights], **request_members)
    assert status == INVALID_ARGUMENT
    assert message.startswith(f"find_op: {text}")


def test_a_slice_that_only_another_dtype_holds_is_not_supported(table):
    """A caller goes on to ask for bf16 only after this status."""
    weights = {"parts": [gptq(first_col=64)], "k": 512}
    status, message = table.find(**weights, a_type="e4m3", a_scaling="row")
    assert status == NOT_SUPPORTED
    assert "first_col cuts a group of 128" in message
    assert table.find(**weights) == (OK, "linear_int4_32")


def test_a_success_keeps_the_last_message(table):
    _status, message = table.find()
    assert table.find(parts=[part("GGUF_Q6_K")])[0] == OK
    assert table.error == message


def any_part(format_name, bits, group_size, first_col):
    if format_name.startswith(("GGUF", "MXFP4", "NVFP4")):
        return part(format_name, first_col=first_col)
    return part(format_name, bits=bits, group_size=group_size, first_col=first_col)


PARTS = st.builds(
    any_part,
    format_name=st.sampled_from([format.name for format in Format if format != Format.PLAIN]),
    bits=st.sampled_from([4, 8]),
    group_size=st.sampled_from([-1, 8, 16, 32, 96, 128]),
    first_col=st.sampled_from([0, 0, 16, 128]),
)


@given(st.lists(PARTS, min_size=1, max_size=2))
def test_no_packer_that_takes_the_parts_needs_fewer_bytes(table, parts):
    """With no experts, a packer makes all its checks and launches nothing."""
    n, k = 128 * len(parts), 512
    sizes = {}
    for function in table.c.functions[0 : table.c.function_count]:
        name = table.text(function.name).removeprefix("finder_")
        is_candidate = name.startswith("linear") and table.text(function.a_type) == "bf16"
        if is_candidate and (packer := function.packer):
            null = table.ffi.NULL
            if packer.pack(null, table.parts(parts), len(parts), n, k, 0, null) == OK:
                sizes[name] = packer.packed_bytes(n, k)
    status, found = table.find(parts=parts, k=k)
    assert (status == OK) == bool(sizes)
    if sizes:
        assert sizes[found] == min(sizes.values())


def test_e4m3_activations_find_the_packed_dtypes_for_them(table):
    for a_scaling in ("row", "tensor"):
        assert table.find("", [gptq()], "e4m3", a_scaling=a_scaling) == (OK, "linear_w4a8")
    found = table.find("", [part("MXFP4")], "e4m3", a_scaling="tensor")
    assert found == (OK, "linear_mxfp4_a8")
    status, message = table.find("", [gptq(group_size=64)], "e4m3", a_scaling="row")
    assert status == NOT_SUPPORTED
    assert "has groups of 64" in message


@pytest.fixture(scope="module")
def any_table(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("any")
    packed_build = built("tests/specs/packed.yaml")
    return link_without_compiling(ROOT / "specs" / "any.yaml", folder, packed_build)


@pytest.mark.parametrize(
    ("weights", "with_bf16", "with_e4m3"),
    [
        (gptq(), "int4_g128", "int4_fp8"),
        (gptq(group_size=-1), "int4_g128", "int4_fp8"),
        (gptq(act_order=1, g_idx=G_IDX), "int4_g128", "int4_fp8"),
        (part("COMPRESSED_TENSORS", bits=4, group_size=128), "int4_g128", "int4_fp8"),
        (part("MXFP4"), "mxfp4", "mxfp4_fp8"),
        (part("GGUF_MXFP4"), "mxfp4", "mxfp4_fp8"),
        (gptq(group_size=64), "int4_g32", None),
        (gptq(zeros=ZEROS), "int4_g32", None),
        (part("GGUF_Q4_0"), "int4_g32", None),
    ],
)
def test_in_the_any_library_the_type_of_a_decides(any_table, weights, with_bf16, with_e4m3):
    ops = [
        ("linear", "bias, residual", "none"),
        ("swiglu", "swiglu", "none"),
        ("experts_linear", "gather", "grouped"),
        ("experts_swiglu", "gather, swiglu", "grouped"),
        ("experts_down", "", "grouped"),
    ]
    for op, steps, batching in ops:
        assert any_table.find(steps, [weights], batching=batching) == (OK, f"{op}_{with_bf16}")
        for a_scaling in ("row", "tensor"):
            found = any_table.find(steps, [weights], "e4m3", batching=batching, a_scaling=a_scaling)
            if with_e4m3:
                assert found == (OK, f"{op}_{with_e4m3}")
            else:
                assert found[0] == NOT_SUPPORTED
