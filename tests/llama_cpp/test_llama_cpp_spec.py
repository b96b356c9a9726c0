"""The whole of spec.yaml has what source/library.cpp looks for. Nothing is compiled here."""

import re
from collections import defaultdict

import pytest
from installing import INTEGRATION

from aotgemm.ir.checkpoint import Format
from aotgemm.ir.packing import Packing
from aotgemm.ir.program import A, D
from aotgemm.spec.resolve import read_spec

# These are the smallest packings that hold the types, as docs/quantized-weights.md lists them.
PACKINGS = {
    "Q3_K": Packing("int3", 16, "none", "bf16"),
    "Q4_0": Packing("int4", 32, "none", "bf16"),
    "Q4_1": Packing("int4", 32, "float", "bf16"),
    "Q4_K": Packing("int4", 32, "float", "bf16"),
    "Q5_0": Packing("int5", 32, "none", "bf16"),
    "Q5_1": Packing("int5", 32, "float", "bf16"),
    "Q5_K": Packing("int5", 32, "float", "bf16"),
    "Q6_K": Packing("int6", 16, "none", "bf16"),
    "Q8_0": Packing("int8", 32, "none", "bf16"),
    "IQ4_NL": Packing("iq4", 32, "none", "bf16"),
    "IQ4_XS": Packing("iq4", 32, "none", "bf16"),
    "MXFP4": Packing("mxfp4", 32, "none", "bf16"),
}

# Each has the op's batching, its steps without the gate's formula, and the type of its result. As
# the residual is optional, the first also serves as the sixth op, which has none.
NEEDED_OPS = {
    ("none", "bias?,residual?", "fp32"),
    ("none", "bias(dtype=fp32)?,gate", "bf16"),
    ("grouped", "gather,bias?", "fp32"),
    ("grouped", "bias?", "fp32"),
    ("grouped", "gather,bias(dtype=fp32)?,gate", "bf16"),
}


@pytest.fixture(scope="module")
def ops():
    return read_spec(INTEGRATION / "spec.yaml").ops


def test_our_part_knows_every_gguf_type():
    gguf_types = {name.removeprefix("GGUF_") for name in Format.__members__ if "GGUF_" in name}
    assert PACKINGS.keys() == gguf_types
    source = (INTEGRATION / "source" / "library.cpp").read_text()
    pairs = set(re.findall(r"\{GGML_TYPE_(\w+), AOTGEMM_GGUF_(\w+)\}", source))
    assert pairs == {(name, name) for name in gguf_types}


@pytest.mark.parametrize("gguf_type", PACKINGS)
def test_a_type_has_all_of_its_ops(ops, gguf_type):
    found = {
        (op.program.batching, re.sub(r"gate\(.*", "gate", op.steps), op.program.operands[D].dtype)
        for op in ops
        if op.program.packing == PACKINGS[gguf_type] and op.program.operands[A].dtype == "bf16"
    }
    assert found >= NEEDED_OPS


def test_dtypes_that_differ_only_in_their_result_pack_alike(ops):
    packings_by_dtype = defaultdict(set)
    for op in ops:
        packings_by_dtype[op.dtype_name.removesuffix("_to_bf16")].add(op.program.packing)
    assert len(packings_by_dtype) == len(set(PACKINGS.values()))
    for name, packings in packings_by_dtype.items():
        assert len(packings) == 1, name
