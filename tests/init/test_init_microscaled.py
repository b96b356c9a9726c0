"""`aotgemm init --quantize-activations` for Blackwell, where FP4 weights can take microscaled A."""

import json
import warnings

import microscaled_types
import pytest
from model_folders import gguf_model
from model_headers import write_model
from test_init import GPT_OSS, LLAMA4, comments, shapes
from test_init_deepseek_v4 import V4
from test_init_quantized import GPTQ, INT4, compressed, group
from test_init_quantized_activations import DENSE, MOE, PER_TOKEN, check_pack_calls, moe_tensors

from aotgemm.errors import AotgemmWarning, InputError
from aotgemm.init.spec import initial_spec
from aotgemm.ir.archs import GPU_ARCHS, PTX
from aotgemm.ir.microscaling import MICROSCALINGS
from aotgemm.kernels.triton_gemm.microscaled import can_be_native
from aotgemm.spec.dtype_entry import DtypeEntry
from aotgemm.spec.resolve import program_of, read_spec

# These have the values of compressed-tensors' presets of the same names.
NV_BLOCKS = {"num_bits": 4, "strategy": "tensor_group", "group_size": 16, "dynamic": False}
MX_BLOCKS = {"num_bits": 4, "strategy": "group", "group_size": 32, "dynamic": False}


def fp4(weights, inputs=None):
    return compressed(group(weights, inputs))


NVFP4 = fp4(NV_BLOCKS, NV_BLOCKS | {"dynamic": "local"})
NVFP4A16 = fp4(NV_BLOCKS)
MXFP4 = fp4(MX_BLOCKS, MX_BLOCKS | {"dynamic": True})
MXFP4A16 = fp4(MX_BLOCKS)

MODELOPT = {"quant_algo": "NVFP4"}
MODELOPT_A16 = {"quant_algo": "W4A16_NVFP4"}
SMALL_GPT_OSS = GPT_OSS | {"num_hidden_layers": 1}
V4_IN_NVFP4 = V4["quantization_config"] | {"moe_quant_algo": "NVFP4"}

changes_nothing = pytest.mark.filterwarnings("ignore:.*changes no dtype")


def write_spec(folder, sources, archs=(100,), tp=1, **options):
    options = {"quantize_activations": True} | options
    text = initial_spec([str(source) for source in sources], tp, archs, "t", **options)
    (folder / "spec.yaml").write_text(text)
    return read_spec(folder / "spec.yaml")


def spec_for(folder, config, settings, archs=(100,), **options):
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return write_spec(folder, [folder], archs, **options)


def a_types(spec):
    """The types of A in the ops with packed weights."""
    return {op.program.operands[0].dtype for op in spec.ops if op.program.packing}


def operand_types(spec, name):
    (op,) = [op for op in spec.ops if op.name == f"t_{name}"]
    return {operand.name: operand.dtype for operand in op.program.operands}


def has_comment(folder, words):
    return any(words in line for line in comments(folder))


@changes_nothing
@pytest.mark.parametrize(
    ("config", "settings", "archs", "expected"),
    [
        (MOE, MODELOPT, [100, 103, 120, 121], "nvfp4"),
        (DENSE, NVFP4, [120], "nvfp4"),
        (V4, V4_IN_NVFP4, [100], "nvfp4"),
        (DENSE, MODELOPT, [90, 100], "bf16"),
        (DENSE, MODELOPT, [], "bf16"),
        (DENSE, MODELOPT_A16, [100], "bf16"),
        (DENSE, NVFP4A16, [100], "bf16"),
        (DENSE, fp4(NV_BLOCKS, PER_TOKEN), [100], "bf16"),
        (DENSE, fp4(NV_BLOCKS, NV_BLOCKS | {"dynamic": True}), [100], "bf16"),
        (DENSE, fp4(NV_BLOCKS, MX_BLOCKS), [100], "bf16"),
        (MOE, MXFP4, [100, 120], "mxfp4"),
        (DENSE, MXFP4, [90, 100], "e4m3"),
        (DENSE, MXFP4A16, [100, 103], "mxfp8"),
        (DENSE, fp4(MX_BLOCKS, PER_TOKEN), [100], "mxfp8"),
        (SMALL_GPT_OSS, {"quant_method": "mxfp4"}, [100], "mxfp8"),
        (SMALL_GPT_OSS, {"quant_method": "mxfp4"}, [100, 120], "e4m3"),
        (V4, V4["quantization_config"], [103], "mxfp8"),
        (DENSE, GPTQ, [100], "e4m3"),
    ],
)
def test_the_type_of_a(tmp_path, config, settings, archs, expected):
    spec = spec_for(tmp_path, config, settings, archs, fuse=True)
    assert a_types(spec) == {expected}
    assert {PTX in op.archs for op in spec.ops} == {expected not in MICROSCALINGS}
    check_pack_calls(spec, tmp_path)
    assert not has_comment(tmp_path, "are not quantized")


