"""Runs each dtype, layout and batching on the CuTe kernel, on Triton's, and from sm_80's PTX."""

from collections import Counter

import combinations
import fp8_weights
import gguf_steps
import microscaled_types
import pytest
from epilogue_reference import BELOW_ONE

from aotgemm.check import relaying, verify
from aotgemm.check.case import Case
from aotgemm.check.helpers.quantize import quantizer_faults
from aotgemm.ir.program import D

pytestmark = pytest.mark.gpu


def names(library, groups):
    """Pairs the library's name with that of each op in these groups of its spec."""
    return [
        (library, f"{library}_{epilogue}_{dtype if isinstance(dtype, str) else dtype['name']}")
        for group in groups
        for epilogue in group["epilogues"]
        for dtype in group["dtypes"]
    ]


@pytest.mark.parametrize(
    ("library", "name"),
    [
        *names("hopper", combinations.cute_groups()),
        *names("narrow", combinations.narrow_groups()),
        *names("gguf_steps", gguf_steps.groups()),
        *names("fp8_weights", fp8_weights.groups()),
        *names("microscaled", microscaled_types.groups()),
        *names("portable", combinations.triton_groups()),
        *names("tma", combinations.tma_groups()),
        *names("ptx", combinations.triton_groups()),
    ],
)
def test_every_algo_on_awkward_cases(ops, library, name):
    op = ops(library)[name]
    checked = Counter()
    assert list(verify.faults(verify.awkward_cases(op), checked)) == []
    assert [*verify.flex_faults(op), *verify.invariance_faults(op)] == []
    assert list(relaying.faults(op)) == []
    assert len(checked) == len(op.algos) + 1
    assert min(checked.values()) >= 3 * len(op.layouts)


@pytest.mark.parametrize("library", ["portable", "ptx"])
def test_the_quantizers(ops, library):
    helpers = next(iter(ops(library).values())).library.helpers.values()
    quantizers = [helper for helper in helpers if helper.kind == "quantize"]
    assert len(quantizers) == 6
    assert [fault for helper in quantizers for fault in quantizer_faults(helper)] == []


@pytest.mark.parametrize("library", ["portable", "ptx"])
def test_int8_sums_are_exact_past_what_fp32_holds(ops, library):
    op = ops(library)[f"{library}_linear_none_int8"]
    case = Case(op, (5, 16, 4096), given={"a": [127] * 4095 + [2], "w": 127})
    for algo in op.algos:
        case.prepare(algo.id)
        case.launch(algo.id)
        assert (case.matrices[D].read() == 127 * 127 * 4095 + 254).all(), algo.name


@pytest.mark.parametrize("epilogue", ["linear", "gated", "ptx"])
def test_tf32_rounds_its_factors_to_the_nearest(ops, epilogue):
    op = ops("rounding")[f"rounding_{epilogue}_tf32"]
    assert [
        *verify.faults(verify.awkward_cases(op), Counter()),
        *verify.invariance_faults(op),
    ] == []
    given = {op.program.operands[factor.data].name: BELOW_ONE for factor in op.program.factors}
    case = Case(op, (150, 256, 256), given=given)
    for algo in op.algos:
        assert case.prepare(algo.id) == algo.id
        case.launch(algo.id)
        expected = 256 ** len(op.program.weights)
        assert abs(case.matrices[D].read() / expected - 1).max() < 1e-6, algo.name


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("hopper_crowded_strided_fp16", "km_nk"),
        ("hopper_gated_grouped_block", "mk_nk"),
        ("portable_gated_strided_tensor", "mk_kn"),
        ("portable_crowded_grouped_block", "mk_nk"),
    ],
)
@pytest.mark.parametrize("shape", [(16, 16384, 4096, 40), (33000, 1024, 64, 64)])
def test_batches_past_32_bits(ops, name, layout, shape):
    op = ops(name.partition("_")[0])[name]
    if op.program.grouped and shape[0] > 16:
        shape = (shape[0] * shape[3], *shape[1:])
    case = Case(op, shape, layout=layout)
    assert max(matrix.all_bytes // matrix.size for matrix in case.matrices.values()) > 2**31
    # With many rows, splitting K in three would need too large a workspace.
    algos = [algo for algo in op.algos if "_k3" not in algo.name or shape[0] == 16]
    assert [case.check(algo.id) for algo in algos] == [[]] * len(algos)
