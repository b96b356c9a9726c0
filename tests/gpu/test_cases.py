"""Small inputs with known results, each for a kind of fault that GEMM libraries have had."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aotgemm.binding.library import AUTO, BATCH_INVARIANT
from aotgemm.check import verify
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.matrix import Matrix
from aotgemm.check.trials import trials
from aotgemm.ir.program import FIRST_FIELD, OFFSETS, A, D

pytestmark = pytest.mark.gpu

# The slots of some fields of the ops in cases.yaml.
ROW_LSE = FIRST_FIELD + 1  # in `lse`, after the bias
ACCUMULATED_C = FIRST_FIELD + 2  # in `accumulate`, after alpha and beta


def results(case, slot=D, at_least=7):
    """Returns one output of each algo that takes the case, by the algo's name.

    That output and the workspace start as 0xFF.
    """
    found = {}
    for algo in case.op.algos:
        if case.prepare(algo.id) is not None:
            case.matrices[slot].memory.fill(0xFF)
            case.workspace.memory.fill(0xFF)
            case.launch(algo.id)
            found[algo.name] = case.matrices[slot].read()
    assert len(found) >= at_least
    return found


def assert_all(found, expected, rtol=0, atol=0):
    for name, values in found.items():
        expected = np.broadcast_to(expected, values.shape)
        np.testing.assert_allclose(values, expected, rtol=rtol, atol=atol, err_msg=name)


@pytest.mark.parametrize(("n", "algos"), [(4, 4), (8, 7)])
def test_k_of_zero_runs_the_epilogue(ops, n, algos):
    given = {"bias": 3, "a": None, "w": None}
    case = Case(ops("cases")["cases_bias_relu_fp16"], (4, n, 0), given=given)
    assert_all(results(case, at_least=algos), 3)


def test_c_is_unread_when_beta_is_zero(ops):
    given = {"beta": 0, "c": np.nan, "a": 1, "w": 0.5}
    assert_all(results(Case(ops("cases")["cases_add_c_fp16"], (70, 72, 64), given=given)), 32)


def test_partial_sums_stay_in_fp32_until_the_epilogue(ops):
    given = {"a": np.repeat([1, -1], 8192), "w": 16, "bias": 1}
    assert_all(results(Case(ops("cases")["cases_bias_relu_fp16"], (1, 128, 16384), given=given)), 1)


@pytest.mark.parametrize("packing", ["separate", "gate first", "up first", "interleaved"])
def test_gate_and_up_in_each_packing(ops, packing):
    n, k = 96, 64
    case = Case(
        ops("cases")["cases_swiglu_fp16"], (5, n, k), given={"a": 1, "w": 1 / k, "up": 2 / k}
    )
    if packing != "separate":
        # In the joined matrix, the gate's rows have the value 1 / k and the up's have 2 / k.
        rows = {
            "gate first": [1] * n + [2] * n,
            "up first": [2] * n + [1] * n,
            "interleaved": [1, 2] * n,
        }[packing]
        both = Matrix((2 * n, k), "fp16").fill(np.array(rows)[:, None] / k)
        for field, value in ((case.call.problem.w, 1), (case.call.params.up, 2)):
            first_row = rows.index(value)
            field.data = case.op.library.ffi.cast("void *", both.address + first_row * k * 2)
            field.row_stride = 2 * k if packing == "interleaved" else k
    assert_all(results(case), np.float16(1.4621))  # this is silu(1) * 2


def test_fp8_sums_are_promoted(ops):
    row = np.r_[256, np.full(16383, 0.5)]
    case = Case(ops("cases")["cases_linear_e4m3"], (5, 8, 16384), given={"a": row, "w": row})
    assert_all(results(case, at_least=6), 69631.75, atol=32)


def test_fp8_into_a_vocabulary_of_odd_size(ops):
    case = Case(ops("cases")["cases_linear_e4m3_bf16"], (5, 50257, 64), given={"a": 1, "w": 1})
    assert_all(results(case, at_least=5), 64)


def test_a_graph_follows_new_offsets(ops):
    op = ops("cases")["cases_experts_block"]
    shape = (70, 136, 272, 4)
    first, second = (
        Case(op, shape, given={"offsets": offsets})
        for offsets in ([0, 0, 3, 3, 70], [0, 70, 70, 70, 70])
    )
    contents = [
        {
            slot: matrix.memory.download(0, matrix.memory.size)
            for slot, matrix in case.matrices.items()
        }
        for case in (first, second)
    ]
    # One graph runs on the first case's memory, which gets each case's contents in turn.
    second.matrices = first.matrices
    for algo in op.algos:
        assert first.prepare(algo.id) == algo.id
        graph = gpu().capture(lambda id=algo.id: first.launch(id))
        for case, content in zip((first, second), contents, strict=True):
            for slot, data in content.items():
                first.matrices[slot].memory.upload(data)
            graph.launch()
            assert case.faults() == [], algo.name


def test_offsets_outside_the_rows_lead_to_no_stray_write(ops):
    op = ops("cases")["cases_experts_block"]
    case = Case(op, (70, 136, 272, 3), given={"offsets": [0, 9, 70, 70]})
    case.matrices[OFFSETS].fill(np.array([[-5.0, 9, 1000, 2**31 - 1]]))
    assert [case.check(algo.id) for algo in op.algos] == [[]] * len(op.algos)


def test_an_int32_c_is_exact_past_what_fp32_holds(ops):
    given = {"a": 1, "w": 1, "alpha": 3, "beta": 1, "c": 2**30 + 1}
    case = Case(ops("cases")["cases_accumulate_int8"], (70, 80, 64), given=given)
    assert_all(results(case, at_least=3), 2**30 + 1 + 3 * 64)


@pytest.mark.parametrize("name", ["accumulate_int8", "most_bf16"])
def test_int32_in_place_and_the_most_fields(ops, name):
    op = ops("cases")[f"cases_{name}"]
    cases = (
        Case(op, **vars(trial))
        for trial in trials(op.program, op.layouts)
        if trial.shape.m < 1000 or trial.in_place == (D, ACCUMULATED_C)
    )
    checked = Counter()
    assert list(verify.faults(cases, checked)) == []
    assert min(checked.values()) >= 5


def test_c_may_be_d_itself(ops):
    op = ops("cases")["cases_add_c_fp16"]
    case = Case(op, (1500, 3000, 136))
    c_slot = len(op.program.operands) - 1
    case.bind(c_slot, case.matrices[D])
    for algo in op.algos:
        case.matrices[D].fill(case.patterns[c_slot])
        assert case.check(algo.id) == [], algo.name


@pytest.mark.parametrize(
    ("bias", "expected"),
    [
        (np.full(200, 1e4), 1e4 + np.log(200)),
        (np.full(200, -1e4), -1e4 + np.log(200)),
        (np.full(200, -np.inf), -np.inf),
        (np.r_[np.full(198, -np.inf), 3, 3], 3 + np.log(2)),
        (np.r_[np.full(150, 1e4), np.inf, np.zeros(49)], np.inf),
    ],
)
def test_row_lse_at_the_extremes(ops, bias, expected):
    case = Case(
        ops("cases")["cases_lse_fp16"], (9, 200, 64), given={"a": 0, "bias": bias, "d": None}
    )
    assert_all(results(case, slot=ROW_LSE), expected, rtol=3e-7)


def test_results_repeat_bit_for_bit(ops):
    case = Case(ops("cases")["cases_lse_fp16"], (200, 5000, 2048))
    for slot in (D, ROW_LSE):
        first = results(case, slot)
        for _ in range(5):
            assert all(
                np.array_equal(first[name], again) for name, again in results(case, slot).items()
            )


@pytest.mark.parametrize(
    ("name", "slot", "algos"), [("invariant_wide", D, 3), ("lse_fp16", ROW_LSE, 1)]
)
def test_batch_invariance(ops, name, slot, algos):
    """The rows repeat every 131, so equal rows stand in many places, under many tiles."""
    op = ops("cases")[f"cases_{name}"]
    rows = {}  # the first result of each distinct row
    used = set()
    given = {"residual": np.linspace(-1, 1, 257)}
    for m in (4000, 1, 7, 64, 190, 700):
        case = Case(op, (m, 4096, 4096), given=given)
        used.add(case.prepare(AUTO, BATCH_INVARIANT))
        case.launch()
        for index, row in enumerate(case.matrices[slot].read()):
            assert np.array_equal(rows.setdefault(index % 131, row), row), (m, index)
        assert case.faults() == []
    assert len(used) >= algos


def test_the_first_call_from_a_bare_thread_inside_a_capture(ops):
    op = ops("cases")["cases_lse_fp16"]
    case = Case(op, (100, 520, 264))
    for algo in op.algos:
        case.prepare(algo.id)
        gpu().synchronise()
        assert op.library.c.unload_cases() == 0
        with ThreadPoolExecutor(1) as thread:
            graph = gpu().capture(lambda id=algo.id: thread.submit(case.launch, id).result())
        assert case.matrices[D].is_poison()
        graph.launch()
        assert case.faults() == []
        del graph
    assert op.library.c.load_cases() == 0
    assert case.check() == []
    assert np.array_equal(case.matrices[A].read(), case.patterns[A])