@changes_nothing
@pytest.mark.parametrize("arch", GPU_ARCHS)
def test_a_is_microscaled_just_where_the_kernels_are_native(tmp_path, arch):
    for a_type, settings in {"nvfp4": NVFP4, "mxfp4": MXFP4, "mxfp8": MXFP4A16}.items():
        is_chosen = a_types(spec_for(tmp_path, DENSE, settings, [arch])) == {a_type}
        program = program_of([], DtypeEntry(**microscaled_types.DTYPES[a_type]), "none")
        assert is_chosen == can_be_native(program, arch)


@changes_nothing
@pytest.mark.parametrize(
    ("config", "settings", "archs", "words"),
    [
        (DENSE, MODELOPT, [100], "a_global_scale, which is the matrix's input_scale"),
        (DENSE, NVFP4, [100], "a_global_scale, which is 1 / the matrix's input_global_scale"),
        (DENSE, NVFP4, [100], "share its a_global_scale"),
        (MOE, NVFP4, [100], "An op for experts has one a_global_scale"),
        (DENSE, NVFP4, [90, 100], "only Blackwell GPUs (sm_100, sm_103, sm_120, sm_121)"),
        (DENSE, MXFP4, [90, 100], "that the checkpoint is made for, give --arch only Blackwell"),
        (DENSE, NVFP4A16, [100], "need a calibrated global scale"),
        (DENSE, NVFP4A16, [90], "need a calibrated global scale"),
        (DENSE, MXFP4A16, [100, 121], "multiplied as bf16 on sm_121."),
        (LLAMA4 | {"num_hidden_layers": 2}, MODELOPT, [100], "Use that of the shared expert's"),
    ],
)
def test_the_comments(tmp_path, config, settings, archs, words):
    spec_for(tmp_path, config, settings, archs, fuse=True)
    assert has_comment(tmp_path, words)


@pytest.mark.parametrize("config", [DENSE, MOE], ids=["dense", "experts"])
@pytest.mark.parametrize(
    ("settings", "a_type", "dtype_name"),
    [
        (MODELOPT, "nvfp4", "nvfp4_nvfp4"),
        (MXFP4, "mxfp4", "mxfp4_mxfp4"),
        (MXFP4A16, "mxfp8", "mxfp4_mxfp8"),
    ],
)
def test_a_fused_mlp_needs_no_quantizer(tmp_path, config, settings, a_type, dtype_name):
    first_op = f"expert_gate_up_{dtype_name}" if config is MOE else f"gate_up_{dtype_name}"
    assert operand_types(spec_for(tmp_path, config, settings), first_op)["d"] == "bf16"
    fused = spec_for(tmp_path, config, settings, fuse=True)
    assert operand_types(fused, first_op)["d"] == a_type
    assert has_comment(tmp_path, "its d_scale as a_scale")
    assert has_comment(tmp_path, "d_global_scale is the next op's") == (a_type == "nvfp4")


