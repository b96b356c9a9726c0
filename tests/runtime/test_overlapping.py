"""Which operands may share memory."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import INVALID_ARGUMENT, OK, Call, write_spec

from aotgemm.builder.build import build

BASE = 50 << 40


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overlapping")
    integers = "{plain: [scale, add_c], exact: [scale, {step: add_c, dtype: int32}]}"
    keys = {
        "batching": "strided",
        "tiles": "16x32x32",
        "epilogues": "{norm: [residual, store, row_sumsq]}",
        "groups": f"[{{dtypes: int8, epilogues: {integers}}}]",
    }
    build(write_spec(folder, **keys), folder / "out")
    return folder / "out"


@pytest.fixture
def ops(driver, folder):
    return driver.open(folder).ops


def norm_call(ops, *shape, **addresses):
    call = Call(ops["t_norm_bf16"], *shape)
    call.give_workspace(1 << 20)
    for name, address in addresses.items():
        call.point(name, address)
    return call


@pytest.mark.parametrize(
    ("addresses", "message"),
    [
        ({"d": BASE, "a": BASE}, "d overlaps a"),
        ({"d": BASE, "w": BASE + 64 * 64 * 2 - 2}, "d overlaps w"),
        ({"aux": BASE + 128, "residual": BASE}, "aux overlaps residual"),
        ({"aux": BASE, "d": BASE}, "d overlaps aux"),
        ({"row_sumsq": BASE + 64, "a": BASE}, "row_sumsq overlaps a"),
        ({"residual": 100 << 40}, "workspace overlaps residual"),
        ({"d": BASE, "w": BASE + 64 * 64 * 2}, None),
        ({"a": BASE, "w": BASE, "residual": BASE}, None),
        ({"aux": BASE, "residual": BASE}, None),
        ({"d": BASE, "residual": BASE}, None),
    ],
)
def test_an_output_is_apart_or_exactly_an_epilogues_input(ops, driver, addresses, message):
    call = norm_call(ops, 64, 64, 64, **addresses)
    assert call.run(driver.stream()) == (INVALID_ARGUMENT if message else OK)
    assert call.error.replace("params->", "") == (f"t_norm_bf16: {message}" if message else "")


@pytest.mark.parametrize("stride", ["row_stride", "col_stride", "batch_stride"])
@pytest.mark.parametrize("name", ["a", "d", "residual"])
def test_a_stride_that_overflows(ops, driver, name, stride):
    call = norm_call(ops, 64, 64, 64, 2)
    setattr(call.fields[name], stride, 2**63 - 1)
    assert call.run(driver.stream()) == INVALID_ARGUMENT
    assert "past the end of memory" in call.error


def test_an_int32_d_can_only_be_an_int32_c(ops, driver):
    plain = Call(ops["t_plain_int8"])
    exact = Call(ops["t_exact_int8"])
    for call in (plain, exact):
        call.point("c", BASE)
        call.point("d", BASE)
    assert (plain.run(driver.stream()), exact.run(driver.stream())) == (INVALID_ARGUMENT, OK)
    assert "d cannot be params->c, as it is int32 and that is fp32" in plain.error


layouts = st.tuples(st.integers(0, 40), st.integers(1, 24), st.integers(1, 8), st.integers(1, 90))


@given(st.tuples(*[st.integers(1, 4)] * 3), layouts, layouts)
def test_overlap_is_decided_element_by_element(ops, driver, counts, of_d, of_a):
    m, n, batch = counts
    call = norm_call(ops, m, n, n, batch)
    elements = {}
    for name, (start, *strides) in (("d", of_d), ("a", of_a)):
        field = call.fields[name]
        call.point(name, BASE + 2 * start)
        field.row_stride, field.col_stride, field.batch_stride = strides
        elements[name] = [
            start + sum(index * stride for index, stride in zip(place, strides, strict=True))
            for place in product(*map(range, counts))
        ]
    apart = len(set(elements["d"]) - set(elements["a"])) == len(elements["d"])
    assert call.run(driver.stream()) == (OK if apart else INVALID_ARGUMENT)
