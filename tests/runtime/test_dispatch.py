"""Which algo a call gets."""

import json
from itertools import product

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import A100, GREEN, H100, H100_PCIE, NOT_SUPPORTED, OK, SM_86, Call, write_spec

from aotgemm.binding.library import BATCH_INVARIANT, STATIC_WEIGHTS
from aotgemm.builder.build import build
from aotgemm.formats.tuning import TuningEntry, write_tuning
from aotgemm.ir.operand import Shape
from aotgemm.kernels.families import parse_name
from aotgemm.plan.auto import cost_table

sizes = st.one_of(st.integers(1, 300), st.integers(1, 2500).map(lambda size: size * 8))


def chosen(call, stream):
    status, plan = call.query(stream)
    assert status == OK
    return call.op.algos[plan.algo_id].name


@given(
    shape=st.tuples(sizes, sizes, sizes),
    op=st.sampled_from(["linear_bf16", "mixed_fp16", "rows_fp16"]),
    context=st.sampled_from([H100, A100, SM_86, GREEN]),
    flags=st.integers(0, 3),
    shifts=st.lists(st.sampled_from([0, 0, 0, 4, 16]), min_size=9, max_size=9),
    pads=st.lists(st.sampled_from([0, 0, 1, 8]), min_size=9, max_size=9),
)
def test_query_and_call_agree(library, driver, shape, op, context, flags, shifts, pads):
    call = Call(library.ops[f"sample_{op}"], *shape)
    stream = driver.stream(context if op == "linear_bf16" else H100)
    for (name, field), shift, pad in zip(call.fields.items(), shifts, pads, strict=False):
        call.point(name, int(call.ffi.cast("uintptr_t", field.data)) + shift)
        field.row_stride += pad
    call.problem.flags = flags
    call.problem.workspace_bytes = 2**64 - 1
    status, plan = call.query(stream)
    assert status == OK
    call.give_workspace(plan.workspace_bytes)
    assert call.run(stream) == OK
    by_auto = driver.launch().blocks, driver.args()
    assert call.run(stream, plan.algo_id) == OK
    assert (driver.launch().blocks, driver.args()) == by_auto
    call.give_workspace(2**60)
    for algo in call.op.algos:
        assert call.run(stream, algo.id) == call.query(stream, algo.id)[0] in (OK, NOT_SUPPORTED)


def test_auto_follows_the_shape(library, driver):
    op = library.ops["sample_linear_bf16"]
    stream = driver.stream()
    assert "swap" in chosen(Call(op, 1, 4096, 4096), stream)
    assert chosen(Call(op, 4096, 4096, 4096), stream) == "cute_128x128x64_s6_c2x1"
    assert "direct" in chosen(Call(op, 512, 50257, 768), stream)
    assert "fallback" in chosen(Call(op, 512, 4096, 1001), stream)


def test_auto_keeps_to_the_workspace(library, driver):
    call = Call(library.ops["sample_linear_bf16"], 8, 512, 16384)
    assert "_k4" not in chosen(call, driver.stream(A100))
    call.give_workspace(1 << 20)
    assert "_k4" in chosen(call, driver.stream(A100))


@pytest.mark.parametrize(("op", "context"), [("linear_bf16", A100), ("rows_fp16", H100)])
def test_batch_invariance_can_mean_one_algo(library, driver, op, context):
    names = set()
    for m in (1, 7, 64, 500, 9000):
        call = Call(library.ops[f"sample_{op}"], m, 512, 16384)
        call.problem.flags = BATCH_INVARIANT
        call.problem.workspace_bytes = 2**64 - 1
        names.add(chosen(call, driver.stream(context)))
    assert len(names) == 1


def test_batch_invariance_on_hopper_keeps_to_unsplit_cute_tiles(library, driver):
    names = set()
    for m in (1, 7, 64, 500, 9000):
        call = Call(library.ops["sample_linear_bf16"], m, 2048, 16384)
        call.problem.flags = BATCH_INVARIANT
        names.add(chosen(call, driver.stream()))
    assert names == {"cute_32x64x128_s4_c1x1_w4_swap_direct", "cute_128x128x64_s6_c2x1"}


