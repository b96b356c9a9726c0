"""specs/any.yaml holds the weights that `init` finds in models, and has the ops that they need."""

import pytest
from matrix_lists import needs_on_hopper
from model_configs import LLAMA
from support import ROOT
from test_init import GPT_OSS, spec_for
from test_init_deepseek_v4 import V4
from test_init_quantized import AWQ, BLOCKS, FP8, GPTQ, INT4, ROWS, compressed, group

from aotgemm.init.weights.gguf_types import GGUF_FORMATS
from aotgemm.ir.checkpoint import Format as CheckpointFormat
from aotgemm.ir.packing import CHUNK_K, FORMATS, PANEL_ROWS
from aotgemm.ir.program import A, W
from aotgemm.spec.resolve import read_spec

# Each kind of zero point can also represent those before it. These are init's words, and the IR's.
ZERO_POINTS_IN_A_SPEC = ["false", "true", "float"]
ZERO_POINTS = ["none", "integer", "float"]


@pytest.fixture(scope="module")
def programs():
    """The program of each op, by the op's name without `any_`."""
    ops = read_spec(ROOT / "specs" / "any.yaml").ops
    return {op.name.removeprefix("any_"): op.program for op in ops}


@pytest.fixture(scope="module")
def dtypes(programs):
    """The program of each dtype's gated op, by the dtype's name."""
    gated = [name for name in programs if name.startswith("swiglu_")]
    return {name.removeprefix("swiglu_"): programs[name] for name in gated}


def holds(program, format):
    """Whether an op can take weights of one of init's formats, by the rules in the manual."""
    packing = program.packing
    if not packing:
        # A scale for the whole tensor is one for each row, with a stride of 0.
        w_scaling = "row" if format.w_scaling == "tensor" else format.w_scaling
        is_same_type = program.operands[W].dtype == format.w
        return is_same_type and not format.pack_format and program.product.w_scaling == w_scaling

    if format.packed_with_quantized_a != (program.operands[A].dtype == "e4m3"):
        return False

    # Weights of one byte each are packed as AOTGEMM_PLAIN, which keeps their type.
    checkpoint = CheckpointFormat[format.pack_format or "PLAIN"]
    if checkpoint == CheckpointFormat.PLAIN and packing.codes != format.w:
        return False
    is_whole_row = format.block.columns == 1
    return (
        checkpoint in packing.format.checkpoints
        and packing.bits >= FORMATS[format.w](packing.group_size, "none", "bf16").bits
        and (is_whole_row or format.block.columns % packing.group_size == 0)
        and ZERO_POINTS.index(packing.zero_points)
        >= ZERO_POINTS_IN_A_SPEC.index(format.zero_points)
    )


def bits_per_weight(program):
    if program.packing:
        return 8 * program.packing.chunk_bytes / (PANEL_ROWS * CHUNK_K)
    return 8 * program.operands[W].size


def smallest_holder(dtypes, format):
    holders = [name for name, program in dtypes.items() if holds(program, format)]
    return min(holders, key=lambda name: bits_per_weight(dtypes[name]), default=None)


