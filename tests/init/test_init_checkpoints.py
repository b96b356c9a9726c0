"""`aotgemm init` on checkpoints, of which it reads the headers."""

import io
import json
from types import SimpleNamespace

import gguf
import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
from model_configs import model
from safetensors.numpy import save_file
from test_init import shapes, spec_of, summary
from test_init_quantized import INT4, compressed, group, kinds

from aotgemm.errors import AotgemmWarning, InputError
from aotgemm.init.source import hub

BF16 = ml_dtypes.bfloat16
E4M3 = ml_dtypes.float8_e4m3fn


def save(path, tensors, dtype=BF16):
    """Writes a safetensors file of zeros.

    Each tensor is described by its shape, which a NumPy type may precede to replace `dtype`.
    """
    arrays = {}
    for name, description in tensors.items():
        if isinstance(description[0], type):
            element_type, *shape = description
        else:
            element_type = dtype
            shape = list(description)
        arrays[name] = np.zeros(shape, element_type)
    save_file(arrays, path)
    return path


def linear(name, n, k, bias=False):
    return {f"{name}.weight": (n, k)} | ({f"{name}.bias": (n,)} if bias else {})


SMALL = model("llama", 256, 512, 4, 2, 300, num_hidden_layers=2)
LAYER = {"self_attn.q_proj": (256, 256), "self_attn.k_proj": (128, 256)}
LAYER |= {"self_attn.v_proj": (128, 256), "self_attn.o_proj": (256, 256)}
LAYER |= {"mlp.gate_proj": (512, 256), "mlp.up_proj": (512, 256), "mlp.down_proj": (256, 512)}


def small_llama(matrix=linear):
    tensors = {"model.embed_tokens.weight": (300, 256), "model.norm.weight": (256,)}
    for layer in range(2):
        for name, (n, k) in LAYER.items():
            tensors |= matrix(f"model.layers.{layer}.{name}", n, k)
    return tensors


@pytest.mark.parametrize(
    ("tensors", "expected"),
    [
        (  # a state space model, whose head is its table of tokens
            {"backbone.embeddings.weight": (99, 32), "layers.0.mixer.A_log": (64, 16),
             "layers.0.mixer.conv1d.weight": (64, 1, 4),
             **linear("layers.0.mixer.in_proj", 128, 32),
             **linear("layers.0.mixer.dt_proj", 64, 2, True)},
            {"linear_bf16": "99x32 128x32", "linear_bias_bf16": "64x2"},
        ),
        (  # a vision transformer, with torch's own attention
            {"patch_embed.proj.weight": (48, 3, 14, 14), "pos_embed": (1, 17, 48),
             "position_embeddings.weight": (17, 48), "blocks.0.attn.in_proj_weight": (144, 48),
             "blocks.0.attn.in_proj_bias": (144,), **linear("head", 10, 48)},
            {"linear_bias_bf16": "144x48", "linear_bf16": "10x48"},
        ),
        (  # weights as [K, N], which the biases show
            {"h.0.c_fc.weight": (32, 128), "h.0.c_fc.bias": (128,),
             **linear("h.0.c_proj", 32, 32, True)},
            {"linear_bias_bf16": "128x32T 32x32T"},
        ),
        (  # experts with tensors of their own
            {f"moe.experts.{e}.w1.weight": (24, 16) for e in range(3)}
            | linear("moe.router", 3, 16),
            {"experts_bf16": "24x16x3", "linear_bf16": "3x16"},
        ),
        (  # and a stack of them, which may lie either way
            {"ffn.experts.up_proj": (4, 24, 16)},
            {"experts_bf16": "24x16x4", "experts_2_bf16": "16x24x4T"},
        ),
    ],
)  # fmt: skip
def test_unknown_architectures_get_plain_ops(tmp_path, tensors, expected):
    spec = spec_of(save(tmp_path / "model.safetensors", tensors), tmp_path)
    unordered = [
        {op: set(matrices.split()) for op, matrices in by_op.items()}
        for by_op in (shapes(spec), expected)
    ]
    assert unordered[0] == unordered[1]
    assert "Not fused: activations" in (tmp_path / "spec.yaml").read_text()
    with pytest.raises(InputError, match="--tp needs a family"):
        spec_of(tmp_path, tmp_path, 2)


