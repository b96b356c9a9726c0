"""No weight format is incomplete, or left out of the tests and the compile cache.

kernels/interpreted_weights.py checks what each format computes.
"""

import json
from itertools import product
from typing import get_args

import numpy as np
import pytest
import stored_formats
from support import ROOT, write_spec

from aotgemm.check.quantized_weights import QuantizedWeights
from aotgemm.compile.cache import sources_of
from aotgemm.ir.dtypes import BITS, Dtype
from aotgemm.ir.packing import FORMATS, FP8_FORMATS, Packing, formats_by_a_type
from aotgemm.spec.resolve import read_spec

TRITON_FILES = ROOT / "aotgemm/kernels/triton_support/weight_formats"
CLASS_FILES = ROOT / "aotgemm/ir/weight_formats"


def test_each_file_that_defines_a_format_is_in_the_table():
    classes = {path.stem for path in CLASS_FILES.glob("*.py") if "\nFORMAT = " in path.read_text()}
    triton = {
        path.stem for path in TRITON_FILES.glob("*.py") if "\nFUNCTIONS = " in path.read_text()
    }
    triton.remove("microscaled")  # which serves two formats, and has a table of its own
    assert classes == triton == {*FORMATS, *(f"{name}_fp8" for name in FP8_FORMATS)}
    assert set(BITS) == set(get_args(Dtype))


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_complete(name):
    format_class = FORMATS[name]
    weight_format = format_class(format_class.group_sizes[0], "none", format_class.a_types[0])
    assert weight_format.name == name
    assert weight_format.checkpoints
    assert weight_format.cute_instructions > 0
    assert weight_format.triton_instructions > 0
    assert sum(plane.bits for plane in weight_format.planes) == weight_format.bits
    assert weight_format.chunk_bytes % 16 == 0, "TMA copies whole multiples of 16 bytes"


@pytest.mark.parametrize("name", [name for name in FORMATS if BITS[name] < 8])
def test_the_codes_of_a_fragment_use_each_of_its_bits_once(name):
    for a_type, format_class in formats_by_a_type(name).items():
        weight_format = format_class(format_class.group_sizes[0], "none", a_type)
        if weight_format.is_row_major:
            continue
        stored = [
            bit
            for pair, second in product(range(4), (False, True))
            for bit in weight_format.stored_bits(pair, second)
        ]
        available = [
            (index, half + place)
            for index, plane in enumerate(weight_format.planes)
            for half, place in product((0, 16), range(4 * plane.bits))
        ]
        assert sorted(stored) == available


def test_the_gpu_tests_have_each_format_with_each_type_of_a(tmp_path):
    (group,) = stored_formats.identity_groups()
    spec = write_spec(tmp_path, **{key: json.dumps(value) for key, value in group.items()})
    packings = [op.program.packing for op in read_spec(spec).ops]
    built = {(packing.codes, packing.format.a_type) for packing in packings}
    assert built == {(name, a_type) for name in FORMATS for a_type in FORMATS[name].a_types}


@pytest.mark.parametrize("name", [*FORMATS, *(f"{name}_fp8" for name in FP8_FORMATS)])
def test_the_cache_key_has_a_formats_files(name):
    cute = sources_of("aotgemm.kernels.hopper.device.compiler")
    packer = sources_of("aotgemm.kernels.helpers.pack")
    assert CLASS_FILES / f"{name}.py" in cute & packer
    assert TRITON_FILES / f"{name}.py" in packer - cute
    assert TRITON_FILES / f"{name}.py" in sources_of("aotgemm.kernels.triton_gemm.device.unpack")


# iq4's table has no two opposite values.
@pytest.mark.parametrize("name", [name for name in FORMATS if name != "iq4"])
def test_weights_of_1_and_minus_1_come_back_exactly(name):
    """The cases of `verify` whose results are exact rely on this."""
    wanted = np.random.default_rng(0).choice([-1.0, 1.0], (8, 256))
    for a_type, format_class in formats_by_a_type(name).items():
        packing = Packing(name, format_class.group_sizes[0], "none", a_type)
        weights = QuantizedWeights(wanted, packing, uniform=True, seed=0)
        np.testing.assert_array_equal(weights.values, wanted)