def packed_integers(**weights):
    return compressed(group(INT4 | weights, None, "int"), format="pack-quantized")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (None, "bf16"),
        (FP8 | {"weight_block_size": [128, 128]}, "fp8_block"),
        (FP8 | {"weight_block_size": [128, 128], "activation_scheme": "static"}, "fp8_block"),
        (compressed(group(BLOCKS)), "fp8_block"),
        (FP8 | {"activation_scheme": "static"}, "fp8_row"),
        (FP8 | {"activation_scheme": "dynamic"}, "fp8_row"),
        ({"quant_method": "fbgemm_fp8"}, "fp8_row"),
        ({"quant_algo": "FP8"}, "fp8_row"),
        (compressed(ROWS), "fp8_row"),
        (compressed(group({"strategy": "channel"})), "fp8_row"),
        (GPTQ, "int4_g128"),
        (GPTQ | {"desc_act": True}, "int4_g128"),
        (GPTQ | {"group_size": -1, "checkpoint_format": "gptq_v2"}, "int4_g128"),
        (packed_integers(group_size=128), "int4_g128"),
        (GPTQ | {"sym": False}, "int4_g32"),
        (GPTQ | {"group_size": 32}, "int4_g32"),
        (AWQ, "int4_g32"),
        (AWQ | {"group_size": 64}, "int4_g32"),
        (packed_integers(), "int4_g32"),
        (packed_integers(symmetric=False), "int4_g32"),
        (GPTQ | {"bits": 8}, "int8"),
        (GPTQ | {"bits": 8, "sym": False, "group_size": 32}, "int8"),
        (packed_integers(num_bits=8, symmetric=False), "int8"),
        (compressed(group({"strategy": "channel"}, {"strategy": "token"}, "int")), "int8"),
        ({"quant_algo": "NVFP4"}, "nvfp4"),
        (compressed(group(INT4 | {"group_size": 16})), "nvfp4"),
        (compressed(group(INT4)), "mxfp4"),
        # docs/init.md names these as the formats that the spec lacks.
        (FP8 | {"fmt": "e5m2"}, None),
        (FP8 | {"weight_block_size": [32, 64]}, None),
        (GPTQ | {"bits": 8, "group_size": 16}, None),
    ],
)
def test_the_dtype_for_each_quantization(tmp_path, dtypes, settings, expected):
    spec_for(tmp_path, LLAMA | {"num_hidden_layers": 1, "quantization_config": settings})
    needs = needs_on_hopper(tmp_path)
    assert smallest_holder(dtypes, needs.projections[0].format) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (GPTQ, "int4_fp8"),
        (GPTQ | {"group_size": -1}, "int4_fp8"),
        (packed_integers(group_size=128), "int4_fp8"),
        (compressed(group(INT4)), "mxfp4_fp8"),
    ],
)
def test_the_dtypes_for_quantized_activations(tmp_path, dtypes, settings, expected):
    spec_for(tmp_path, LLAMA | {"num_hidden_layers": 1, "quantization_config": settings})
    needs = needs_on_hopper(tmp_path, quantize_activations=True)
    assert smallest_holder(dtypes, needs.projections[0].format) == expected


def test_the_dtypes_for_deepseek_v4(tmp_path, dtypes):
    spec_for(tmp_path, V4)
    needs = needs_on_hopper(tmp_path)
    holders = {format.w: smallest_holder(dtypes, format) for format in needs.formats}
    # The manual says to convert fp32 weights.
    assert holders == {"e4m3": "fp8_block", "mxfp4": "mxfp4", "bf16": "bf16", "fp32": None}


def test_no_gguf_type_grows_by_more_than_half_a_bit_over_its_own_dtype(tmp_path, dtypes):
    assert len(GGUF_FORMATS) == 12
    for name, format in GGUF_FORMATS.items():
        entry = format.dtypes_entry("own", "bf16")
        text = f"name: t\narchs: [sm_90]\ndtypes: [{entry}]\nepilogues: {{e: []}}\n"
        (tmp_path / "own.yaml").write_text(text)
        (exact_op,) = read_spec(tmp_path / "own.yaml").ops
        holder = dtypes[smallest_holder(dtypes, format)]
        assert 0 <= bits_per_weight(holder) - bits_per_weight(exact_op.program) <= 0.5, name


def test_every_dtype_has_the_dense_and_the_grouped_ops(programs, dtypes):
    assert "fp16" in dtypes
    for dtype in dtypes:
        for prefix in ("", "experts_"):
            linear = programs[f"{prefix}linear_{dtype}"]
            swiglu = programs[f"{prefix}swiglu_{dtype}"]
            optional = [operand.name for operand in linear.operands if operand.optional]
            assert optional == ["bias", "residual"]
            assert len(swiglu.weights) == 2
            assert linear.gathers == swiglu.gathers == bool(prefix)
        assert programs[f"experts_down_{dtype}"].grouped


@pytest.mark.parametrize("dtype", ["mxfp4", "mxfp4_fp8"])
@pytest.mark.parametrize(
    ("config", "op"),
    [
        (GPT_OSS | {"quantization_config": {"quant_method": "mxfp4"}}, "experts_gpt_oss"),
        (V4, "experts_deepseek_v4"),
    ],
)
def test_the_clamped_gates_are_those_that_init_writes(tmp_path, programs, config, op, dtype):
    spec = spec_for(tmp_path, config, fuse=True, quantize_activations=dtype == "mxfp4_fp8")
    from_init = {op.name: op.program for op in spec.ops}
    assert programs[f"{op}_{dtype}"] == from_init[f"t_expert_gate_up_{dtype}"]


def test_the_shared_expert_of_deepseek_v4_is_the_one_that_init_writes(tmp_path, programs):
    from_init = {op.name: op.program for op in spec_for(tmp_path, V4).ops}
    assert programs["deepseek_v4_fp8_block"] == from_init["t_shared_gate_up_fp8"]
