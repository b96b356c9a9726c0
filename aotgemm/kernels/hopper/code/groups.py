"""Reads a grouped op's offsets, with all 32 lanes of a warp."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import cutlass
from cutlass import Boolean, Int32, Int64

from aotgemm.ir.program import OFFSETS
from aotgemm.kernels.hopper.code import ptx
from aotgemm.kernels.hopper.code.cta import Cta
from aotgemm.kernels.hopper.code.flow import ceil_div, fold, select

_IN_LANE = 4  # so one pass covers 128 groups


class Group(NamedTuple):
    number: Int32
    clusters_before: Int32  # rows of cluster tiles
    first_row: Int32
    end: Int32
    all_clusters: Int32  # of every group


def find_group(cta: Cta, cluster_row: Int32) -> Group:
    """The group that has this row of cluster tiles; zeros if there is none."""
    cluster_rows = cta.tile.m * cta.tile.cluster[0]

    def scan(start: Int32, so_far: Sequence[Int32]) -> list[Int32]:
        *found, seen = so_far
        first = start + cta.lane * _IN_LANE
        rows = list(pairwise(_offset(cta, first + i) for i in range(_IN_LANE + 1)))
        counts = [ceil_div(cutlass.max(end - begin, 0), cluster_rows) for begin, end in rows]
        in_lane = sum(counts[1:], counts[0])
        ends = list(accumulate(counts, initial=seen + _running_sum(cta, in_lane) - in_lane))
        for i, (before, after) in enumerate(pairwise(ends)):
            here = (before <= cluster_row) & (cluster_row < after)
            own = (first + i, before, *rows[i])
            found = [select(here, new, old) for new, old in zip(own, found, strict=True)]
        return [*found, ptx.across_warp("max", ends[-1])]

    results = fold(0, cta.arg("batch"), 32 * _IN_LANE, [Int32(0)] * len(Group._fields), scan)
    return Group(*(ptx.across_warp("max", value) for value in results))


def _offset(cta: Cta, group: Int32) -> Int32:
    """Groups past the last are empty, and no offset leads outside the rows."""
    address = cta.arg("pointer", OFFSETS) + Int64(cutlass.min(group, cta.arg("batch"))) * 4
    return cutlass.min(cutlass.max(ptx.load_bits(address, 4, Boolean(True)), 0), cta.m)


def _running_sum(cta: Cta, value: Int32) -> Int32:
    """Over this lane and those before it."""
    for lanes in (1, 2, 4, 8, 16):
        value += select(cta.lane >= lanes, ptx.shuffle_up(value, lanes), Int32(0))
    return value