def test_the_norms_are_folded_with_mxfp4_but_not_with_a_global_scale(tmp_path):
    spec = spec_for(tmp_path, DENSE, MXFP4, fuse=True)
    assert "parts" in operand_types(spec, "gate_up_mxfp4_mxfp4")
    assert operand_types(spec, "attn_out_mxfp4_mxfp4")["d"] == "mxfp4"

    spec = spec_for(tmp_path, DENSE, NVFP4, fuse=True)
    assert "parts" not in operand_types(spec, "gate_up_nvfp4_nvfp4")
    assert operand_types(spec, "attn_out_nvfp4_nvfp4")["d"] == "bf16"
    assert "t_norm" in {symbol for helper in spec.helpers for symbol in helper.symbols}
    assert has_comment(tmp_path, "global scales fit only values that are already normalized")
    assert has_comment(tmp_path, "pass its result to the quantizer")


def test_the_norms_are_not_folded_between_two_types_of_a(tmp_path):
    attention = group(MX_BLOCKS, targets=["re:.*self_attn.*"])
    settings = compressed(attention, group(MX_BLOCKS, MX_BLOCKS, targets=["re:.*mlp.*"]))
    spec = spec_for(tmp_path, DENSE, settings, fuse=True)
    assert operand_types(spec, "attn_out_mxfp4_mxfp8")["d"] == "bf16"
    assert operand_types(spec, "down_mxfp4_mxfp4")["d"] == "bf16"


@pytest.mark.parametrize("dtype", ["fp16", "fp32"])
def test_the_result_and_the_quantizers_input_have_the_models_type(tmp_path, dtype):
    spec_for(tmp_path, DENSE, MODELOPT, dtype=dtype, fuse=True)
    assert f"a: nvfp4, w: nvfp4, d: {dtype}}}" in (tmp_path / "spec.yaml").read_text()


def test_a_router_with_fp32_logits_still_quantizes_from_the_models_type(tmp_path):
    config = MOE | {"model_type": "minimax_m2", "num_local_experts": 2}
    router = group(NV_BLOCKS, NV_BLOCKS, targets=["re:.*gate$"])
    spec_for(tmp_path, config, compressed(router), fuse=True)
    assert "w: nvfp4, d: fp32, quantize_from: bf16}" in (tmp_path / "spec.yaml").read_text()


def test_no_gpu_gets_a_part_of_a_block(tmp_path):
    settings = {"quant_method": "mxfp4"}
    spec = spec_for(tmp_path, SMALL_GPT_OSS, settings, tp=2, fuse=True)
    assert shapes(spec)["expert_down_mxfp4_mxfp8"] == "2880x1440x32"
    with pytest.raises(InputError, match=r"720 columns of expert_down, which cuts the 32"):
        spec_for(tmp_path, SMALL_GPT_OSS, settings, tp=4, fuse=True)


@pytest.mark.parametrize("first", ["gate_proj", "down_proj"])
def test_modelopt_can_mix_nvfp4_with_and_without_such_activations(tmp_path, first):
    algos = {"gate_proj": MODELOPT, "up_proj": MODELOPT, "down_proj": MODELOPT_A16}
    layers = {f"model.layers.0.mlp.{name}": algos[name] for name in (first, *algos)}
    settings = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    spec = spec_for(tmp_path, DENSE, settings, fuse=True)
    assert operand_types(spec, "gate_up_nvfp4_nvfp4")["d"] == "bf16"
    assert operand_types(spec, "down_nvfp4")["a"] == "bf16"


