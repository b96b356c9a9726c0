"""Every family of kernel, through `verify`'s own checks; and that those checks can fail."""

from collections import Counter
from itertools import chain

import numpy as np
import pytest

from aotgemm.device import verify
from aotgemm.device.case import Case
from aotgemm.device.cuda import gpu
from aotgemm.epilogue.program import D

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", ["linear_fp16", "crowded_fp16", "gated_bf16"])
def test_every_algo_on_ragged_shapes(ops, name):
    op, checked = ops("families")[f"families_{name}"], Counter()
    cases = chain(verify.ragged_cases(op), [Case(op, (300, 1024, 14336))])
    assert list(verify.faults(cases, checked)) == []
    assert len(checked) == len(op.algos) + 1
    assert min(checked.values()) >= 6


@pytest.mark.parametrize("shape", [(17000, 128256, 64), (8, 140000, 16384), (140000, 8, 16384)])
def test_offsets_past_32_bits(ops, shape):
    op = ops("families")["families_linear_fp16"]
    case = Case(op, shape)
    assert [case.check(algo.id) for algo in op.algos] == [[]] * len(op.algos)


def test_the_checks_see_each_kind_of_fault(ops):
    case = Case(ops("families")["families_linear_fp16"], (300, 520, 64), "padded")
    d = case.matrices[D]
    assert case.faults()[0].startswith("d has 156000 wrong elements; [0, 0] is nan")

    def faults_after(offset, change):
        case.prepare()
        case.launch()
        bits = change(d.memory.download(d.start + offset, 2).view(np.uint16))
        for index, byte in enumerate(bits.tobytes()):
            gpu().call("cuMemsetD8Async", d.address + offset + index, byte, 1, gpu().stream)
        return case.faults()

    last = (299 * d.strides[0] + 519) * 2
    assert faults_after(last, lambda bits: bits) == []
    assert "1 wrong elements; [299, 519]" in faults_after(last, lambda bits: bits + 2)[0]
    for outside in (-2, 520 * 2, last + 2):
        assert "outside its elements" in faults_after(outside, lambda bits: bits & 0)[0]
