"""Packed weights: the spec's keys, the pack function's checks, and the calls that take them."""

import json
from dataclasses import replace
from itertools import product

import combinations
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_arrays import A, D, W, array, numbers
from spec_errors import failure
from support import INVALID_ARGUMENT, NOT_SUPPORTED, OK, ROOT, Call, write_spec

import aotgemm
from aotgemm.binding.calls import run_pack
from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.ir.checkpoint import GGUF_BLOCKS, Format
from aotgemm.ir.operand import Shape
from aotgemm.ir.packing import Packing
from aotgemm.kernels.families import parse_name
from aotgemm.kernels.hopper import rules
from aotgemm.plan.auto import all_tiles
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

CODES, SCALES, ZEROS, PACKED = (slot << 40 for slot in (5, 6, 7, 8))
GPTQ = Checkpoint("gptq", 256, 512, CODES, SCALES)
NVFP4 = Checkpoint("nvfp4", 256, 512, CODES, SCALES, global_scale=ZEROS)


def packing_of(tmp_path, keys):
    path = write_spec(tmp_path, dtypes=f"[{{name: x, a: bf16, {keys}}}]")
    return read_spec(path).ops[0].program.packing


@pytest.mark.parametrize(
    ("keys", "packing"),
    [
        ("w: int4", ("int4", 128, "none")),
        ("w: INT4, group_size: '64', zero_points: True", ("int4", 64, "integer")),
        ("w: int4, group_size: -1, zero_points: no", ("int4", 0, "none")),
        ("w: int4, group_size: Row, zero_points: float", ("int4", 0, "float")),
        ("w: mxfp4", ("mxfp4", 32, "none")),
        ("w: NVFP4, group_size: 16", ("nvfp4", 16, "none")),
        ("w: e4m3, group_size: 16", ("e4m3", 16, "none")),
        ("w: int8", None),
    ],
)
def test_the_keys_of_a_dtype(tmp_path, keys, packing):
    assert packing_of(tmp_path, keys) == (packing and Packing(*packing, "bf16"))


@pytest.mark.parametrize(
    ("dtype", "message"),
    [
        ("int4", "a 4-bit dtype is a mapping"),
        ("{name: x, a: int4, w: int4}", "unknown input type 'int4'"),
        ("{name: x, a: int8, w: int4}", "need an a of fp16 or bf16"),
        ("{name: x, a: bf16, w: int4, d: int4}", "unknown dtype 'int4'"),
        ("{name: x, a: bf16, w: int4, group_size: 16}", "for int4 can be 128, 64, 32, row"),
        ("{name: x, a: bf16, w: int4, group_size: 100}", "unknown group_size '100'"),
        ("{name: x, a: bf16, w: mxfp4, group_size: 64}", "for mxfp4 can be 32"),
        ("{name: x, a: bf16, w: bf16, group_size: 64}", "group_size needs a w of"),
        ("{name: x, a: bf16, w: int8, zero_points: true}", "int8 with a group_size"),
        ("{name: x, a: bf16, w: nvfp4, zero_points: float}", "zero_points needs int4"),
        ("{name: x, a: bf16, w: int4, scaling: row}", "hold their own scales"),
        ("{name: x, a: fp16, w: int4, acc: fp16}", "acc for packed weights"),
    ],
)
def test_a_dtype_that_makes_no_sense(tmp_path, dtype, message):
    text = failure(write_spec(tmp_path, dtypes=f"[{dtype}]"))
    assert text.startswith("3:")
    assert message in text


