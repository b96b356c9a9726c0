"""`aotgemm init` gives each tensor of two or more axes an op, or names it in a comment."""

import json
import random
import re
import warnings

import numpy as np
import pytest
from test_init import comments, shapes, spec_for, spec_of
from test_init_checkpoints import E4M3, LAYER, SMALL, gptq, linear, save, small_llama

from aotgemm.errors import AotgemmWarning, InputError
from aotgemm.init import plain_ops


def left_out(folder):
    """The names in the comments that say why a tensor is in no op."""
    lists = re.findall(r"^Left out, as .+?: (.*)\.$", "\n".join(comments(folder)), re.M)
    return {name for listing in lists for name in listing.split(", ")}


def exl2(name, n, k):
    return {
        f"{name}.q_weight": (np.int32, k // 8, n),
        f"{name}.q_scale": (np.int32, 2, n // 8),
        f"{name}.q_invperm": (np.int32, k),
    }


def fp8(name, n, k):
    return {f"{name}.weight": (E4M3, n, k), f"{name}.weight_scale": (np.float32, n, 1)}


def experts(name, n, k):
    return {f"{name}.experts.{number}.w1.weight": (n, k) for number in range(2)}


def bare(name, n, k):
    return {name: (n, k)}


def with_axes(*axes):
    return lambda name, n, k: {f"{name}.weight": (*axes, n, k)}


STORAGES = [linear, linear, gptq, exl2, fp8, experts, bare, with_axes(2), with_axes(2, 3)]
PLACES = ["", "encoder.layers.0.", "model.layers.1.mlp.", "vision.moe.", "model.layers.7."]
WORDS = [
    "fc",
    "linear_pos",
    "text_projection",
    "weight_ih_l0",
    "proj",
    "up_proj",
    "w1",
    "shared",
    "position_embeddings",
    "token_type",
    "relative_attention_bias",
    "embed_tokens",
    "wpe",
    "conv",
    "A_log",
    "lm_head",
    "output",
    "experts",
    "scales",
]


def random_checkpoint(rng, base):
    """Returns random tensors, and for each one the shape of the op that would serve it.

    No two matrices have the same sizes, so a shape in the spec shows which matrix it is for.
    """
    tensors = dict(base)
    sizes = {}
    for number in range(rng.randint(1, 8)):
        name = f"part{number}.{rng.choice(PLACES)}{rng.choice(WORDS)}"
        n, k = 1000 + 8 * number, 64
        stored = rng.choice(STORAGES)(name, n, k)
        sizes |= dict.fromkeys(stored, (n, k))
        if rng.random() < 0.3:  # A tensor beside a matrix is no part of it.
            stored[f"{name}.{rng.choice(['lora_A', 'mask', 'codebook'])}"] = (3, 5)
        tensors |= stored
    return tensors, sizes


@pytest.mark.parametrize("seed", range(4))
def test_no_tensor_vanishes(tmp_path, seed):
    rng = random.Random(seed)
    base = small_llama() if seed % 2 else linear("first", 8, 16)
    if seed % 2:
        (tmp_path / "config.json").write_text(json.dumps(SMALL))
    for _ in range(15):
        tensors, sizes = random_checkpoint(rng, base)
        with warnings.catch_warnings(action="ignore", category=AotgemmWarning):
            spec = spec_of(save(tmp_path / "model.safetensors", tensors), tmp_path)
        in_ops = {(shape.n, shape.k) for op in spec.ops for shape in op.shapes}
        named = left_out(tmp_path)
        for name in tensors.keys() - base.keys():
            axes = [size for size in tensors[name] if isinstance(size, int)]
            is_named = re.sub(r"\.\d+\b", ".*", name) in named
            if len(axes) >= 2:
                assert is_named != (sizes.get(name) in in_ops), name


def test_a_matrix_that_a_later_stage_loses_is_named(tmp_path, monkeypatch):
    every = plain_ops.plain_projections
    monkeypatch.setattr(plain_ops, "plain_projections", lambda *args: list(every(*args))[:1])
    spec_of(save(tmp_path / "x.safetensors", linear("a", 8, 16) | linear("b", 24, 16)), tmp_path)
    assert left_out(tmp_path) == {"b.weight"}


def test_matrices_with_unusual_names(tmp_path):
    tensors = linear("attention.linear_pos", 32, 32) | linear("position_embeddings", 9, 32)
    tensors |= {"text_projection": (32, 24), "rnn.weight_ih_l0": (64, 32), "rnn.bias_ih_l0": (64,)}
    tensors |= {f"extra.table{number}": (2, 2) for number in range(9)}
    spec = spec_of(save(tmp_path / "x.safetensors", tensors), tmp_path)
    assert shapes(spec) == {"linear_bf16": "32x32", "linear_bias_bf16": "64x32"}
    tables = {f"extra.table{number}" for number in range(9)}
    assert left_out(tmp_path) == {"text_projection", "position_embeddings.weight", *tables}


def with_config(folder, tensors, config=SMALL):
    (folder / "config.json").write_text(json.dumps(config))
    return save(folder / "model.safetensors", tensors)


def test_a_format_that_no_setting_names(tmp_path):
    path = with_config(tmp_path, small_llama(exl2))
    with pytest.warns(AotgemmWarning, match="no op serves .*q_.* format that aotgemm lacks"):
        spec_of(path, tmp_path, fuse=True)
    assert {f"model.layers.*.{module}.q_weight" for module in LAYER} <= left_out(tmp_path)
    assert "rms_parts" not in (tmp_path / "spec.yaml").read_text()
    with pytest.raises(InputError, match="--tp 2 cannot split"):
        spec_of(path, tmp_path, 2)


def test_with_no_matrix_at_all_the_error_names_the_tensors(tmp_path):
    with pytest.raises(InputError, match=r"no weight matrix .*fc\.q_weight"):
        spec_of(save(tmp_path / "x.safetensors", exl2("fc", 16, 16)), tmp_path)


def test_an_op_with_too_many_shapes_says_so(tmp_path):
    tensors = {f"fc{n}.weight": (n, 8) for n in range(1, 102)}
    spec_of(save(tmp_path / "x.safetensors", tensors), tmp_path)
    assert "linear also serves matrices of other shapes" in (tmp_path / "spec.yaml").read_text()


def renamed(tensors, *pairs):
    for old, new in pairs:
        tensors = {name.replace(old, new): shape for name, shape in tensors.items()}
    return tensors


@pytest.mark.parametrize("module", ["q_proj", "o_proj", "up_proj", "down_proj", "layers.1.mlp"])
def test_with_an_unknown_name_no_norm_is_folded_and_nothing_is_split(tmp_path, module):
    path = with_config(tmp_path, renamed(small_llama(), (module, module + "_new")))
    spec_of(path, tmp_path, fuse=True)
    assert not re.search("rms_parts|part_sumsq", (tmp_path / "spec.yaml").read_text())
    with pytest.raises(InputError, match="--tp 2 cannot split layers"):
        spec_of(path, tmp_path, 2)


def test_a_vision_tower_hinders_neither(tmp_path):
    """A config that leaves out the number of layers is no obstacle either."""
    tensors = small_llama() | linear("vision.encoder.layers.5.fc", 48, 16)
    path = with_config(tmp_path, tensors, SMALL | {"num_hidden_layers": None})
    spec_of(path, tmp_path, fuse=True)
    assert "gate_up: [rms_parts" in (tmp_path / "spec.yaml").read_text()
    found = shapes(spec_of(path, tmp_path, 2))
    assert (found["qkv_bf16"], found["linear_bf16"]) == ("256x256", "48x16")


def consolidated():
    return linear("output", 300, 256) | renamed(
        small_llama(),
        ("model.embed_tokens", "tok_embeddings"),
        ("model.", ""),
        *((f"self_attn.{part}_proj", f"attention.w{part}") for part in "qkvo"),
        ("mlp.gate_proj", "feed_forward.w1"),
        ("mlp.down_proj", "feed_forward.w2"),
        ("mlp.up_proj", "feed_forward.w3"),
    )


def test_a_consolidated_checkpoint_is_split_like_any_other(tmp_path):
    config = SMALL | {"model_type": "mistral"}
    expected = shapes(spec_for(tmp_path, config, 2))
    path = save(tmp_path / "consolidated.safetensors", consolidated())
    assert shapes(spec_of(path, tmp_path, 2, fuse=True)) == expected
    # Its q and k are not reordered, as transformers' are.
    assert "pairs: interleaved" in (tmp_path / "spec.yaml").read_text()
    assert left_out(tmp_path) == {"tok_embeddings.weight"}
    assert "linear_bf16" in shapes(spec_of(path, tmp_path))


def in_bytes(name, n, k):
    """A format that aotgemm lacks, with two codes in each byte."""
    return {f"{name}.weight": (np.uint8, n, k // 2)}


def test_one_matrix_of_a_type_that_we_lack(tmp_path):
    tensors = small_llama() | in_bytes("model.layers.1.mlp.down_proj", 256, 512)
    with pytest.warns(AotgemmWarning, match=r"no op serves .*down_proj.* weight \(U8\)"):
        spec = spec_of(with_config(tmp_path, tensors), tmp_path)
    assert left_out(tmp_path) == {"model.layers.*.mlp.down_proj.weight"}
    assert len(spec.ops) == 5


def test_one_expert_cannot_be_left_out(tmp_path):
    tensors = {"moe.experts.0.w1.weight": (24, 16)} | in_bytes("moe.experts.1.w1", 24, 16)
    with pytest.raises(InputError, match=r"experts\.1\.w1' is not stored like the other experts"):
        spec_of(save(tmp_path / "x.safetensors", tensors), tmp_path)


@pytest.mark.filterwarnings("ignore::aotgemm.errors.AotgemmWarning")
@pytest.mark.parametrize(
    "down",
    [lambda name, n, k: {}, exl2, lambda name, n, k: linear(name, n, 2 * k)],
    ids=["absent", "in a lacking format", "of another shape"],
)
def test_gate_up_quantizes_only_for_the_down_of_its_own_layer(tmp_path, down):
    def matrix(name, n, k):
        if name == "model.layers.0.mlp.down_proj":
            return down(name, n, k)
        return fp8(name, n, k) | {f"{name}.input_scale": (np.float32, 1)}

    spec_of(with_config(tmp_path, small_llama(matrix)), tmp_path, fuse=True)
    epilogues = re.findall(r"gate_up\w*: \[(.*)\]", (tmp_path / "spec.yaml").read_text())
    assert epilogues == ["swiglu", "swiglu, {step: quantize, scaling: tensor, dtype: e4m3}"]
