"""`aotgemm init` on a log of cuBLAS calls."""

import json
import os
import tracemalloc
from itertools import product
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from aotgemm.builder.build import list_variants
from aotgemm.cublas.services import find_services
from aotgemm.errors import AotgemmWarning, InputError
from aotgemm.formats.call_log import Step, Type
from aotgemm.init.spec import initial_spec
from aotgemm.plan.size import check_size
from aotgemm.spec.resolve import read_spec

HALVES = {"a": "fp16", "w": "fp16", "d": "fp16"}


def line(steps=(), **keys):
    steps = [{"step": step} if isinstance(step, str) else step for step in steps]
    call = {"aotgemm_log": 1, "function": "cublasGemmEx", "served": False, "dtype": HALVES}
    return json.dumps(call | {"steps": steps, "m": 8, "n": 64, "k": 32} | keys)


def ops_for(tmp_path, *lines):
    (tmp_path / "log").write_text("".join(log_line + "\n" for log_line in lines))
    (tmp_path / "spec.yaml").write_text(initial_spec(str(tmp_path / "log"), 1, [], None))
    ops = read_spec(tmp_path / "spec.yaml").ops
    return ops, find_services((op.name, op.program, op.layouts) for op in ops)


def test_calls_share_an_op_where_one_can_serve_them(tmp_path):
    bias = {"step": "bias", "dtype": "fp16"}
    calls = [line(m=1), line(["scale"], layout="km_kn"), line([bias], batching="strided", batch=4)]
    (op,), (service,) = ops_for(tmp_path, *calls)
    assert (service.members, service.bias_is_optional) == (("alpha", "bias"), True)
    assert (service.batching, set(op.layouts)) == ("strided", {"mk_nk", "km_kn"})
    assert op.shapes == ((1, 64, 32, 1), (8, 64, 32, 1), (8, 64, 32, 4))


CALLS = st.fixed_dictionaries(
    {
        "scalars": st.sampled_from(
            ["", "scale", "add_c", "scale add_c", "device_scale device_add_c"]
        ),
        "bias": st.sampled_from([None, "fp16", "fp32"]),
        "activation": st.sampled_from([None, "relu", "gelu_tanh"]),
        "batching": st.sampled_from(["none", "strided", "pointers"]),
        "layout": st.sampled_from(["mk_nk", "km_kn"]),
        "k": st.sampled_from([0, 32, 2**40]),
    }
)


@settings(max_examples=40)
@given(st.lists(CALLS, min_size=1, max_size=6))
def test_every_logged_call_has_an_op(tmp_path, calls):
    def logged(scalars, bias, activation, **keys):
        steps = [*scalars.split(), bias and {"step": "bias", "dtype": bias}, activation]
        return line(filter(None, steps), **keys)

    def serves(service, scalars, bias, activation, batching, layout, k):
        members = {
            {"scale": "alpha", "add_c": "beta"}.get(step, "device_beta") for step in scalars.split()
        }
        return (
            members <= set(service.members)
            and bool(service.device_scalars) == ("device" in scalars)
            and (service.bias == bias or (not bias and service.bias_is_optional))
            and service.activation == activation
            and service.batching in (batching, "strided" if batching == "none" else batching)
            and layout in service.layouts
        )

    ops, services = ops_for(tmp_path, *(logged(**call) for call in calls))
    assert len(ops) == len(services) <= len(calls)
    assert all(any(serves(service, **call) for service in services) for call in calls)


def test_a_long_log_keeps_its_heaviest_shapes(tmp_path):
    calls = [line(m=m, n=n) for m in range(1000, 1030) for n in range(1, 400)]
    (op,), _ = ops_for(tmp_path, *calls)
    assert {(1000, 399, 32, 1), (1029, 399, 32, 1)} <= set(op.shapes)
    assert len(op.shapes) == 1200