@pytest.mark.parametrize("dtype", combinations.NARROW, ids=lambda dtype: dtype["name"])
@pytest.mark.parametrize("batching", ["none", "grouped"])
def test_default_tiles_are_hoppers_there_and_tritons_elsewhere(tmp_path, dtype, batching):
    keys = {"dtypes": [dtype], "epilogues": combinations.EPILOGUES, "archs": [80, 90, 120]}
    keys = {key: json.dumps(value) for key, value in keys.items()}
    spec = read_spec(write_spec(tmp_path, tiles=None, batching=batching, **keys))
    variants = [v for v in plan(spec) if v.recipe.work and not v.recipe.work.fallback]
    found = {(v.function.name, v.target.arch, parse_name(v.algo).backend) for v in variants}
    wanted = ((80, "triton"), (90, "cute"), (120, "triton"))
    assert found == {(op.name, arch, backend) for op, (arch, backend) in product(spec.ops, wanted)}
    for op in spec.ops:
        for tile in all_tiles(op.program, 90):
            assert parse_name(tile.name) == tile
            if tile.backend == "cute":
                rules.check(tile, op.program)


def test_the_w4_spec_has_a_pack_function_for_each_dtype():
    helpers = read_spec(ROOT / "specs" / "w4.yaml").helpers
    assert [helper.symbols for helper in helpers] == [
        [f"w4_pack_{name}", f"w4_packed_bytes_{name}"] for name in ("int4", "mxfp4")
    ]


@pytest.fixture
def library(driver, built):
    return driver.open(built("tests/specs/packed.yaml"))


@pytest.fixture
def pack(driver, library):
    def run(dtype, *parts, n=256, k=512, experts=1, packed=PACKED):
        helper = library.helpers[f"packed_pack_{dtype}"]
        stream = driver.stream()
        stream = int(driver.ffi.cast("size_t", stream))
        shape = Shape(1, n, k, experts)
        return run_pack(helper, stream, parts, ["fp16"] * len(parts), shape, packed)

    return run


def test_the_sizes(library):
    assert library.c.packed_packed_bytes_int4(4096, 4096) == 4096 * (2048 + 32 * 2)
    assert library.c.packed_packed_bytes_zeros(65, 129) == 128 * (128 + 8 * 4)
    assert library.c.packed_packed_bytes_nvfp4(64, 128) == 64 * (4 + 64 + 8)
    assert library.c.packed_packed_bytes_int8(2**20, 2**20) == 2**33 * 130
    assert library.c.packed_packed_bytes_int4(-1, 128) == 0


def test_each_part_is_a_launch_that_lets_no_kernel_overlap(driver, pack):
    gate, up = (replace(GPTQ, first_row=row, row_step=2, first_col=256) for row in (0, 1))
    assert pack("int4", replace(gate, rows=24), up, n=152, k=256, experts=3) == OK
    assert driver.calls("cuLaunchKernelEx") == 2
    for back, (first_row, rows, to_row, strips) in enumerate([(1, 128, 24, 9), (0, 24, 0, 2)]):
        args = numbers(driver, back)
        launch = driver.launch(back)
        assert args[:6] == [PACKED, 2 * 4224, 1, 3 * 2 * 4224, CODES, SCALES]
        assert args[9:16] == [Format.GPTQ, 4, 1, 256, 512, 128, 1]
        assert args[16:24] == [first_row, 2, rows, 256, to_row, 0, strips, 256]
        assert (launch.blocks, launch.overlaps) == (strips * 2 * 3, 0)


