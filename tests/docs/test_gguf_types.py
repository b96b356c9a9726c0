"""Holds the manual's table of GGUF types true, along with what it says of their rounding."""

import re

import gguf
import gguf_samples
import numpy as np
import pytest
import stored_formats
from support import ROOT

from aotgemm.ir.checkpoint import GGUF_BLOCKS, Format
from aotgemm.ir.operand import Operand
from aotgemm.spec.dtype_entry import DtypeEntry

PAGE = (ROOT / "docs" / "quantized-weights.md").read_text()
ROWS = {
    name: [cell.strip(" `") for cell in cells.split("|")]
    for name, cells in re.findall(r"^\| `AOTGEMM_GGUF_(\w+)` \|(.*)\|$", PAGE, re.MULTILINE)
}


def packing_of(keys, a):
    entry = {"name": "w", "a": a} | {key: str(value) for key, value in keys.items()}
    return DtypeEntry.model_validate(entry).packing


def packed_bits(packing):
    rows, row_bytes = Operand("w", "weight", packing.codes, packing=packing).extent(1, 4096, 4096)
    return 8 * rows * row_bytes / 4096**2


def test_the_table_and_the_samples_have_every_type():
    names = {member.name.removeprefix("GGUF_") for member in GGUF_BLOCKS}
    assert names == set(ROWS) == set(gguf_samples.DTYPES_OF_TYPES)


@pytest.mark.parametrize(("name", "dtype"), gguf_samples.SMALLEST)
def test_a_types_sizes(name, dtype):
    w, group_size, zero_points, in_file, packed, weights, size = ROWS[name]
    checkpoint = Format[f"GGUF_{name}"]
    block = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    assert (int(weights), int(size)) == GGUF_BLOCKS[checkpoint] == block
    file_bits = 8 * int(size) / int(weights)
    assert float(in_file) == round(file_bits, 2)

    stated = [float(number) for number in re.findall(r"(?<![\w.])[\d.]+", packed)]
    for a, bits in (("bf16", stated[0]), ("fp16", stated[-1])):
        packing = packing_of({"w": w, "group_size": group_size, "zero_points": zero_points}, a)
        assert packing == packing_of(stored_formats.DTYPES[dtype], a)
        assert checkpoint in packing.format.checkpoints
        assert packed_bits(packing) == bits <= file_bits + 0.6


@pytest.mark.parametrize("source", ["real", "random"])
@pytest.mark.parametrize("name", gguf_samples.DTYPES_OF_TYPES)
def test_a_samples_weights_are_those_that_the_gguf_library_reads(name, source):
    sample = gguf_samples.sample(source, name)
    read = gguf.dequantize(sample.codes, gguf.GGMLQuantizationType[name])
    np.testing.assert_array_equal(sample.weights, read)


@pytest.mark.parametrize("a", ["bf16", "fp16"])
@pytest.mark.parametrize("name", gguf_samples.DTYPES_OF_TYPES)
def test_the_stated_rounding_meets_the_stated_bounds(name, a):
    """This works the rounding out in NumPy. Other tests compare the packer with that."""
    sample = gguf_samples.sample("real", name).with_k(256)
    weights = gguf_samples.expected(sample, a, group_size=32)
    assert (np.abs(weights - sample.weights) <= gguf_samples.error_bound(sample, weights, a)).all()
    x = gguf_samples.activations(64, 256, a)
    error, error_of_rounding_once = gguf_samples.errors(x @ weights.T, x, sample, a)
    assert error <= 5 * error_of_rounding_once
