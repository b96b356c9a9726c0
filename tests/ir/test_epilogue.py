"""Tests how steps become params and programs, and the formulas and `verify`'s reference."""

import json

import epilogue_reference
import layer_steps
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_spec

from aotgemm.check import reference
from aotgemm.check.bounds import ordered_bounds
from aotgemm.check.intervals import around
from aotgemm.errors import InputError
from aotgemm.ir.compose import StepError, compose
from aotgemm.ir.layer_steps import LAYER_STEPS
from aotgemm.ir.program import D
from aotgemm.ir.steps import STEPS, Step, StepUse
from aotgemm.spec.resolve import read_spec


def program_of(tmp_path, steps):
    return read_spec(write_spec(tmp_path, epilogues=f"{{e: {steps}}}")).ops[0].program


@pytest.mark.parametrize(
    ("steps", "fields"),
    [
        ("[bias, swiglu]", "bias:bf16 up_bias:bf16 up:bf16"),
        ("[swiglu, bias]", "up:bf16 bias:bf16"),
        (
            "[rms_scale, add_c, store, geglu]",
            "sumsq:fp32 eps:fp32 beta:fp32 c:bf16 up_c:bf16 aux:bf16 up_aux:bf16 up:bf16",
        ),
        ("[bias, {step: bias, as: b2, dtype: fp32}]", "bias:bf16 b2:fp32"),
        ("[{step: add_c, as: z}, {step: glu, as: w3}]", "z_beta:fp32 z_c:bf16 up_z_c:bf16 w3:bf16"),
        (
            "[{gate: gate * up + s + r, operands: {s: device_scalar, r: per_row}}]",
            "up:bf16 s:fp32 r:fp32",
        ),
        (
            "[residual, store, row_sumsq, col_scale]",
            "residual:bf16 aux:bf16 row_sumsq:fp32 col_scale:bf16",
        ),
    ],
)
def test_params_fields(tmp_path, steps, fields):
    operands = program_of(tmp_path, steps).operands[3:]
    assert " ".join(f"{operand.name}:{operand.dtype}" for operand in operands) == fields


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("geglu", "only one gate"),
        ("{step: bias, as: up}", "'up' is used twice"),
        ("{step: bias, as: class}", "keyword of C++"),
        ("{step: bias, as: fn}", "keyword of Rust"),
        ("{step: relu, optional: true}", "'optional' needs a step with a pointer"),
        ("{step: relu, as: r}", "'as' needs a step with a field"),
        ("{step: row_scale, dtype: fp16}", "'dtype' applies only"),
        ("{step: bias, expr: x}", "exactly one of"),
        ("{expr: sigmod(x)}", "unknown function 'sigmod'; did you mean 'sigmoid'?"),
        ("{expr: exp2(x)}", "unknown function 'exp2'"),
        ("{expr: x * slop, operands: {slope: scalar}}", "did you mean 'slope'?"),
        ("{expr: x, operands: {x: scalar}}", "cannot be an operand"),
        ("{expr: x, operands: {v: vector}}", "unknown kind 'vector'"),
        ("{expr: exp(x), operands: {exp: scalar}}", "'exp' is a value here"),
        ("{expr: min(x)}", "min takes 2 argument(s), not 1"),
        ("{expr: x ** 2}", "only + - * /"),
        ("{expr: x +}", "cannot parse"),
        ("{expr: 'x # y'}", "cannot hold '#'"),
        ("{expr: x * 1e39}", "too large for fp32"),
        ("{expr: \"__import__('os').system('true')\"}", "only + - * /"),
        ("{expr: '" + "-" * 40 + "x'}", "deeper than 32"),
        ("{expr: " + "x+" * 330 + "x > 0}", "only + - * /, numbers, names and calls, not 'x+x"),
        ("{expr: " + "x+" * 600 + "x}", "longer than 1000"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_points_at_its_step(tmp_path, second, message):
    path = write_spec(tmp_path, epilogues=f"\n  e:\n    - swiglu\n    - {second}\n    - relu")
    with pytest.raises(InputError) as caught:
        read_spec(path)
    assert str(caught.value).startswith(f"{path}:8: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("[relu, row_sum, swiglu]", "step 2 of 'e': a row reduction cannot come before the gate"),
        ("[{step: swiglu, optional: true}]", "step 1 of 'e': a gate cannot be optional"),
        ("[bias, swiglu, {step: bias, as: up_bias}]", "step 3 of 'e': the field 'up_bias' is used"),
    ],
)
def test_an_order_that_cannot_work(tmp_path, steps, message):
    with pytest.raises(InputError, match=message):
        program_of(tmp_path, steps)


