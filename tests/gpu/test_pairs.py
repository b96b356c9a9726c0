"""Checks variants with every pair of the Hopper kernel's flags, and Triton's narrowest tiles."""

from collections import Counter

import pytest
from hopper_pairs.recipes import read_chosen

from aotgemm.check import relaying, verify

pytestmark = pytest.mark.gpu


def assert_right(op):
    checked = Counter()
    assert list(verify.faults(verify.awkward_cases(op), checked)) == []
    assert [*verify.flex_faults(op), *verify.invariance_faults(op)] == []
    assert list(relaying.faults(op)) == []
    assert all(checked[algo.name] for algo in op.algos)


@pytest.mark.parametrize("line", range(1, len(read_chosen()) + 1))
def test_each_variant_of_the_set(ops, line):
    (op,) = (op for name, op in ops("pairs").items() if name.startswith(f"pairs_v{line}_"))
    assert_right(op)


@pytest.mark.parametrize("name", ["swiglu_int4", "linear_nvfp4", "linear_int8"])
def test_packed_weights_on_tiles_of_one_strip(ops, name):
    assert_right(ops("strips")[f"strips_{name}"])