def nvfp4_tensors(codes, weight_scale, input_scale):
    def tensors_of(name, n, k):
        tensors = {
            f"{name}.{codes}": ("U8", n, k // 2),
            f"{name}.weight_scale": ("F8_E4M3", n, k // 16),
            f"{name}.{weight_scale}": ("F32", 1),
        }
        if input_scale:
            tensors[f"{name}.{input_scale}"] = ("F32", 1)
        return tensors

    return tensors_of


MODELOPT_NAMES = ("weight", "weight_scale_2", "input_scale")
COMPRESSED_NAMES = ("weight_packed", "weight_global_scale", "input_global_scale")


@changes_nothing
@pytest.mark.parametrize(
    ("settings", "names", "a_of_experts"),
    [
        (MODELOPT, MODELOPT_NAMES, "nvfp4"),
        (NVFP4, COMPRESSED_NAMES, "nvfp4"),
        (None, MODELOPT_NAMES, "nvfp4"),
        (MODELOPT_A16, MODELOPT_NAMES, "bf16"),
    ],
)
def test_only_a_matrix_whose_tensors_have_the_scale_gets_nvfp4(
    tmp_path, settings, names, a_of_experts
):
    codes, weight_scale, _ = names
    tensors = moe_tensors(nvfp4_tensors(codes, weight_scale, None), nvfp4_tensors(*names))
    write_model(tmp_path, MOE | {"quantization_config": settings}, tensors)
    spec = write_spec(tmp_path, [tmp_path])
    assert operand_types(spec, "qkv_nvfp4")["a"] == "bf16"
    assert {op.program.operands[0].dtype for op in spec.ops if op.program.grouped} == {a_of_experts}
    check_pack_calls(spec, tmp_path)


def test_a_gguf_file(tmp_path):
    gguf_model("MXFP4")(tmp_path / "a.gguf")
    spec = write_spec(tmp_path, [tmp_path / "a.gguf"])
    assert a_types(spec) == {"mxfp8"}
    check_pack_calls(spec, tmp_path)


def test_several_models_share_a_dtype_and_each_has_its_source_of_the_scale(tmp_path):
    paths = []
    for number, settings in enumerate([GPTQ, MODELOPT, NVFP4, MXFP4]):
        paths.append(tmp_path / f"{number}.json")
        paths[-1].write_text(json.dumps(DENSE | {"quantization_config": settings}))
    spec = write_spec(tmp_path, paths)
    downs = {name for name in shapes(spec) if name.startswith("down")}
    assert downs == {"down_int4_fp8", "down_nvfp4_nvfp4", "down_mxfp4_mxfp4"}
    assert has_comment(tmp_path, "the matrix's input_scale")
    assert has_comment(tmp_path, "1 / the matrix's input_global_scale")


@pytest.mark.parametrize(
    ("settings", "archs", "is_suggested"),
    [
        (MODELOPT, [100, 120], True),
        (NVFP4, [121], True),
        (MXFP4, [103], True),
        (MODELOPT, [90, 100], False),
        (MODELOPT_A16, [100], False),
        (MXFP4A16, [100], False),
    ],
)
def test_without_the_flag_there_is_only_a_warning(tmp_path, settings, archs, is_suggested):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AotgemmWarning)
        spec = spec_for(tmp_path, DENSE, settings, archs, quantize_activations=False)
    assert any("made for FP4 activations" in str(each.message) for each in caught) == is_suggested
    assert a_types(spec) == {"bf16"}
    assert all(PTX in op.archs for op in spec.ops)


def test_a_checkpoint_that_implies_fp8_activations_gets_no_microscaled_ones(tmp_path):
    int4 = group(INT4 | {"group_size": 128}, PER_TOKEN, "int", format="naive-quantized")
    settings = compressed(int4, group(MX_BLOCKS, targets=["re:.*mlp.*"]))
    assert a_types(spec_for(tmp_path, DENSE, settings, quantize_activations=False)) == {"e4m3"}


@pytest.mark.parametrize(("blocks", "a_type"), [(NV_BLOCKS, "nvfp4"), (MX_BLOCKS, "mxfp4")])
@pytest.mark.parametrize("key", ["num_bits", "group_size"])
def test_whole_numbers_with_a_point_still_ask_for_fp4(tmp_path, blocks, a_type, key):
    settings = fp4(blocks, blocks | {key: float(blocks[key])})
    (tmp_path / "config.json").write_text(json.dumps(DENSE | {"quantization_config": settings}))
    text = initial_spec(str(tmp_path), 1, [100], "t", quantize_activations=True)
    assert f"a: {a_type}, w: {a_type}" in text
