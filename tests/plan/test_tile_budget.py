"""The key `tile_budget`, which limits the tiles of `tiles: auto`."""

from collections import Counter

import numpy as np
import pytest
from support import write_spec

from aotgemm.errors import AotgemmWarning, InputError
from aotgemm.ir.archs import PTX
from aotgemm.plan.auto import _choose_greedily, _choose_within_budget
from aotgemm.plan.size import most_variants
from aotgemm.plan.tiles import tiles_of
from aotgemm.plan.typical_shapes import UNALIGNED_COUNT
from aotgemm.spec.resolve import read_spec


def ops_of(folder, **keys):
    return read_spec(write_spec(folder, tiles=None, **keys)).ops


def test_each_architecture_gets_its_budget_and_the_fallback(tmp_path):
    budget = "{H100: 6, ptx: 1, default: 3}"
    (op,) = ops_of(tmp_path, archs="[80, 90]", ptx="true", tile_budget=budget)
    assert Counter(target.arch for _tile, target in tiles_of(op)) == {90: 7, 80: 4, PTX: 2}
    assert most_variants(op) == 13


def test_a_group_inherits_the_budget_or_replaces_it(tmp_path):
    groups = "[{epilogues: {b: []}}, {epilogues: {c: []}, tile_budget: {sm_90: 5}}]"
    ops = ops_of(tmp_path, archs="[80, 90]", tile_budget=2, groups=groups)
    assert [op.tile_budgets for op in ops] == [{80: 2, 90: 2}, {80: 2, 90: 2}, {90: 5}]


def test_a_budget_that_is_large_enough_changes_nothing(tmp_path):
    (unlimited,) = ops_of(tmp_path, archs=80)
    (limited,) = ops_of(tmp_path, archs=80, tile_budget=11)
    assert tiles_of(limited) == tiles_of(unlimited)


def test_a_compromise_makes_way_for_two_specialists():
    # Each tile has two losses: one on a decode shape and one on a prefill shape.
    compromise = [1, 1]
    for_decode = [0, 3]
    for_prefill = [3, 0]
    losses = np.array([compromise, for_decode, for_prefill], dtype=np.float32)
    losses = np.pad(losses, [(0, 0), (0, UNALIGNED_COUNT)])
    weights = [1.0] * losses.shape[1]
    assert sorted(_choose_greedily(losses, weights, [], 2, min_gain=0.1)) == [0, 1]
    assert sorted(_choose_within_budget(losses, weights, 0, 2)) == [1, 2]


@pytest.mark.parametrize("budget", ["0", "few", "[3]", "{sm_75: 3}", "{sm_90: -1}"])
def test_a_bad_budget_is_refused_with_its_line(tmp_path, budget):
    with pytest.raises(InputError, match=r"yaml:\d+: "):
        ops_of(tmp_path, tile_budget=budget)


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ("0", "6: tile_budget is a number from 1 to 1024, or a mapping; not '0'"),
        ("\n  h100: 2\n  defaults: 9", "8: unknown architecture 'defaults'; .*, ptx, default"),
    ],
)
def test_the_error_is_about_what_the_spec_says(tmp_path, budget, message):
    with pytest.raises(InputError, match=f"yaml:{message}$"):
        read_spec(write_spec(tmp_path, tile_budget=budget))


def test_two_budgets_for_one_architecture_get_a_warning(tmp_path):
    spec = write_spec(tmp_path, archs=90, tile_budget="\n  h100: 2\n  h200: 9")
    with pytest.warns(AotgemmWarning, match="yaml:8: h200 .* mean sm_90; .* 9, and not 2$"):
        (op,) = read_spec(spec).ops
    assert op.tile_budgets == {90: 9}
