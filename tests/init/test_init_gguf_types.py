"""The dtypes that `aotgemm init` gives to GGUF's types, and what it does with unknown ones."""

import gzip
import re

import gguf
import pytest
import yaml
from model_gguf import write_mixed_gguf
from support import OK, ROOT
from test_init import comments, shapes, spec_of
from test_init_left_out import left_out
from test_init_quantized import kinds

import aotgemm
from aotgemm.binding.calls import run_pack
from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.errors import AotgemmWarning, InputError
from aotgemm.ir.operand import Shape
from aotgemm.plan.variants import plan

# Each type's codes, group size and zero points.
DTYPES = {
    "Q3_K": "int3 16 none",
    "Q4_0": "int4 32 none",
    "Q4_1": "int4 32 float",
    "Q4_K": "int4 32 float",
    "Q5_0": "int5 32 none",
    "Q5_1": "int5 32 float",
    "Q5_K": "int5 32 float",
    "Q6_K": "int6 16 none",
    "Q8_0": "int8 32 none",
    "IQ4_NL": "iq4 32 none",
    "IQ4_XS": "iq4 32 none",
    "MXFP4": "mxfp4 32 none",
}
PAIRS = [("Q4_K", "Q4_1"), ("Q5_K", "Q5_1"), ("IQ4_XS", "IQ4_NL")]
UNPAIRED = ["Q3_K", "Q4_0", "Q5_0", "Q6_K", "Q8_0", "MXFP4"]


def spec_with(folder, types, **options):
    return spec_of(write_mixed_gguf(folder / "model.gguf", types), folder, **options)


@pytest.mark.parametrize("type_name", DTYPES)
def test_each_type_is_packed_at_about_its_own_size(tmp_path, type_name):
    spec = spec_with(tmp_path, {"*": type_name})
    suffix = type_name.lower()
    assert list(shapes(spec)) == [
        f"{op}_{suffix}" for op in ("qkv", "attn_out", "gate_up", "down", "head")
    ]
    assert set(kinds(spec).values()) == {f"fp16 {DTYPES[type_name]}"}
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]]
    packed_bits = 8 * spec.ops[0].program.packing.chunk_bytes / (64 * 128)
    assert 0 <= packed_bits - 8 * block_bytes / block_size <= 0.6


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_types_with_one_dtype_share_their_ops(tmp_path, first, second):
    spec = spec_with(tmp_path, {"*": second, "attn_v": first, "blk.0.ffn_up": first})
    assert list(shapes(spec)) == [
        f"{op}_{first.lower()}" for op in ("qkv", "attn_out", "gate_up", "down", "head")
    ]
    assert re.findall(r"AOTGEMM_GGUF_(\w+)", " ".join(comments(tmp_path))) == [first, second]


@pytest.mark.slow
@pytest.mark.parametrize(("first", "last"), PAIRS + [(name, name) for name in UNPAIRED])
def test_the_library_takes_the_pack_calls_that_the_spec_names(tmp_path, driver, first, last):
    """q and k have the type `first`, and v has the type `last`."""
    spec_with(tmp_path, {"*": first, "attn_v": last})
    dtypes = yaml.safe_load((tmp_path / "spec.yaml").read_text())["dtypes"]
    small_spec = {"name": "t", "archs": [90], "dtypes": dtypes, "epilogues": {"qkv": []}}
    small_spec |= {"tiles": ["16x64x64"], "fallback": False}
    (tmp_path / "small.yaml").write_text(yaml.safe_dump(small_spec))
    aotgemm.build(tmp_path / "small.yaml", tmp_path / "out" / "built")
    library = driver.open(tmp_path / "out" / "built")

    made_up_address = 5 << 40
    formats = [f"gguf_{name.lower()}" for name in (first, first, last)]
    qkv = [Checkpoint(format_name, 256, 256, made_up_address) for format_name in formats]
    status = run_pack(
        helper=library.helpers[f"t_pack_{first.lower()}"],
        stream=int(driver.ffi.cast("size_t", driver.stream())),
        parts=qkv,
        scale_types=["fp16"] * 3,
        shape=Shape(1, 768, 256, 1),
        packed=8 << 40,
    )
    assert status == OK, library.last_error()


@pytest.mark.parametrize(
    ("file_type", "dtype_names"),
    [
        ("Q4_K_M", "q4_k q5_0 q6_k q8_0"),
        ("Q5_K_M", "q5_k q6_k q8_0"),
        ("Q3_K_M", "q4_0 q4_k q5_0 q5_k q8_0"),
        ("Q4_0", "q4_0 q8_0"),
        ("IQ4_XS", "iq4_xs q5_k q8_0"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_files_of_llama_quantize_have_no_matrix_left_out(tmp_path, file_type, dtype_names):
    header = gzip.decompress((ROOT / "tests/data/gguf_headers" / f"{file_type}.gz").read_bytes())
    with (tmp_path / "model.gguf").open("wb") as file:
        file.write(header)
        file.truncate(128 << 20)  # room for the weights, which takes no space on the disk
    spec = spec_of(tmp_path / "model.gguf", tmp_path, fuse=True)
    text = (tmp_path / "spec.yaml").read_text()
    assert sorted(re.findall(r"dtypes: \[\{name: (\w+)", text)) == dtype_names.split()
    assert not left_out(tmp_path)
    assert "plain" not in text
    assert {variant.function.name for variant in plan(spec)} >= {op.name for op in spec.ops}


def test_a_type_that_we_lack_costs_only_its_own_tensors(tmp_path):
    types = {"*": "Q4_K", "blk.0.attn_v": "Q2_K", "ffn_down": "IQ2_XS"}
    with pytest.warns(AotgemmWarning) as warnings:
        spec = spec_with(tmp_path, types, fuse=True)
    first, second = (str(warning.message) for warning in warnings)
    assert re.search(r"no op serves \S*v\S*, as aotgemm lacks the GGUF type Q2_K$", first)
    assert re.search(r"no op serves \S*down\S*, as aotgemm lacks the GGUF type IQ2_XS$", second)
    assert len(left_out(tmp_path)) == 2
    assert shapes(spec) == {
        "attn_out_q4_k": "256x256",
        "gate_up_q4_k": "512x256",
        "qkv_q4_k": "768x256",
        "head_q4_k": "320x256",
        "linear_q4_k": "256x256",  # q and k of the first layer
    }
    text = (tmp_path / "spec.yaml").read_text()
    assert "Not found" not in text
    assert "rms_parts" not in text  # no op would begin the norm that follows the MLP
    with pytest.raises(InputError, match="--tp 2 cannot split"):
        spec_with(tmp_path, types, parts=2)


def test_the_table_of_tokens_does_not_replace_a_head_that_is_left_out(tmp_path):
    with pytest.warns(AotgemmWarning, match="lacks the GGUF type Q2_K"):
        spec = spec_with(tmp_path, {"*": "Q4_K", "output": "Q2_K"})
    assert list(shapes(spec)) == ["qkv_q4_k", "attn_out_q4_k", "gate_up_q4_k", "down_q4_k"]
    assert len(left_out(tmp_path)) == 2


def test_a_file_with_no_type_that_we_have_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"model\.gguf: .* lacks the GGUF type Q2_K"):
        spec_with(tmp_path, {"*": "Q2_K"})
