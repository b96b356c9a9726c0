"""Runs examples/generate on the stand-in driver, and follows the data through its launches."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
from generate_example import EXAMPLE, save_random_model
from ruamel.yaml import YAML
from safetensors import deserialize
from safetensors.numpy import save_file
from support import run
from tools import require_tools
from traces import compile_tracing_driver, trace

import aotgemm
from examples import TOOLS, build_example

pytestmark = pytest.mark.slow

LLAMA = {
    "model_type": "llama",
    "vocab_size": 520,
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
}
QWEN3_MOE = LLAMA | {
    "model_type": "qwen3_moe",
    "num_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 128,
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The program, with the stand-in driver beside it. Its library has only Hopper's code."""
    require_tools(*TOOLS["cpp"])
    folder = tmp_path_factory.mktemp("generate")
    spec = YAML(typ="safe").load(EXAMPLE / "model.yaml")
    for group in (spec, *spec["groups"]):
        group |= {"archs": [90], "ptx": False, "fallback": False}
    for kernel in spec["kernels"]:
        kernel["file"] = str(EXAMPLE / kernel["file"])
    (folder / "model.yaml").write_text(json.dumps(spec))
    library = aotgemm.build(folder / "model.yaml", folder / "model")
    program = build_example("generate", library, "", folder / "generate")
    compile_tracing_driver(program.parent)
    return program


def generate(program, folder, config, method="bf16"):
    save_random_model(folder / "model", config, method)
    return trace([program, folder / "model", 2, 1, 5, 7], program.parent)


def arguments_of(seen, symbol):
    """The arguments of the only launch of this kernel, as numbers."""
    (launch,) = [launch for launch in seen.launches if launch.symbol == symbol]
    return launch.integers()


def has_in_a_row(arguments, expected):
    return any(arguments[at : at + len(expected)] == expected for at in range(len(arguments)))


def size_at(seen, address):
    (allocation,) = [allocation for allocation in seen.allocations if allocation.start == address]
    return len(allocation)


def test_it_links_only_the_c_and_cpp_runtimes(program, tmp_path):
    needed = re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", program).stdout)
    assert set(needed) <= {"libstdc", "libm", "libgcc_s", "libc", "libdl", "libpthread", "ld"}
    seen = trace([program, tmp_path, 1, 1], program.parent)
    assert (seen.status, seen.messages) == (1, f"{tmp_path} has no config.json\n")


@pytest.mark.parametrize(
    ("family", "dim", "padded", "method"),
    [
        ("llama", 22, 32, "bf16"),
        ("llama", 64, 64, "fp8"),
        ("qwen3", 160, 160, "awq"),
        ("qwen3", 264, 272, "bf16"),
    ],
)
def test_a_head_of_any_even_size(program, tmp_path, family, dim, padded, method):
    seen = generate(program, tmp_path, LLAMA | {"model_type": family, "head_dim": dim}, method)
    assert seen.status == 0, seen.messages
    q, keys, values, position, _, *sizes = arguments_of(seen, "attend")[:9]
    assert sizes == [4, 2, dim, padded]
    assert size_at(seen, keys) == size_at(seen, values) == 5 * 2 * padded * 2

    rope = arguments_of(seen, "rope")
    assert rope.count(q) == 2  # It works in place.
    assert rope.count(position) == 2  # That is also the slot.
    for cache in (keys, values):
        assert has_in_a_row(rope, [cache, 2 * padded, padded])
    addresses = {allocation.start for allocation in seen.allocations} & set(rope)
    norms = [address for address in addresses if size_at(seen, address) == dim * 2]
    assert len(norms) == (2 if family == "qwen3" else 0)


@pytest.mark.parametrize(
    ("experts", "top_k", "renormalize", "method"), [(12, 3, False, "bf16"), (7, 5, True, "awq")]
)
def test_any_routing(program, tmp_path, experts, top_k, renormalize, method):
    routing = {"num_experts": experts, "num_experts_per_tok": top_k, "norm_topk_prob": renormalize}
    seen = generate(program, tmp_path, QWEN3_MOE | routing, method)
    assert seen.status == 0, seen.messages
    choose = arguments_of(seen, "choose")
    one_in_fp32 = 0x3F800000
    assert has_in_a_row(choose, [one_in_fp32, top_k, 0, renormalize, 1, 1, 0])
    assert experts in choose

    combine = arguments_of(seen, "combine")
    assert top_k in combine
    addresses = {allocation.start for allocation in seen.allocations}
    places_and_weights = addresses & set(combine) & set(arguments_of(seen, "sort"))
    assert [size_at(seen, address) for address in places_and_weights] == [top_k * 4] * 2


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (LLAMA | {"head_dim": 31}, "have to be even"),
        (QWEN3_MOE | {"num_experts_per_tok": 13}, "top_k is 13, and can be 1 to 12"),
    ],
)
def test_what_no_model_can_have_is_refused(program, tmp_path, config, message):
    seen = generate(program, tmp_path, config | {"num_attention_heads": 8})
    assert (seen.status, message in seen.messages) == (1, True), seen.messages


