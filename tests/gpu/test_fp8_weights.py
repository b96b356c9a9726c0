"""Packs int4 and MXFP4 for e4m3 activations, and checks the weights that the ops make of them.

A is the identity matrix, so that D shows those weights.
"""

from dataclasses import replace

import fp8_weights
import numpy as np
import pytest
from stored_formats import K, N
from test_checkpoints import exposed, on_gpu, products, room_to_pack, tensors_of

import aotgemm
from aotgemm.check import verify
from aotgemm.check.gpu import gpu
from aotgemm.check.matrix import Matrix

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def library(prepared):
    return aotgemm.load(prepared("fp8_weights"))


def unpacked(library, dtype, parts, n=N, experts=1):
    """Packs the parts, and yields the weights that each algo sees in the last expert."""
    packed = room_to_pack(library, dtype, n, K, experts)
    pack = getattr(library, f"pack_{dtype}")
    pack(packed, *map(on_gpu, parts), experts=experts, stream=gpu().stream)
    identity = exposed(Matrix((K, K), "e4m3"), "|u1").fill(np.eye(K))
    w = exposed(packed.view(0, range(experts - 1, experts)), "|u1")
    for product in products(library, dtype, identity, w, n):
        yield product.T


@pytest.mark.parametrize("case", fp8_weights.CASES)
def test_a_checkpoint_is_rounded_as_the_manual_says(library, case):
    dtype, whole, wanted = fp8_weights.CASES[case]()
    for got in unpacked(library, dtype, [whole]):
        fp8_weights.assert_weights(got, wanted)

    # Now join a run of five, the odd rows, a run of three and the even rows.
    runs = (
        {"first_row": 3, "rows": 5},
        {"first_row": 1, "row_step": 2},
        {"rows": 3},
        {"row_step": 2},
    )
    joined = np.concatenate([wanted[3:8], wanted[1::2], wanted[:3], wanted[0::2]])
    for got in unpacked(library, dtype, [replace(whole, **rows) for rows in runs], n=N + 8):
        fp8_weights.assert_weights(got, joined)


@pytest.mark.parametrize("case", ["compressed-tensors", "gpt-oss"])
def test_a_stack_of_experts(library, case):
    dtype, part, wanted = fp8_weights.CASES[case]()
    stacks = {name: np.stack([0 * tensor, tensor]) for name, tensor in tensors_of(part).items()}
    for got in unpacked(library, dtype, [replace(part, **stacks)], experts=2):
        fp8_weights.assert_weights(got, wanted)


def test_the_packers_and_the_quantizer(ops):
    helpers = ops("fp8_weights")["fp8_weights_linear_int4"].library.helpers.values()
    assert {helper.kind for helper in helpers} == {"pack", "quantize"}
    for helper in helpers:
        assert list(verify.HELPER_CHECKS[helper.kind](helper)) == []
