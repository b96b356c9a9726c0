"""The microscaled types' helpers and checkpoints, which an H100 runs through Triton's emulation.

test_combinations.py checks the ops of this library.
"""

import microscaled_types
import numpy as np
import pytest
import stored_formats
from stored_formats import K, N
from test_checkpoints import exposed, on_gpu, room_to_pack, take

import aotgemm
from aotgemm.binding.library import Library
from aotgemm.check import verify
from aotgemm.check.gpu import gpu
from aotgemm.check.helpers import call
from aotgemm.check.matrix import Matrix
from aotgemm.ir.microscaling import MICROSCALINGS

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def helpers(prepared):
    return Library(prepared("microscaled")).helpers


def test_the_packers_and_the_quantizers(helpers):
    assert {helper.kind for helper in helpers.values()} == {"pack", "quantize"}
    for helper in helpers.values():
        assert list(verify.HELPER_CHECKS[helper.kind](helper)) == []


@pytest.mark.parametrize("sample", microscaled_types.QUANTIZED, ids=microscaled_types.QUANTIZED_IDS)
def test_the_quantizers_give_the_bytes_of_the_public_libraries(helpers, sample):
    run = call.on_gpu(helpers[f"microscaled_quantize_{sample[0]}"])
    microscaled_types.assert_quantizer_gives(run, sample)


@pytest.mark.parametrize(("name", "case"), microscaled_types.CHECKPOINTS)
def test_a_real_checkpoints_weights_come_through_unchanged(prepared, name, case):
    """A is the identity matrix, so that D shows the weights."""
    sample, dtype, format, fields = case
    library = aotgemm.load(prepared("microscaled"))
    packed = room_to_pack(library, name, N, K)
    part = on_gpu(stored_formats.checkpoint(sample, format, fields))
    getattr(library, f"pack_{name}")(packed, part, stream=gpu().stream)

    codes, scales = microscaled_types.identity(MICROSCALINGS[name], K)
    a = exposed(Matrix(codes.shape, "int8").fill(codes), "|u1")
    params = {"a_scale": exposed(Matrix(scales.shape, "int32").fill(scales), "<i4")}
    if name == "nvfp4":
        params["a_global_scale"] = exposed(Matrix((1, 1), "fp32").fill(np.ones((1, 1))), "<f4")
    d = exposed(Matrix((K, N), "fp32"), "<f4")
    op = getattr(library, f"linear_{name}")
    for algo in op.algos:
        if "_k" not in algo:  # split-K would need a workspace
            op(a, packed, d, params, algo=algo, stream=gpu().stream)
            stored_formats.assert_weights(take(d).T, stored_formats.exact_weights(sample), dtype)