def test_the_stored_log_of_version_1_reads(tmp_path):
    lines = (ROOT / "tests" / "stored" / "log_1.jsonl").read_text().splitlines()
    ops, services = ops_for(tmp_path, *lines)
    assert len(ops) == len(services) > 5


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (line()[9:], "log:2: this is not a whole line"),
        pytest.param("x" * 2**21, "log:2: this is not a whole line", id="too long"),
        ("[]", "log:2: this is not a whole line"),
        (line(aotgemm_log=None), "log:2: this is not a whole line"),
        (line(aotgemm_log=2), "log:2: this log format needs a newer aotgemm"),
        (line(function="x\nname: y"), "log:2: function: "),
        (line(["swiglu"]), "log:2: steps.0.step: "),
        (line(m=-1), "log:2: m: "),
    ],
)
def test_a_bad_line_is_named(tmp_path, bad, message):
    with pytest.raises(InputError, match=message):
        ops_for(tmp_path, line(), bad)


def test_a_models_options_are_refused(tmp_path):
    ops_for(tmp_path, line())
    with pytest.raises(InputError, match="only --arch and --name"):
        initial_spec(str(tmp_path / "log"), 2, [], None)


def spec_text(tmp_path, log, archs=()):
    (tmp_path / "log").write_text(log)
    text = initial_spec(str(tmp_path / "log"), 1, archs, None)
    (tmp_path / "spec.yaml").write_text(text)
    return text


@pytest.mark.parametrize("joined", [False, True])
def test_a_line_that_is_cut_anywhere_costs_only_that_call(tmp_path, joined):
    first = line(m=1) + "\n"
    cut = line(["relu"], m=2)
    last = line(m=3) + "\n"
    rest = last if joined else ""
    expected = spec_text(tmp_path, first + rest)
    for length in range(1, len(cut), 3):
        with pytest.warns(AotgemmWarning, match="log:2: this call is cut short") as warnings:
            assert spec_text(tmp_path, first + cut[:length] + rest) == expected
        assert len(warnings) == 1


def test_a_log_may_start_with_a_cut_line_and_end_with_zeros(tmp_path):
    expected = spec_text(tmp_path, line() + "\n")
    with pytest.warns(AotgemmWarning, match="log:1: .* and so are 1 more"):
        text = spec_text(tmp_path, line()[:7] + line() + "\n" + line()[:50] + "\0" * 4000)
    assert text == expected
    with pytest.raises(InputError, match="log:1: this is not a whole line"):
        spec_text(tmp_path, line()[:50])


@pytest.mark.filterwarnings("error")
def test_logs_join_without_a_line_break(tmp_path):
    assert "m: [1, 2]" in spec_text(tmp_path, line(m=1) + line(m=2))


@pytest.mark.parametrize("size", ["m", "n"])
def test_memory_does_not_grow_with_the_log(tmp_path, size):
    def peak_bytes(count):
        (tmp_path / "log").write_text("".join(line(**{size: 1 + i}) + "\n" for i in range(count)))
        tracemalloc.start()
        try:
            initial_spec(str(tmp_path / "log"), 1, [], None)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(1)  # which compiles the template
    assert peak_bytes(9000) < 1.5 * peak_bytes(3000) < 4 << 20


def test_many_values_of_m_leave_both_small_and_large_ones(tmp_path):
    (op,), _ = ops_for(tmp_path, *(line(m=m) for m in range(1, 5001)))
    rows = [shape.m for shape in op.shapes]
    assert (rows[0], rows[-1], len(rows)) == (1, 5000, 12)
    assert sum(m <= 64 for m in rows) >= 3


def test_a_log_past_the_limit_is_refused_unread(tmp_path):
    spec_text(tmp_path, line() + "\n")
    os.truncate(tmp_path / "log", 1 << 30)
    with pytest.raises(InputError, match="log:1: a log can have at most 512 MiB"):
        initial_spec(str(tmp_path / "log"), 1, [], None)


def test_fast_accumulation_with_block_scales_gets_full_sums(tmp_path):
    blocks = {"a": "e4m3", "w": "e4m3", "d": "bf16", "scaling": {"a": "block", "w": "block"}}
    _, (service,) = ops_for(tmp_path, line(dtype=blocks | {"fast_accum": True}), line(dtype=blocks))
    assert (service.product.a_scaling, service.product.fast_accum) == ("block", False)