def test_the_independent_reference_knows_every_step():
    of_layers = (step for name in layer_steps.EPILOGUES for step in layer_steps.long_form(name))
    known = {step.get("step") for step in (*epilogue_reference.every_step(), *of_layers)}
    assert known - {None} == {*STEPS, *LAYER_STEPS}


@pytest.mark.parametrize("name", epilogue_reference.EPILOGUES)
def test_the_reference_agrees_with_the_independent_one(tmp_path, name):
    steps = epilogue_reference.EPILOGUES[name]
    random = np.random.default_rng(0)
    program = program_of(tmp_path, json.dumps(steps))
    inputs = {
        slot: random.uniform(0.5 if operand.kind == "per_row" else -1, 1, operand.extent(5, 7, 9))
        for slot, operand in enumerate(program.operands)
        if not operand.output and not (operand.optional and slot % 2)
    }
    named = {program.operands[slot].name: value for slot, value in inputs.items()}
    named |= {name: abs(value) for name, value in named.items() if name.endswith("eps")}
    inputs = {slot: named[program.operands[slot].name] for slot in inputs}
    products = [reference.multiply(inputs[0], inputs[slot], program) for slot in program.weights]
    outputs = reference.evaluate(program, products, inputs, 9, np.ones(7))
    expected = epilogue_reference.run(steps, named)
    assert {program.operands[slot].name for slot in outputs} == set(expected)
    for slot, bounded in outputs.items():
        want = expected[program.operands[slot].name]
        np.testing.assert_allclose(bounded.value, want, rtol=1e-9, atol=1e-12)
        assert (bounded.high - bounded.low < 2e-3 * (1 + abs(want))).all()


formulas = st.recursive(
    st.sampled_from(["x", "2", "0.5", "3e-1"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from("+-*"), inner).map(" ".join),
        st.tuples(st.sampled_from(["-", "abs", ""]), inner).map(lambda p: f"{p[0]}({p[1]})"),
        st.tuples(st.sampled_from(["min", "max"]), inner, inner).map(
            lambda p: "{}({}, {})".format(*p)
        ),
    ),
    max_leaves=10,
)


def formula_program(text):
    return compose([StepUse(Step(text, from_spec=True))], "fp16", "fp16", "fp16")


@given(formulas)
def test_a_formula_means_what_python_means(text):
    x = around(np.array([[-1.25]]))
    value = reference.evaluate(formula_program(text), [x], {}, 1, np.ones(1))[D].value
    assert value.item() == pytest.approx(eval(text, {"x": -1.25}))


@given(st.text("x1e.+-*/(),_[]'\"\\:= \nabsminrelu\0", max_size=14))
def test_any_text_is_a_formula_or_an_error(text):
    try:
        assert formula_program(text).nodes[-1].op == "store"
    except StepError as error:
        assert error.index == 0


def test_bounds_admit_only_the_nearest_roundings():
    halfway = 1 + 2.0**-11
    expected = around(np.array([[1.0, halfway, -1.0, np.inf]]), 1e-6)
    assert ordered_bounds(expected, "fp16")[..., :2].tolist() == [
        [[0x3C00, 0x3C00], [0x3C00, 0x3C01], [-0x3C00, -0x3C00], [0x7C00, 0x7C00]]
    ]