@pytest.mark.parametrize(
    ("dtype", "changes", "status", "message"),
    [
        ("int4", {"act_order": True}, NOT_SUPPORTED, "GPTQ with act-order (desc_act)"),
        ("int4", {"format": "awq", "zeros": ZEROS}, NOT_SUPPORTED, "'zero_points: true'"),
        ("zeros", {"format": "awq"}, INVALID_ARGUMENT, "zeros is null, and AWQ needs it"),
        ("zeros", {"format": "gguf_q4_k"}, NOT_SUPPORTED, "'zero_points: float'"),
        ("zeros", {"format": "gguf_q6_k"}, NOT_SUPPORTED, "Q6_K does not fit"),
        ("int4", {"format": "gguf_q4_0"}, NOT_SUPPORTED, "has groups of 32"),
        ("int4", {"format": "mxfp4"}, NOT_SUPPORTED, "MXFP4 does not fit"),
        ("int4", {"bits": 8}, NOT_SUPPORTED, "GPTQ in 8 bits"),
        ("int8", {"bits": 3}, NOT_SUPPORTED, "GPTQ in 3 bits"),
        ("int8", {"group_size": 128}, NOT_SUPPORTED, "has groups of 128"),
        ("int4", {"group_size": 64}, NOT_SUPPORTED, "has groups of 64"),
        ("int4", {"k": 1024, "first_col": 64}, INVALID_ARGUMENT, "cuts a group of 128"),
        ("int4", {"first_col": 128}, INVALID_ARGUMENT, "reaches past its k of 512"),
        ("int4", {"first_row": 1, "rows": 256}, INVALID_ARGUMENT, "reach past its n of 256"),
        ("int4", {"rows": 255}, INVALID_ARGUMENT, "the parts have 511 rows, and n is 512"),
        ("int4", {"n": -1}, INVALID_ARGUMENT, "a size below 0"),
        ("int4", {"scales": None}, INVALID_ARGUMENT, "parts[1].scales is null"),
        ("int4", {"global_scale": ZEROS}, INVALID_ARGUMENT, "has a global_scale"),
        ("int4", {"scale_rows": 2}, INVALID_ARGUMENT, "only for AOTGEMM_PLAIN"),
    ],
)
def test_one_wrong_part_stops_them_all(driver, library, pack, dtype, changes, status, message):
    assert pack(dtype, GPTQ, replace(GPTQ, **changes), n=512) == status
    assert message in library.last_error()
    assert driver.calls("cuLaunchKernelEx") == 0


@pytest.mark.parametrize("bits", [-1, 2, 8, 64])
def test_fp4_codes_cannot_be_given_another_width(driver, library, pack, bits):
    """The kernel would step through the codes by that width, and read past their end."""
    assert pack("nvfp4", NVFP4, replace(NVFP4, bits=bits), n=512) == INVALID_ARGUMENT
    assert f"parts[1].bits is {bits}, and NVFP4 has 4" in library.last_error()
    assert driver.calls("cuLaunchKernelEx") == 0
    assert pack("nvfp4", replace(NVFP4, bits=4)) == OK


def test_a_field_that_gguf_ignores_cannot_stop_the_packing_halfway(driver, library, pack):
    q4_0 = Checkpoint("gguf_q4_0", 256, 512, CODES)
    assert pack("zeros", q4_0, replace(q4_0, bits=-1), n=512) == INVALID_ARGUMENT
    assert driver.calls("cuLaunchKernelEx") == 0


def test_where_the_packed_weights_go(library, pack):
    assert pack("nvfp4", NVFP4) == OK
    assert pack("nvfp4", NVFP4, packed=PACKED + 8) == INVALID_ARGUMENT
    assert "multiples of 16 bytes" in library.last_error()
    assert pack("nvfp4", NVFP4, packed=0) == INVALID_ARGUMENT
    assert pack("nvfp4") == INVALID_ARGUMENT


size = st.integers(-2, 600) | st.sampled_from([0, 2**31, 2**62])


@given(st.fixed_dictionaries(dict.fromkeys(("first_row", "row_step", "rows", "first_col"), size)))
def test_a_part_that_is_accepted_lies_inside_its_matrix(pack, fields):
    part = replace(GPTQ, **fields)
    step = fields["row_step"] or 1
    rows = part.rows or len(range(part.first_row, GPTQ.n, step))
    inside = (
        0 <= min(fields.values()) <= max(fields.values()) < 2**31
        and part.first_row <= GPTQ.n
        and part.first_row + (rows - 1) * step < GPTQ.n
        and part.first_col in (0, 128, 256)
    )
    assert (pack("int4", part, n=rows, k=256) == OK) == inside


def test_an_op_ignores_the_strides_of_packed_weights_but_not_their_alignment(driver, library):
    call = Call(library.ops["packed_linear_int4"], k=1000)
    call.problem.w.row_stride = call.problem.w.col_stride = 0
    assert call.run(driver.stream()) == OK
    assert numbers(driver)[3:5] == [2 << 40, 8 * 4224]
    call.point("d", (2 << 40) + 4 * 8 * 4224 - 16)
    assert call.run(driver.stream()) == INVALID_ARGUMENT
    call.point("w", (9 << 40) + 4)
    assert call.run(driver.stream()) == INVALID_ARGUMENT
    assert "w is packed" in call.error


