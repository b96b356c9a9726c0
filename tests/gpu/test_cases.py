"""Small inputs with known results, each for a kind of fault that GEMM libraries have had."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from aotgemm.device.bounds import NUMPY_TYPES, bits
from aotgemm.device.case import Case
from aotgemm.device.cuda import Memory, gpu
from aotgemm.device.library import AUTO, BATCH_INVARIANT, STATIC_WEIGHTS
from aotgemm.device.matrix import Matrix
from aotgemm.epilogue.program import OFFSETS, A, D, W

pytestmark = pytest.mark.gpu


def results(case, slot=D, at_least=7):
    """An output from each algo that takes the case. Outputs and workspace start as 0xFF."""
    found = {}
    for algo in case.op.algos:
        if case.prepare(algo.id) is not None:
            case.matrices[slot].memory.fill(0xFF)
            case.workspace.memory.fill(0xFF)
            case.launch(algo.id)
            found[algo.name] = case.matrices[slot].read()
    assert len(found) >= at_least
    return found


def assert_all(found, expected, **tolerance):
    for name, values in found.items():
        expected = np.broadcast_to(expected, values.shape)
        np.testing.assert_allclose(values, expected, **{"rtol": 0} | tolerance, err_msg=name)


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
        rows = {"gate first": [1] * n + [2] * n, "up first": [2] * n + [1] * n}.get(
            packing, [1, 2] * n
        )
        both = Matrix((2 * n, k), "fp16").fill(np.array(rows)[:, None] / k)
        for field, value in ((case.problem.w, 1), (case.params.up, 2)):
            field.data = case.op.library.ffi.cast(
                "void *", both.address + rows.index(value) * k * 2
            )
            field.row_stride = 2 * k if packing == "interleaved" else k
    assert_all(results(case), np.float16(1.4621))


def test_fp8_sums_are_promoted(ops):
    row = np.r_[256, np.full(16383, 0.5)]
    case = Case(ops("cases")["cases_linear_e4m3"], (5, 8, 16384), given={"a": row, "w": row})
    assert_all(results(case, at_least=6), 69631.75, atol=32)


def test_fp8_into_a_vocabulary_of_odd_size(ops):
    case = Case(ops("cases")["cases_linear_e4m3_bf16"], (5, 50257, 64), given={"a": 1, "w": 1})
    assert_all(results(case, at_least=5), 64)


def test_a_graph_follows_new_offsets(ops):
    op, shape = ops("cases")["cases_experts_block"], (70, 136, 272, 4)
    first, second = (
        Case(op, shape, given={"offsets": offsets})
        for offsets in ([0, 0, 3, 3, 70], [0, 70, 70, 70, 70])
    )
    contents = [
        {slot: m.memory.download(0, m.memory.size) for slot, m in case.matrices.items()}
        for case in (first, second)
    ]
    second.matrices = first.matrices
    for algo in op.algos:
        assert first.prepare(algo.id) == algo.id
        graph = gpu().capture(lambda id=algo.id: first.launch(id))
        for case, content in zip((first, second), contents, strict=True):
            for slot, data in content.items():
                first.matrices[slot].memory.upload(data)
            gpu().call("cuGraphLaunch", graph, gpu().stream)
            assert case.faults() == [], algo.name


def test_offsets_outside_the_rows_lead_to_no_stray_write(ops):
    op = ops("cases")["cases_experts_block"]
    case = Case(op, (70, 136, 272, 3), given={"offsets": [0, 9, 70, 70]})
    case.matrices[OFFSETS].fill(np.array([[-5.0, 9, 1000, 2**31 - 1]]))
    assert [case.check(algo.id) for algo in op.algos] == [[]] * len(op.algos)


def late_writer():
    source = Path(__file__).with_name("late_writer.ptx").read_bytes()
    return gpu().new("cuModuleGetFunction", gpu().new("cuModuleLoadData", source), b"late_writer")


@pytest.mark.parametrize("name", ["late_block", "experts_block"])
def test_scales_and_offsets_are_not_read_early_either(ops, name):
    op, writer = ops("cases")[f"cases_{name}"], late_writer()
    case = Case(op, (8, 256, 512, 1), given={"a": 1, "w": 1})
    written = [m for slot, m in case.matrices.items() if slot > D and m.dtype == "fp32"]

    def table(value):
        rows = [(m.address, m.span // 4, bits(np.array(value), "fp32")) for m in written]
        if op.program.grouped:
            rows.append((case.matrices[OFFSETS].address + 4, 1, 4 * value))
        return Memory.holding(np.array(rows, np.uint64)), len(rows)

    tables = {value: table(value) for value in (1, 2)}
    for algo in op.algos:
        assert case.prepare(algo.id, STATIC_WEIGHTS) == algo.id
        for turn in range(1000):
            value, expected = 1 + turn % 2, np.full((8, 256), np.nan)
            case.matrices[D].memory.fill(0xFF)
            gpu().launch(writer, (1, 1), 1024, tables[value][0].address, tables[value][1])
            case.launch(algo.id)
            expected[: 4 * value if op.program.grouped else 8] = 512 * value * value + value
            assert np.array_equal(case.matrices[D].read(), expected, equal_nan=True), algo.name


@pytest.mark.parametrize("flags", [0, STATIC_WEIGHTS])
def test_nothing_is_read_before_the_kernel_ahead_has_ended(ops, flags):
    case = Case(ops("cases")["cases_late_fp16"], (8, 256, 512), given={"w": 1})
    writer = late_writer()
    written = [m for slot, m in case.matrices.items() if slot != D and not (flags and slot == W)]

    def table(value):
        words = [np.full(2, value, NUMPY_TYPES[m.dtype]).view(np.uint32)[0] for m in written]
        rows = [(m.address, m.span // 4, word) for m, word in zip(written, words, strict=True)]
        return Memory.holding(np.array(rows, np.uint64))

    tables = {value: table(value) for value in (1, 2)}
    for algo in case.op.algos:
        assert case.prepare(algo.id, flags) == algo.id
        for turn in range(1000):
            value = 1 + turn % 2
            gpu().launch(writer, (1, 1), 1024, tables[value].address, len(written))
            case.launch(algo.id)
            expected = 512 * value * (1 if flags else value) * value + 2 * value
            assert (case.matrices[D].read() == expected).all(), (algo.name, turn)


def test_c_may_be_d_itself(ops):
    op = ops("cases")["cases_add_c_fp16"]
    case, c = Case(op, (1500, 3000, 136)), len(op.program.operands) - 1
    case.bind(c, case.matrices[D])
    for algo in op.algos:
        case.matrices[D].fill(case.patterns[c])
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
    assert_all(results(case, slot=4), expected, rtol=3e-7)


def test_results_repeat_bit_for_bit(ops):
    case = Case(ops("cases")["cases_lse_fp16"], (200, 5000, 2048))
    for slot in (D, 4):
        first = results(case, slot)
        for _ in range(5):
            assert all(
                np.array_equal(first[name], again) for name, again in results(case, slot).items()
            )


@pytest.mark.parametrize(("name", "slot", "algos"), [("invariant_wide", D, 3), ("lse_fp16", 4, 1)])
def test_batch_invariance(ops, name, slot, algos):
    """The rows repeat every 131, so equal rows stand in many places, under many tiles."""
    op, rows, used = ops("cases")[f"cases_{name}"], {}, set()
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
        gpu().call("cuGraphLaunch", graph, gpu().stream)
        assert case.faults() == []
        del graph
    assert op.library.c.load_cases() == 0
    assert case.check() == []
    assert np.array_equal(case.matrices[A].read(), case.patterns[A])
