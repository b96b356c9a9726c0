"""What layers.md and from-cublaslt.md say that a spec can and cannot have."""

import re

import pytest
from support import ROOT, write_spec

from aotgemm.errors import InputError
from aotgemm.spec.resolve import read_spec

# Each step of layers.md, with the keys and the batching that it needs.
LAYER_STEPS = {
    **dict.fromkeys(("head_norm", "rope", "kv_cache"), (", head_dim: 64", "none")),
    **dict.fromkeys(("part_sumsq", "rms_parts", "quantize", "row_argmax"), ("", "none")),
    **dict.fromkeys(("gather", "scatter"), ("", "grouped")),
}


def page(name):
    return " ".join((ROOT / "docs" / name).read_text().split())


def is_accepted(tmp_path, **keys):
    try:
        read_spec(write_spec(tmp_path, tiles=None, **keys))
    except InputError:
        return False
    return True


@pytest.mark.parametrize("key", ["optional: true", "as: other"])
def test_the_steps_that_take_neither_as_nor_optional(tmp_path, key):
    (sentence,) = re.findall(
        r"The steps ([^.]*) take neither `as` nor `optional`", page("layers.md")
    )
    refused = set()
    for step, (needed, batching) in LAYER_STEPS.items():
        plain, keyed = (f"{{e: [{{step: {step}{needed}{more}}}]}}" for more in ("", f", {key}"))
        assert is_accepted(tmp_path, epilogues=plain, batching=batching)
        if not is_accepted(tmp_path, epilogues=keyed, batching=batching):
            refused.add(step)
    assert set(re.findall(r"`(\w+)`", sentence)) == refused


def test_the_kernels_that_the_example_writes_itself_are_named_as_the_users():
    kernels = re.findall(
        r"^def ([a-z]\w*)\(", (ROOT / "examples/generate/kernels.py").read_text(), re.M
    )
    introduction = page("layers.md").partition("```")[0]
    assert any("embed" in name for name in kernels)
    assert "embedding" in introduction


def test_the_types_of_a_that_fp4_weights_take(tmp_path):
    for name in ("mxfp4", "nvfp4"):
        assert name.upper() in page("from-cublaslt.md")
        accepts = {"fp16": True, "bf16": True, "e4m3": name == "mxfp4", name: True}
        for a, accepted in accepts.items():
            assert is_accepted(tmp_path, dtypes=f"[{{name: x, a: {a}, w: {name}}}]") == accepted
    for name in ("mxfp8", "fp64"):
        assert not is_accepted(tmp_path, dtypes=f"[{{name: x, a: bf16, w: {name}}}]")