def test_from_python(driver, library, built):
    driver.c.standin_set_current(0)
    loaded = aotgemm.load(driver.folder / built("tests/specs/packed.yaml").name)
    packed = array(W, loaded.packed_bytes_int4(256, 512), code="|u1")
    codes = array(CODES, 64, 256, code="<i4")
    scales = array(SCALES, 4, 256, code="<f4")
    part = aotgemm.Checkpoint("GPTQ-v2", 256, 512, codes, scales)
    loaded.pack_int4(packed, part)
    assert numbers(driver)[9:12] == [Format.GPTQ_V2, 4, 3]
    loaded.linear_int4(array(A, 5, 512), packed, array(D, 5, 256))
    assert numbers(driver)[3:5] == [W, 4 * 4224]
    for wrong, message in (
        (replace(part, k=1024), r"parts\[0\].codes has 65536 bytes"),
        (replace(part, format="gptx"), "unknown format 'gptx'"),
    ):
        with pytest.raises(aotgemm.InputError, match=message):
            loaded.pack_int4(packed, wrong)
    with pytest.raises(aotgemm.InputError, match="w has 67584 bytes"):
        loaded.linear_int4(array(A, 5, 512), packed, array(D, 5, 320))


@pytest.fixture
def gguf_library(driver, built):
    return driver.open(built("tests/specs/gguf_packers.yaml"))


def pack_one(driver, library, dtype, part, packed=PACKED):
    stream = int(driver.ffi.cast("size_t", driver.stream()))
    helper = library.helpers[f"gguf_packers_pack_{dtype}"]
    return run_pack(helper, stream, [part], ["fp16"], Shape(1, part.n, part.k, 1), packed)


@pytest.mark.parametrize("checkpoint", sorted(set(GGUF_BLOCKS) - {Format.GGUF_MXFP4}), ids=repr)
def test_c_knows_a_gguf_types_block(driver, gguf_library, checkpoint):
    """The packed weights may start right where the tensor ends, and no earlier."""
    block_weights, block_bytes = GGUF_BLOCKS[checkpoint]
    part = Checkpoint(checkpoint.name, 16, 3 * block_weights, CODES)
    end = CODES + 16 * 3 * block_bytes
    assert pack_one(driver, gguf_library, "int8", part, packed=end) == OK
    assert pack_one(driver, gguf_library, "int8", part, packed=end - 16) == INVALID_ARGUMENT
    assert "codes overlaps packed" in gguf_library.last_error()
    half_a_block = replace(part, k=block_weights // 2)
    assert pack_one(driver, gguf_library, "int8", half_a_block) == INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"format": "gguf_q5_0"}, OK, ""),
        ({"format": "plain", "scales": SCALES}, OK, ""),
        ({"format": "plain", "scales": SCALES, "bits": 5}, OK, ""),
        ({"format": "plain", "scales": SCALES, "bits": 6}, NOT_SUPPORTED, "in 6 bits"),
        ({"format": "gguf_q5_1"}, NOT_SUPPORTED, "Q5_1 needs a dtype with 'zero_points: float'"),
        ({"format": "gguf_q4_1"}, NOT_SUPPORTED, "Q4_1 needs a dtype with 'zero_points: float'"),
        ({"format": "gguf_q3_k"}, NOT_SUPPORTED, "has groups of 16"),
        ({"format": "gguf_iq4_nl"}, NOT_SUPPORTED, "IQ4_NL does not fit this dtype's int5"),
    ],
)
def test_what_int5_takes(driver, gguf_library, changes, status, message):
    part = replace(Checkpoint("", 16, 256, CODES), **changes)
    assert pack_one(driver, gguf_library, "int5", part) == status
    assert message in gguf_library.last_error()
