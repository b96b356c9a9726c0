"""Checks that `verify` fails on kernels that really compute wrong results."""

from collections import Counter
from copy import copy

import numpy as np
import pytest

from aotgemm.binding.library import AUTO
from aotgemm.check import invariance, verify
from aotgemm.check.case import Case
from aotgemm.check.selection import Selection
from aotgemm.errors import AotgemmError
from aotgemm.ir.program import D

pytestmark = pytest.mark.gpu


def faults(cases):
    return list(verify.faults(cases, Counter()))


@pytest.mark.parametrize(
    ("right", "wrong"), [("root", "root_without_nan"), ("clamped", "unclamped")]
)
def test_another_formula(ops, right, wrong):
    op, impostor = (copy(ops("wrong")[f"wrong_{name}_bf16"]) for name in (right, wrong))
    impostor.program = op.program
    assert faults(verify.awkward_cases(op)) == []
    assert faults(verify.awkward_cases(impostor))


@pytest.mark.parametrize(
    ("name", "shape", "size", "lost"),
    [
        ("linear_int8", (16, 272, 4096), "k", 16),
        ("sum_fp8", (16, 128256, 4096), "n", 512),
        ("lse_fp8", (16, 128256, 4096), "n", 512),
    ],
)
def test_lost_terms(ops, name, shape, size, lost):
    given = {"d": None} if size == "n" else {}
    case = Case(ops("wrong")[f"wrong_{name}"], shape, given=given, values="exact")
    assert case.check() == []
    setattr(case.call.problem, size, getattr(case.shape, size) - lost)
    assert case.check()


def test_a_choice_of_algo_that_changes_the_bits(ops, monkeypatch):
    op = ops("cases")["cases_invariant_wide"]
    assert list(invariance.differences(op, {AUTO: "AUTO"}, 512, 8192)) == []
    monkeypatch.setattr(invariance, "BATCH_INVARIANT", 0)
    assert list(invariance.differences(op, {AUTO: "AUTO"}, 512, 8192))


def test_an_algo_that_takes_no_case_is_unchecked(prepared, monkeypatch, capsys):
    monkeypatch.setattr(verify, "awkward_cases", lambda op: [])
    with pytest.raises(AotgemmError, match="0 results are wrong, and 2 algos or ops are unchecked"):
        verify.run(Selection(prepared("tiny"), m=(3,), nk=((7, 7),)))
    assert "UNCHECKED tiny_linear_bf16 cute_" in capsys.readouterr().out


def test_the_checks_see_each_kind_of_fault(ops):
    case = Case(ops("families")["families_linear_fp16"], (300, 520, 64), "padded")
    d = case.matrices[D]
    assert case.faults()[0].startswith("d has 156000 wrong elements; [0, 0] is nan")

    def faults_after(offset, change):
        case.prepare()
        case.launch()
        bits = change(d.memory.download(d.start + offset, 2).view(np.uint16))
        for index, byte in enumerate(bits.tobytes()):
            d.memory.fill(byte, d.start + offset + index, 1)
        return case.faults()

    last = (299 * d.strides[0] + 519) * 2
    assert faults_after(last, lambda bits: bits) == []
    assert "1 wrong elements; [299, 519]" in faults_after(last, lambda bits: bits + 2)[0]
    for outside in (-2, 520 * 2, last + 2):
        assert "outside its elements" in faults_after(outside, lambda bits: bits & 0)[0]
