"""Runs `verify`'s checks on every family of kernel."""

from collections import Counter
from itertools import chain

import pytest

from aotgemm.check import relaying, verify
from aotgemm.check.case import Case

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["linear_fp16", "crowded_fp16", "gated_bf16"])
def test_every_algo_on_awkward_cases(ops, name):
    op = ops("families")[f"families_{name}"]
    checked = Counter()
    cases = chain(verify.awkward_cases(op), [Case(op, (300, 1024, 14336))])
    assert list(verify.faults(cases, checked)) == []
    assert [*verify.flex_faults(op), *verify.invariance_faults(op)] == []
    assert list(relaying.faults(op)) == []
    assert len(checked) == len(op.algos) + 1
    assert min(checked.values()) >= 6


@pytest.mark.parametrize("shape", [(17000, 128256, 64), (8, 140000, 16384), (140000, 8, 16384)])
def test_offsets_past_32_bits(ops, shape):
    op = ops("families")["families_linear_fp16"]
    case = Case(op, shape)
    assert [case.check(algo.id) for algo in op.algos] == [[]] * len(op.algos)