def gptq(name, n, k):
    return {
        f"{name}.qweight": (np.int32, k // 8, n),
        f"{name}.qzeros": (np.int32, k // 64, n // 8),
        f"{name}.scales": (k // 64, n),
    }


def awq(name, n, k):
    return gptq(name, n, k) | {f"{name}.qweight": (np.int32, k, n // 8)}


def with_scales(codes, per_byte=1, **scales):
    def matrix(name, n, k):
        by_role = {codes[0]: (codes[1], n, k // per_byte)}
        by_role |= {role: shape(n, k) for role, shape in scales.items()}
        return {f"{name}.{role}": tensor for role, tensor in by_role.items()}

    return matrix


def one(n, k):
    return (np.float32,)


IN_WORDS = with_scales(("weight_packed", np.int32), 8, weight_scale=lambda n, k: (n, k // 32))


@pytest.mark.parametrize(
    ("matrix", "settings", "expected"),
    [
        (linear, None, "bf16 bf16 none none"),
        (gptq, None, "bf16 int4 64 integer"),
        (gptq, {"quant_method": "gptq", "bits": 4, "group_size": 64}, "bf16 int4 64 none"),
        (awq, None, "bf16 int4 64 integer"),
        (IN_WORDS, compressed(group(INT4, None, "int")), "bf16 int4 32 none"),
        (with_scales(("weight", np.uint8), 2, weight_scale=lambda n, k: (E4M3, n, k // 16),
                     weight_scale_2=one), None, "bf16 nvfp4 16 none"),
        (with_scales(("weight", E4M3), weight_scale_inv=lambda n, k: (n // 128, k // 128)), None,
         "e4m3 e4m3 block block"),
        (with_scales(("weight", E4M3), weight_scale=one, input_scale=one), None,
         "e4m3 e4m3 tensor tensor"),
        # The tensors count, where the settings say less.
        (with_scales(("weight", E4M3), weight_scale=lambda n, k: (n, 1)), {"quant_method": "fp8"},
         "e4m3 e4m3 row row"),
    ],
)  # fmt: skip
def test_types_come_from_the_headers(tmp_path, matrix, settings, expected):
    (tmp_path / "config.json").write_text(json.dumps(SMALL | {"quantization_config": settings}))
    save(tmp_path / "model.safetensors", small_llama(matrix))
    spec = spec_of(tmp_path, tmp_path)
    assert list(shapes(spec).values()) == ["512x256", "256x256", "512x256", "256x512", "300x256"]
    assert list(kinds(spec).values()) == [expected] * 4 + ["bf16 bf16 none none"]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (IN_WORDS, "only its config.json can say"),
        (with_scales(("weight", np.uint8), 2), r"no format with the tensors weight \(U8\)"),
        (with_scales(("weight", np.int8), SCB=lambda n, k: (n,)), "no format with"),
        (with_scales(("weight", E4M3), weight_scale=lambda n, k: (3, 7)), "do not fit"),
    ],
)
def test_an_unknown_format_is_refused(tmp_path, matrix, message):
    with pytest.raises(InputError, match=message):
        spec_of(save(tmp_path / "x.safetensors", small_llama(matrix)), tmp_path)


def test_the_tensors_correct_and_extend_the_config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMALL | {"intermediate_size": 500}))
    biased = small_llama(lambda name, n, k: linear(name, n, k, "q_proj" in name))
    save(
        tmp_path / "model.safetensors", biased | linear("vision\nkernels: [x]", 8, 588), np.float16
    )
    with pytest.warns(AotgemmWarning, match="does not give model.layers.0.mlp.gate_proj's shape"):
        spec = spec_of(tmp_path, tmp_path)
    assert summary(spec)[:2] == ["qkv_fp16 512x256 bias", "attn_out_fp16 256x256 residual"]
    assert set(shapes(spec)["linear_fp16"].split()) == {"512x256", "256x512", "8x588"}
    assert not spec.kernels


def test_shards_by_their_index_by_one_of_them_and_missing(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMALL))
    tensors = small_llama(gptq)
    files = {}
    for i in (0, 1):
        shard_tensors = dict(list(tensors.items())[i::2])
        shard = save(tmp_path / f"model-0000{i + 1}-of-00002.safetensors", shard_tensors)
        files |= dict.fromkeys(shard_tensors, shard.name)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": files}))
    for source in (tmp_path, index, shard):
        assert "down_int4" in shapes(spec_of(source, tmp_path))
    shard.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="not a whole safetensors file"):
        spec_of(index, tmp_path)
    with pytest.warns(AotgemmWarning, match="from the config alone"):
        assert "down_bf16" in shapes(spec_of(tmp_path, tmp_path))


def save_gguf(path, arch="llama"):
    """Writes a GGUF model of two layers. As in Q4_K_M, one layer stores v in more bits."""
    writer = gguf.GGUFWriter(path, arch)
    writer.add_block_count(2)
    writer.add_embedding_length(256)
    writer.add_feed_forward_length(512)
    writer.add_head_count(4)
    writer.add_head_count_kv(2)
    writer.add_token_list([f"token {i}" for i in range(300)])
    writer.add_token_scores([0.0] * 300)
    names = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    tensors = {
        f"blk.{i}.{role}": shape
        for i in (0, 1)
        for role, shape in zip(names, LAYER.values(), strict=True)
    }
    for name, (n, k) in (tensors | {"token_embd": (300, 256)}).items():
        type_name = {"blk.1.attn_v": "Q6_K", "token_embd": "Q8_0"}.get(name, "Q4_K")
        kind = gguf.GGMLQuantizationType[type_name]
        block, size = gguf.GGML_QUANT_SIZES[kind]
        writer.add_tensor(
            f"{name}.weight", np.zeros((n, k // block * size), np.uint8), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_gguf(tmp_path):
    assert shapes(spec_of(save_gguf(tmp_path / "a.gguf"), tmp_path, fuse=True)) == {
        **{"qkv_q4_k": "512x256", "attn_out_q4_k": "256x256", "gate_up_q4_k": "512x256"},
        **{"down_q4_k": "256x512", "qk_q4_k": "384x256", "v_q6_k": "128x256"},
        "head_q8_0": "300x256",
    }
    text = (tmp_path / "spec.yaml").read_text()
    assert "pairs: interleaved" in text
    assert "t_pack_q6_k, from the format AOTGEMM_GGUF_Q6_K" in text
    assert (
        shapes(spec_of(save_gguf(tmp_path / "b.gguf", "new"), tmp_path))["linear_q6_k"] == "128x256"
    )
    with pytest.raises(InputError, match=r"several checkpoints; name one of a\.gguf, b"):
        spec_of(tmp_path, tmp_path)
    whole = (tmp_path / "a.gguf").read_bytes()
    for size in (0, 3, 30, 900, 6000, len(whole) - 999):
        (tmp_path / "a.gguf").write_bytes(whole[:size])
        with pytest.raises(InputError, match="not a whole GGUF file"):
            spec_of(tmp_path / "a.gguf", tmp_path)


def test_only_the_start_of_a_gguf_file_on_the_hub_is_fetched(tmp_path, monkeypatch):
    content = save_gguf(tmp_path / "a.gguf").read_bytes()
    ends = []

    class File(io.BytesIO):
        def close(self):
            ends.append(self.tell())

    remote = SimpleNamespace(
        open=lambda name, block_size: File(content), size=lambda _: len(content)
    )
    monkeypatch.setattr(huggingface_hub, "HfFileSystem", lambda: remote)
    monkeypatch.setattr(hub, "_HEADER_STEP", 1000)
    assert shapes(spec_of("some/model/a.gguf", tmp_path)) == shapes(spec_of(tmp_path, tmp_path))
    assert ends[0] < 10_000 < len(content) / 50