TYPES = st.sampled_from(get_args(Type))
FP8 = st.sampled_from(["e4m3", "e5m2"])
SCALINGS = st.sampled_from(["none", "tensor", "row", "block"])
SCALES = {
    "fast_accum": st.booleans(),
    "scaling": st.fixed_dictionaries({"a": SCALINGS, "w": SCALINGS}),
}
PRECISION = {"precision": st.sampled_from(["ieee", "tf32"])}
STEP = st.fixed_dictionaries(
    {"step": st.sampled_from(get_args(Step.__annotations__["step"]))}, optional={"dtype": TYPES}
)
SIZES = st.sampled_from([128, 1, 7, 4096, 0, 2**31 - 2**16, 2**40])
ANY_CALL = st.fixed_dictionaries(
    {
        "dtype": st.fixed_dictionaries({"a": FP8, "w": FP8, "d": TYPES} | SCALES)
        | st.fixed_dictionaries({"a": TYPES, "w": TYPES, "d": TYPES}, optional=SCALES | PRECISION),
        "steps": st.lists(STEP, max_size=3),
        "layout": st.sampled_from(["mk_nk", "mk_kn", "km_nk", "km_kn"]),
        "batching": st.sampled_from(["none", "strided", "pointers"]),
        **dict.fromkeys(["m", "n", "k", "batch"], SIZES),
    },
    optional={"helper": st.just("triangular_solve")},
)


@settings(max_examples=30)
@given(st.lists(ANY_CALL, min_size=1, max_size=4), st.sampled_from([80, 89, 90, 100, 120]))
def test_the_spec_for_any_valid_log_passes_a_dry_run(tmp_path, calls, arch):
    spec_text(tmp_path, "".join(line(**call) + "\n" for call in calls), [arch])
    assert list(list_variants(tmp_path / "spec.yaml", None))


def test_a_call_that_no_op_can_have_is_named(tmp_path):
    text = spec_text(tmp_path, line(dtype=HALVES | {"fast_accum": True}))
    assert "No spec can serve some calls of cublasGemmEx." in text


@pytest.mark.parametrize("layouts", [["mk_nk"], ["mk_nk", "mk_kn", "km_nk", "km_kn"]])
def test_too_many_kinds_of_call_leave_those_with_the_most_work(tmp_path, layouts):
    scalings = ["none", "tensor", "row", "block"]
    kinds = product(
        ["e4m3", "e5m2"], ["fp16", "bf16", "fp32"], scalings, scalings, ["relu", "gelu_tanh"]
    )
    lines = []
    for number, (a, d, a_scaling, w_scaling, activation) in enumerate(kinds, 1):
        dtype = {"a": a, "w": "e4m3", "d": d, "scaling": {"a": a_scaling, "w": w_scaling}}
        steps = ["scale", "add_c", {"step": "bias", "dtype": "e5m2"}, activation]
        lines += [line(steps, dtype=dtype, layout=layout, n=number) for layout in layouts]
    with pytest.warns(AotgemmWarning, match="the log needs 192 ops"):
        spec_text(tmp_path, "\n".join(lines))
    spec = read_spec(tmp_path / "spec.yaml")
    check_size(spec, None)
    assert [op.shapes[0].n for op in spec.ops] == list(range(193 - len(spec.ops), 193))
    assert len(spec.ops) > 30


def test_long_sizes_and_many_functions_fit_in_a_spec(tmp_path):
    activations = ([], ["relu"], ["gelu_tanh"], ["device_scale"])
    large = range(10**9, 10**9 + 100)
    lines = [
        line(steps, m=m, n=n, k=n, batch=n, batching="strided")
        for steps, n, m in product(activations, large, large[:12])
    ]
    lines += [line(function=f"cublas{i:080}", dtype=None) for i in range(900)]
    ops, _ = ops_for(tmp_path, *lines)
    assert [len(op.shapes) > 600 for op in ops] == [True] * 4