UP = "model.layers.0.mlp.up_proj"
AWQ = {"quant_method": "awq", "bits": 4}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
FP8 = ml_dtypes.float8_e4m3fn


def tensors_in(model):
    types = {"BF16": ml_dtypes.bfloat16, "F8_E4M3": FP8, "F16": "f2", "F32": "f4", "I32": "i4"}
    return {
        name: np.frombuffer(tensor["data"], types[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in deserialize((model / "model.safetensors").read_bytes())
    }


def save_changed_model(model, method, settings=(), tensors=(), base=LLAMA):
    """Writes a model, and then replaces settings and tensors. A tensor of None is removed."""
    save_random_model(model, base, "awq" if method == "gptq" else method)
    config = json.loads((model / "config.json").read_text())
    stored = tensors_in(model)
    if method == "gptq":  # Only the shapes matter here, and only that of the codes differs.
        config["quantization_config"] = GPTQ
        for name, codes in stored.items():
            if name.endswith("qweight"):
                stored[name] = codes.reshape(len(codes) // 8, -1)
    stored = {name: value for name, value in (stored | dict(tensors)).items() if value is not None}
    save_file(stored, model / "model.safetensors", {"format": "pt"})
    (model / "config.json").write_text(json.dumps(config | dict(settings)))


def run_on(program, model, *words):
    return trace([program, model, *(words or (2, 1, 5, 7))], program.parent)


def assert_refused(seen, message):
    assert (seen.status, message in seen.messages) == (1, True), seen.messages


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("bf16", {"model_type": "gemma3", "hidden_size": None}, "gemma3 is unknown"),
        ("bf16", {"hidden_act": "gelu"}, "hidden_act is gelu"),
        ("bf16", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("bf16", {"use_sliding_window": True, "sliding_window": 3}, "sliding_window"),
        ("bf16", {"rope_scaling": {"type": "linear", "factor": 2}}, "RoPE scaling"),
        (
            "bf16",
            {"rope_parameters": {"rope_type": "default"}, "rope_scaling": {"rope_type": "yarn"}},
            "RoPE scaling",
        ),
        ("bf16", {"num_hidden_layers": 0}, "num_hidden_layers is not an integer from 1"),
        ("bf16", {"num_attention_heads": 0}, "num_attention_heads is not an integer from 1"),
        ("bf16", {"rms_norm_eps": "small"}, "rms_norm_eps is not a number"),
        ("fp8", {"quantization_config": {"transform_config": {"groups": {}}}}, "transform_config"),
        ("awq", {"quantization_config": AWQ | {"quant_method": "auto-round"}}, "auto-round"),
        ("awq", {"quantization_config": AWQ | {"format": "gemv"}}, "version is gemv"),
        ("gptq", {"quantization_config": GPTQ | {"checkpoint_format": "marlin"}}, "marlin"),
    ],
)
def test_a_setting_that_it_cannot_follow_is_refused(program, tmp_path, method, settings, message):
    save_changed_model(tmp_path / "model", method, settings)
    assert_refused(run_on(program, tmp_path / "model"), message)


@pytest.mark.parametrize(
    ("method", "tensors", "message"),
    [
        ("bf16", {f"{UP}.bias": np.ones(384, "f4")}, "has a bias"),
        ("bf16", {f"{UP}.weight": np.ones((256, 384), "f4")}, "weight does not fit"),
        ("bf16", {"lm_head.weight": None}, "no tensor lm_head"),
        ("fp8", {f"{UP}.weight": np.ones((384, 128), FP8)}, "weight does not fit"),
        ("fp8", {f"{UP}.weight_scale": np.ones((384, 1), "u1")}, "weight_scale is U8"),
        ("fp8", {f"{UP}.weight_scale": np.ones((0, 1), "f4")}, "weight_scale does not fit"),
        ("fp8", {f"{UP}.weight_scale_inv": np.ones((6, 4), "f4")}, "scale_inv does not fit"),
        ("fp8", {f"{UP}.weight_scale_inv": np.ones(1, "f4")}, "scale_inv does not fit"),
        ("awq", {f"{UP}.qweight": np.ones((128, 48), "i4")}, "qweight does not fit"),
        ("awq", {f"{UP}.qzeros": np.ones((1, 48), "i4")}, "qzeros does not fit"),
        ("gptq", {f"{UP}.g_idx": np.arange(256, dtype="i4") % 2}, "act-order"),
    ],
)
def test_a_tensor_that_it_would_misread_is_refused(program, tmp_path, method, tensors, message):
    save_changed_model(tmp_path / "model", method, tensors=tensors)
    assert_refused(run_on(program, tmp_path / "model"), message)


@pytest.mark.parametrize(
    ("method", "settings", "tensors"),
    [
        ("bf16", {"tie_word_embeddings": True, "head_dim": None}, {"lm_head.weight": None}),
        ("bf16", {"rope_scaling": None, "hidden_act": "silu", "partial_rotary_factor": 1.0}, {}),
        ("bf16", {"use_sliding_window": True, "sliding_window": 4}, {}),
        ("bf16", {"use_sliding_window": False, "sliding_window": 2}, {}),
        ("fp8", {}, {f"{UP}.weight_scale": np.ones((), "f4")}),
        ("fp8", {}, {f"{UP}.weight_scale_inv": np.ones((3, 2), "f4")}),
        ("gptq", {}, {f"{UP}.g_idx": np.arange(256, dtype="i4") // 128}),
        (
            "awq",
            {},
            {
                f"{UP}.qweight": None,
                f"{UP}.weight_packed": np.ones((384, 32), "i4"),
                f"{UP}.weight_scale": np.ones((384, 2), "f2"),
                f"{UP}.weight_zero_point": np.ones((48, 2), "i4"),
            },
        ),
    ],
)
def test_what_it_supports_still_runs(program, tmp_path, method, settings, tensors):
    save_changed_model(tmp_path / "model", method, settings, tensors)
    seen = run_on(program, tmp_path / "model")
    assert seen.status == 0, seen.messages


def test_the_experts_of_a_layer_share_a_format(program, tmp_path):
    expert = "model.layers.0.mlp.experts.1.up_proj"
    in_fp8 = {
        f"{expert}.qweight": None,
        f"{expert}.weight": np.ones((128, 256), FP8),
        f"{expert}.weight_scale": np.ones((128, 1), "f4"),
    }
    save_changed_model(tmp_path / "model", "awq", tensors=in_fp8, base=QWEN3_MOE)
    assert_refused(run_on(program, tmp_path / "model"), "differ in format")


def test_fp8_blocks_may_end_short(program, tmp_path):
    """compressed-tensors calls them weight_scale. Two scales for 192 rows are not 96 rows each."""
    scales = {f"{UP}.weight_scale": np.ones((2, 2), "f4")}
    base = LLAMA | {"intermediate_size": 192}
    save_changed_model(tmp_path / "model", "fp8", tensors=scales, base=base)
    seen = run_on(program, tmp_path / "model")
    n_k_group_size_and_scale_rows = [192, 256, 128, 128]
    assert any(has_in_a_row(one.integers(), n_k_group_size_and_scale_rows) for one in seen.launches)


def test_the_heads_and_the_routing_have_to_be_complete(program, tmp_path):
    save_random_model(tmp_path / "heads", LLAMA | {"num_key_value_heads": 3})
    assert_refused(run_on(program, tmp_path / "heads"), "does not divide")
    save_changed_model(tmp_path / "moe", "bf16", {"num_experts_per_tok": None}, base=QWEN3_MOE)
    assert_refused(run_on(program, tmp_path / "moe"), "lacks num_experts_per_tok")


def test_of_a_key_that_is_there_twice_the_later_one_counts(program, tmp_path):
    model = tmp_path / "model"
    save_random_model(model, LLAMA | {"rope_scaling": None})
    text = (model / "config.json").read_text()
    (model / "config.json").write_text(text[:-1] + ', "rope_scaling": {"rope_type": "yarn"}}')
    assert_refused(run_on(program, model), "RoPE scaling")


def test_shards_may_not_repeat_a_tensor(program, tmp_path):
    model = tmp_path / "model"
    save_random_model(model, LLAMA)
    tensors = tensors_in(model)
    head = {"lm_head.weight": tensors.pop("lm_head.weight")}
    save_file(head, model / "model-2.safetensors", {"format": "pt"})
    assert_refused(run_on(program, model), "lm_head.weight is in")
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    assert run_on(program, model).status == 0


@pytest.mark.parametrize("length", [0, 5, 100, -1])
def test_a_file_that_is_cut_short_is_named(program, tmp_path, length):
    save_random_model(tmp_path / "model", LLAMA)
    file = tmp_path / "model" / "model.safetensors"
    file.write_bytes(file.read_bytes()[:length])
    assert_refused(run_on(program, file.parent), f"{file} is cut short")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((2, "1,5,7"), "1,5,7 is not an integer"),
        ((2**32 + 1, 1), "is not an integer of 32 bits"),
        ((2**31 - 1, 1, 5), "COUNT is too large"),
        ((0, 1), "usage"),
        ((2,), "usage"),
        ((2, 520), "not in the vocabulary"),
    ],
)
def test_a_wrong_command_line_is_refused(program, tmp_path, words, message):
    save_random_model(tmp_path / "model", LLAMA)
    assert_refused(run_on(program, tmp_path / "model", *words), message)
