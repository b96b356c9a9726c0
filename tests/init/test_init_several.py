"""`aotgemm init` with several models, which get one spec."""

import json
import re

import pytest
from model_configs import LLAMA, model
from model_folders import CONFIG, HEAD, LAYERS, weights
from test_init import BLOCK_FP8, DEEPSEEK, GPT2, GPT_OSS, LLAMA4, QWEN3_MOE, STATIC_FP8

from aotgemm.errors import InputError
from aotgemm.init import spec as init_spec
from aotgemm.init.spec import initial_spec
from aotgemm.spec.resolve import read_spec

GPTQ = {"quantization_config": {"quant_method": "gptq", "bits": 4}}
ACT_ORDER = {"quantization_config": {"quant_method": "gptq", "bits": 4, "desc_act": True}}
ROW_FP8 = {"quantization_config": {"quant_method": "fbgemm_fp8"}}
FP16 = {"torch_dtype": "float16"}
SMALL_LLAMA = model("llama", 2048, 8192, 16, 4, 32000)
# These want the same names for different dtypes, ops and helpers.
RIVALS = [
    QWEN3_MOE | BLOCK_FP8,
    LLAMA | STATIC_FP8,
    LLAMA | ROW_FP8,
    LLAMA,
    SMALL_LLAMA,
    LLAMA | ACT_ORDER,
    LLAMA | ACT_ORDER | FP16,
    LLAMA | GPTQ,
    DEEPSEEK | {"num_hidden_layers": 4},
    GPT_OSS,
    LLAMA4,
    GPT2,
]


def save(folder, configs):
    paths = [folder / f"model_{number}.json" for number in range(1, len(configs) + 1)]
    for path, config in zip(paths, configs, strict=True):
        path.write_text(json.dumps({"num_hidden_layers": 2} | config))
    return [str(path) for path in paths]


def text_of(sources, **options):
    return initial_spec(sources, 1, [90], "t", **options)


def read(text, folder):
    (folder / "spec.yaml").write_text(text)
    return read_spec(folder / "spec.yaml")


def needs_of(ops):
    """Every product that these ops are meant for, whatever their names are."""
    return {(op.program, op.layouts, shape) for op in ops for shape in op.shapes}


def listed_helpers(text):
    """Maps each helper's name to its definition and its comment."""
    lines = re.findall(r"^  (\w+): (\{helper: .*\})(?:  # (.*))?$", text, re.M)
    return {name: (definition, comment) for name, definition, comment in lines}


def models_in(comment):
    lists = re.findall(r"\bmodels? (\d+(?:, \d+)*)", comment)
    return {int(number) for numbers in lists for number in numbers.split(", ")}


@pytest.mark.parametrize("fuse", [False, True])
def test_the_spec_has_just_what_the_models_have_alone(tmp_path, fuse):
    sources = save(tmp_path, RIVALS)
    text = text_of(sources, fuse=fuse)
    merged = read(text, tmp_path)  # reading refuses two things with one C name
    # The spec has a line for each op, in the order of `merged.ops`.
    op_comments = re.findall(r"^ +\w+: \[.*\] +# (.*\(models? [\d, ]+\))$", text, re.M)
    models_by_op = list(zip(merged.ops, map(models_in, op_comments), strict=True))
    helpers = listed_helpers(text).values()

    all_needs = set()
    for number, source in enumerate(sources, start=1):
        text_alone = text_of(source, fuse=fuse)
        needs = needs_of(read(text_alone, tmp_path).ops)
        all_needs |= needs
        its_ops = [op for op, models in models_by_op if number in models]
        assert needs <= needs_of(its_ops)
        assert {op.program for op in its_ops} == {program for program, _, _ in needs}
        its_helpers = {definition for definition, users in helpers if number in models_in(users)}
        assert its_helpers == {definition for definition, _ in listed_helpers(text_alone).values()}
    assert needs_of(merged.ops) == all_needs
    assert len({definition for definition, _ in helpers}) == len(helpers)


def test_equal_ops_are_written_once_with_the_shapes_of_all(tmp_path):
    sources = save(tmp_path, [LLAMA, SMALL_LLAMA, LLAMA | {"vocab_size": 32000}])
    text = text_of(sources, fuse=True)
    merged = read(text, tmp_path)
    first = read(text_of(sources[0], fuse=True), tmp_path)
    assert [op.name for op in merged.ops] == [op.name for op in first.ops]
    assert "{n: 6144, k: 4096, epilogues: [qkv]}  # models 1, 3\n" in text
    assert "{n: 3072, k: 2048, epilogues: [qkv]}  # model 2\n" in text
    assert listed_helpers(text) == {"norm": ("{helper: rms_norm, dtype: bf16}", "models 1, 2, 3")}
    assert f"# Model 2 is {sources[1]} (llama, with bf16 activations)." in text