def test_a_tuning_file_decides_only_its_own_cases(driver, tmp_path):
    slow = "triton_64x64x32_s4_w4"
    model = "cute_128x128x64_s6_c2x1"
    entry = {"gpu": "NVIDIA H100 80GB HBM3", "arch": 90, "op": "t_linear_bf16", "algo": slow}
    entry |= {"m": 4096, "n": 1024, "k": 2048, "static_weights": False, "us": 1}
    (tmp_path / "h100.jsonl").write_text('{"aotgemm_tuning": 1}\n' + json.dumps(entry))
    tiles = "[{backend: cute, m: 128, n: 128, cluster: [2, 1]}]"
    build(write_spec(tmp_path, tiles=tiles, tuning="h100.jsonl"), tmp_path / "out" / "tuned")
    op = driver.open(tmp_path / "out" / "tuned").ops["t_linear_bf16"]
    call = Call(op, 4096, 1024, 2048)
    assert chosen(call, driver.stream(H100)) == slow
    assert chosen(call, driver.stream(H100_PCIE)) == chosen(call, driver.stream(GREEN)) == model
    assert chosen(Call(op, 4097, 1024, 2048), driver.stream()) == model
    call.problem.flags = STATIC_WEIGHTS
    assert chosen(call, driver.stream()) == model
    call.problem.flags = 0
    call.point("a", 4098)
    assert "fallback" in chosen(call, driver.stream())


def test_auto_keeps_large_clusters_out_of_a_green_context(driver, tmp_path):
    tiles = "[{backend: cute, m: 16, n: 64, swap_ab: true, split_k: 4}]"
    build(write_spec(tmp_path, tiles=tiles), tmp_path / "out" / "split")
    call = Call(driver.open(tmp_path / "out" / "split").ops["t_linear_bf16"], 1, 512, 8192)
    assert "_k4" in chosen(call, driver.stream(H100))
    assert "fallback" in chosen(call, driver.stream(GREEN))


def tuned_op(driver, folder, shapes, algo):
    entries = [
        TuningEntry("NVIDIA H100 80GB HBM3", 90, "t_linear_bf16", n, k, m, False, algo, 1)
        for m, n, k in shapes
    ]
    write_tuning(folder / "h100.jsonl", entries)
    tiles = "[{backend: cute, m: 128, n: 128, cluster: [2, 1]}]"
    build(write_spec(folder, tiles=tiles, tuning="h100.jsonl"), folder / "out" / "tuned")
    return driver.open(folder / "out" / "tuned").ops["t_linear_bf16"]


def test_an_entry_for_packed_rows_does_not_pin_padded_ones(driver, tmp_path):
    op = tuned_op(driver, tmp_path, [(512, 512, 1001)], "triton_64x64x32_s2_w4_fallback")
    call = Call(op, 512, 512, 1001)
    assert "fallback" in chosen(call, driver.stream())
    call.problem.a.row_stride = call.problem.w.row_stride = 1008
    assert "cute" in chosen(call, driver.stream())


def test_each_of_many_entries_is_found_by_bisection(driver, tmp_path):
    shapes = list(product(range(1000, 1200, 2), range(1024, 2048, 128), (2048, 4096)))
    op = tuned_op(driver, tmp_path, shapes, "triton_64x64x32_s4_w4")
    for m, n, k in shapes[::7] + shapes[-1:]:
        assert "triton" in chosen(Call(op, m, n, k), driver.stream())
        assert "cute" in chosen(Call(op, m + 1, n, k), driver.stream())


@given(sizes, sizes, sizes, st.sampled_from(["mk_nk", "mk_kn", "km_kn"]))
@example(64, 64, 1001, "km_kn")
@example(64, 50257, 64, "mk_kn")
def test_the_planner_and_the_runtime_agree_on_what_fits(driver, varied, m, n, k, layout):
    op = varied.ops["varied_batched_bf16"]
    program = op.in_layout(layout)
    call = Call(op, m, n, k)
    call.problem.workspace_bytes = 2**64 - 1
    for slot, field in enumerate((call.problem.a, call.problem.w)):
        if program.transposed(slot):
            field.row_stride = 1
            field.col_stride = (m, n)[slot]
    planned = cost_table([parse_name(op.algos[0].name)], program, 90, [Shape(m, n, k)])
    if min(m, n, k) > 1:  # a lone row or column is in two layouts at once
        assert (call.query(driver.stream(), 0)[0] == OK) == np.isfinite(planned).item()


@pytest.fixture
def varied(driver, built):
    return driver.open(built("tests/specs/varied.yaml"))
