"""How the Hopper kernel reads a grouped op's offsets, with NumPy in place of a warp.

The kernel is traced as plain Python, so its own function runs here. Each value is an array of 32
lanes, and the few instructions that the function uses are replaced by their NumPy equivalents.
"""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

TILE_ROWS = 16
CLUSTER_CTAS = 2
CLUSTER_ROWS = TILE_ROWS * CLUSTER_CTAS


class Register(np.ndarray):
    """A kernel's values never change, so `x += y` has to make a new one."""

    def __iadd__(self, other):
        return self + other


def lanes(value):
    return np.full(32, value, np.int32).view(Register)


def fold(start, stop, stride, values, update):
    for index in range(start, stop[0], stride):
        values = update(lanes(index), values)
    return values


def unsigned_ceil_div(value, divisor):
    return lanes(((value + (divisor - 1)).view(np.uint32) // divisor).view(np.int32))


def across_warp(operation, value):
    """redux.sync compares its values as unsigned."""
    return lanes(getattr(np, operation)(value.view(np.uint32)).view(np.int32))


@pytest.fixture
def find_group(monkeypatch):
    from aotgemm.kernels.hopper.device import groups

    monkeypatch.setattr(groups, "Int32", lanes)
    monkeypatch.setattr(groups, "Int64", np.int64)
    monkeypatch.setattr(groups, "Boolean", bool)
    monkeypatch.setattr(groups, "cutlass", SimpleNamespace(min=np.minimum, max=np.maximum))
    monkeypatch.setattr(groups, "select", np.where)
    monkeypatch.setattr(groups, "fold", fold)
    monkeypatch.setattr(groups, "ceil_div", unsigned_ceil_div)

    def find(offsets, m, cluster_row):
        memory = np.array(offsets, np.int32)
        instructions = SimpleNamespace(
            across_warp=across_warp,
            shuffle_up=np.roll,  # the lanes that wrap around are ignored
            load_bits=lambda address, size, _: memory[address // size],
        )
        monkeypatch.setattr(groups, "ptx", instructions)
        arguments = {"batch": lanes(len(offsets) - 1), "pointer": 0}
        cta = SimpleNamespace(
            tile=SimpleNamespace(m=TILE_ROWS, cluster=(CLUSTER_CTAS, 1)),
            lane=np.arange(32, dtype=np.int32),
            m=lanes(m),
            arg=lambda kind, slot=0: arguments[kind],
        )
        return tuple(int(field[0]) for field in groups.find_group(cta, lanes(cluster_row)))

    return find


def expected_groups(offsets, m):
    """Returns a tuple for each row of cluster tiles: its group, the number of rows of tiles before
    that group, and the group's two ends."""
    found = []
    for number, (begin, end) in enumerate(pairwise(np.clip(offsets, 0, m).tolist())):
        if end < begin:
            break
        found += [(number, len(found), begin, end)] * len(range(begin, end, CLUSTER_ROWS))
    return found


@st.composite
def offsets_with_some_garbage(draw):
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    offsets = np.sort(random.integers(0, 400, draw(st.integers(2, 300)))).tolist()
    garbage = st.integers(-(2**31), 2**31 - 1) | st.integers(0, 400)
    for value in draw(st.lists(garbage, max_size=3)):
        offsets[random.integers(len(offsets))] = value
    return offsets


@given(offsets=offsets_with_some_garbage(), m=st.integers(1, 500))
@example(offsets=[0, 256, 0, 256, 0, 256, 0, 256, 0], m=256)
def test_no_offsets_need_more_tiles_than_the_grid_has(find_group, offsets, m):
    expected = expected_groups(offsets, m)
    count = len(expected)
    for cluster_row in {0, count // 2, max(count - 1, 0), count}:
        group = expected[cluster_row] if cluster_row < count else (0, 0, 0, 0)
        assert find_group(offsets, m, cluster_row) == (*group, count)

    # The runtime sizes the grid for as many groups as possible with one row each.
    most_groups = min(len(offsets) - 1, m)
    assert count <= most_groups + (m - most_groups) // CLUSTER_ROWS