def test_the_comments_use_the_names_that_things_got(tmp_path):
    models = [LLAMA | BLOCK_FP8, LLAMA | STATIC_FP8, LLAMA | ACT_ORDER, LLAMA | ACT_ORDER | FP16]
    text = text_of(save(tmp_path, models))
    assert "{name: fp8, a: e4m3, w: e4m3, d: bf16, scaling: block}" in text
    assert "{name: fp8_2, a: e4m3, w: e4m3, d: bf16, scaling: tensor}" in text
    assert "t_quantize_fp8_2 makes A, with the checkpoint's input_scale." in text
    assert "# For model 4:\n# - The helper convert is called convert_2 in this spec." in text
    assert re.search(r"t_pack_sorted_int4_2,.*\n.*Reorder each op's A with t_convert_2\.", text)
    assert listed_helpers(text)["convert_2"] == (
        "{helper: convert, from: fp16, to: fp16}",
        "model 4",
    )


def test_one_dtype_serves_two_formats_of_checkpoint(tmp_path):
    text = text_of(save(tmp_path, [LLAMA | GPTQ, LLAMA | ACT_ORDER]))
    assert text.count("w: int4") == 1
    assert "# For model 1:\n# - Pack each matrix with t_pack_int4," in text
    assert "# For model 2:\n# - Pack each matrix with t_pack_sorted_int4," in text


def test_a_plain_dtype_keeps_its_name(tmp_path):
    """The first model has an fp16 head and fp32 activations, and that dtype is named fp16 too."""
    mixed = tmp_path / "mixed"
    mixed.mkdir()
    (mixed / "config.json").write_text(json.dumps(CONFIG))
    weights(LAYERS, "float32")(mixed / "model-00001-of-00002.safetensors")
    weights(HEAD, "float16")(mixed / "model-00002-of-00002.safetensors")
    assert "{name: fp16, a: fp32, w: fp16" in text_of(str(mixed))

    merged = read(text_of([str(mixed), *save(tmp_path, [LLAMA | FP16])]), tmp_path)
    a_types = {op.name: op.program.operands[0].dtype for op in merged.ops if "head" in op.name}
    assert a_types == {"t_head_fp16_2": "fp32", "t_head_fp16": "fp16"}


def test_one_model_given_twice_is_one_model(tmp_path):
    (source,) = save(tmp_path, [QWEN3_MOE])
    assert text_of([source, source]) == text_of([source]) == text_of(source)


def test_the_default_name(tmp_path):
    sources = save(tmp_path, [QWEN3_MOE, QWEN3_MOE | BLOCK_FP8, GPT_OSS])
    assert "\nname: qwen3_moe\n" in initial_spec(sources[:2], 1, [], None)
    assert "\nname: models\n" in initial_spec(sources, 1, [], None)


def test_a_path_stays_in_its_comment(tmp_path):
    folder = tmp_path / "x\nfallback: false"
    folder.mkdir()
    assert all(op.fallback for op in read(text_of(save(folder, [LLAMA, GPT2])), tmp_path).ops)


def test_an_error_names_its_model(tmp_path):
    sources = save(tmp_path, [LLAMA, LLAMA | {"hidden_size": "wide"}])
    with pytest.raises(InputError, match=r"model_2\.json: 'hidden_size' must be"):
        text_of(sources)


def test_a_log_cannot_be_one_of_several(tmp_path):
    (tmp_path / "log").write_text('{"aotgemm_log": 1}\n')
    with pytest.raises(InputError, match="log is a log of calls, so it has to be the only MODEL"):
        text_of([*save(tmp_path, [LLAMA]), str(tmp_path / "log")])


def test_a_spec_that_would_be_too_long_to_read_is_refused(tmp_path, monkeypatch):
    sources = save(tmp_path, [LLAMA, GPT2])
    monkeypatch.setattr(init_spec, "MAX_BYTES", len(text_of(sources)) - 1)
    with pytest.raises(InputError, match="these 2 models would pass the limit"):
        text_of(sources)
