"""`verify`'s values and bounds accept right results, and refuse wrong ones that look right.

NumPy stands in for the kernels. tests/gpu/test_wrong_kernels.py has the same faults in real ones.
"""

from types import SimpleNamespace

import numpy as np
import pytest
from support import write_spec

from aotgemm.check import verify
from aotgemm.check.bounds import bits, magnitude_mask, ordered_bounds
from aotgemm.check.patterns import Patterns
from aotgemm.check.selection import Selection
from aotgemm.check.trials import trials
from aotgemm.errors import AotgemmError
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import D
from aotgemm.spec.resolve import read_spec


def program_of(folder, steps, dtype="bf16"):
    return read_spec(write_spec(folder, dtypes=dtype, epilogues=f"{{e: {steps}}}")).ops[0].program


@np.errstate(all="ignore")
def accepts(program, shape, values, kernel, slot=D):
    """Compares as the `visit` kernel of support.ptx does."""
    patterns = Patterns(program, shape, {}, values)
    dtype = program.operands[slot].dtype
    inputs = {s: patterns.make(s, 0) for s, o in enumerate(program.operands) if not o.output}
    bounds = ordered_bounds(patterns.answer(inputs)[slot], dtype)
    low, high, least_nan, _ = np.moveaxis(bounds, -1, 0)
    words = bits(kernel(*inputs.values()), dtype)
    mask = magnitude_mask(dtype)
    ordered = np.where(words < 0, -(words & mask), words) if mask else words
    is_nan = (least_nan > 0) & (words & mask >= least_nan)
    return (is_nan | ((low <= ordered) & (ordered <= high))).all()


def passes(program, kernel):
    cases = {(trial.shape, trial.values) for trial in trials(program, ("mk_nk",))}
    return all(accepts(program, shape, values, kernel) for shape, values in sorted(cases))


def silu(x):
    return x / (1 + np.exp(-x))


def test_nan_is_demanded(tmp_path):
    program = program_of(tmp_path, "[{expr: sqrt(x)}]")
    assert passes(program, lambda a, w: np.sqrt(a @ w.T))
    assert not passes(program, lambda a, w: np.where(a @ w.T < 0, 12345, np.sqrt(a @ w.T)))


def test_nan_and_infinity_in_the_inputs_reach_the_result(tmp_path):
    program = program_of(tmp_path, "[relu]")
    assert passes(program, lambda a, w: np.maximum(a @ w.T, 0))
    assert not passes(program, lambda a, w: np.fmax(a @ w.T, 0))


def test_a_clamp_is_reached(tmp_path):
    program = program_of(tmp_path, "[{gate: 'silu(min(gate, 7)) * (up + 1)'}]")
    assert passes(program, lambda a, w, up: silu(np.minimum(a @ w.T, 7)) * (a @ up.T + 1))
    wide = Shape(144, 272, 528), "wide"
    assert not accepts(program, *wide, lambda a, w, up: silu(a @ w.T) * (a @ up.T + 1))


@pytest.mark.parametrize("k", [4096, 65536])
@pytest.mark.parametrize("inputs", ["int8", "bf16", "e4m3"])
def test_one_lost_term_shows_at_any_k(tmp_path, inputs, k):
    program = program_of(tmp_path, "[]", f"{{name: x, a: {inputs}, w: {inputs}, d: {inputs}}}")
    assert accepts(program, Shape(16, 64, k), "exact", lambda a, w: a @ w.T)
    assert not accepts(program, Shape(16, 64, k), "exact", lambda a, w: a[:, 1:] @ w[:, 1:].T)


@pytest.mark.parametrize(
    ("step", "reduce"),
    [("row_sumsq", lambda x: np.square(x).sum(1)), ("row_lse", lambda x: np.log(np.exp(x).sum(1)))],
)
def test_a_long_row_that_loses_columns(tmp_path, step, reduce):
    program = program_of(tmp_path, f"[{step}]", "{name: x, a: e4m3, w: e4m3, d: bf16}")
    for n in (128256, 128256 - 512):

        def kernel(a, w, n=n):
            return reduce((a @ w.T)[:, np.arange(n) % len(w)])[:, None]

        assert accepts(program, Shape(16, 128256, 4096), "exact", kernel, 3) == (n == 128256)


def test_each_option_of_an_op_is_tried(tmp_path):
    program = program_of(tmp_path, "[{step: bias, optional: true}, add_c, store]")
    op_trials = list(trials(program, ("mk_nk",)))
    for given in ({"d": None}, {"bias": None}, {"beta": 0, "c": None}, {"beta": 0, "c": np.nan}):
        assert given in [trial.given for trial in op_trials]
    names = [operand.name for operand in program.operands]
    assert {
        (names[trial.in_place[0]], names[trial.in_place[1]])
        for trial in op_trials
        if trial.in_place
    } == {
        ("d", "c"),
        ("aux", "c"),
    }
    assert any(
        trial.shape.m > 1000 and trial.shape.batch > 1 and "w" not in trial.broadcast
        for trial in op_trials
    )


def test_an_op_with_no_variant_for_the_gpu_is_unchecked(tiny, monkeypatch, capsys):
    monkeypatch.setattr(verify, "gpu", lambda: SimpleNamespace(arch=120, name="a GPU"))
    with pytest.raises(AotgemmError, match="1 algos or ops are unchecked"):
        verify.run(Selection(tiny))
    assert capsys.readouterr().out == "UNCHECKED tiny_linear_bf16: it has no variant for sm_120\n"


def test_an_algo_that_takes_no_case_is_unchecked(tiny, monkeypatch, capsys):
    def faults(cases, checked):
        checked["first"], checked["second"] = 3, 0
        return []

    monkeypatch.setattr(verify, "gpu", lambda: SimpleNamespace(arch=90, name="a GPU"))
    monkeypatch.setattr(verify, "faults", faults)
    monkeypatch.setattr(verify, "invariance_faults", lambda *_: [])
    monkeypatch.setattr(verify.relaying, "faults", lambda op: [])
    with pytest.raises(AotgemmError, match="1 algos or ops are unchecked"):
        verify.run(Selection(tiny))
    assert "UNCHECKED tiny_linear_bf16 second" in capsys.readouterr().out
