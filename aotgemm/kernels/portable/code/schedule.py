"""Which tile of D a CTA works on."""

import triton
import triton.language as tl

from aotgemm.ir.program import OFFSETS
from aotgemm.kernels.common.operands import read_offset

_GROUPS_AT_ONCE = tl.constexpr(128)
_OFFSETS = tl.constexpr(OFFSETS)


@triton.jit
def _groups_from(start, offsets, groups, m, BM: tl.constexpr):
    """Their indexes, first rows, ends, and rows of tiles."""
    group = start + tl.arange(0, _GROUPS_AT_ONCE)
    firsts = read_offset(offsets, group, groups, m)
    ends = read_offset(offsets, group + 1, groups, m)
    return group, firsts, ends, tl.cdiv(tl.maximum(ends - firsts, 0), BM)


@triton.jit
def count_tiles(operands, m, n, batches, OP: tl.constexpr, TILE: tl.constexpr):
    if OP.batching == "grouped":
        tiles_m = 0
        for start in range(0, batches, _GROUPS_AT_ONCE):
            tiles_m += tl.sum(_groups_from(start, operands[_OFFSETS][0], batches, m, TILE.m)[3])
    else:
        tiles_m = tl.cdiv(m, TILE.m) * (batches if OP.batching == "strided" else 1)
    return tiles_m * tl.cdiv(n, TILE.n)


@triton.jit
def _find_group(offsets, groups, m, row_tile, BM: tl.constexpr):
    """The group that has the `row_tile`-th row of tiles: its index, the rows of tiles before it,
    its first row and its end. All are 0 if no group has."""
    index, earlier, first, end, seen = 0, 0, 0, 0, 0
    for start in range(0, groups, _GROUPS_AT_ONCE):
        group, firsts, ends, counts = _groups_from(start, offsets, groups, m, BM)
        before = seen + tl.cumsum(counts) - counts
        found = (before <= row_tile) & (row_tile < before + counts)
        index += tl.sum(tl.where(found, group, 0))
        earlier += tl.sum(tl.where(found, before, 0))
        first += tl.sum(tl.where(found, firsts, 0))
        end += tl.sum(tl.where(found, ends, 0))
        seen += tl.sum(counts)
    return index, earlier, first, end


@triton.jit
def locate(index, operands, m, n, batches, band, OP: tl.constexpr, TILE: tl.constexpr):
    """A tile's batch, first row, the end of its matrix's or group's rows, and its place along N.

    Walks down a band of rows before it moves along N, so that neighbours share L2 lines.
    """
    tiles_m, tiles_n = tl.cdiv(m, TILE.m), tl.cdiv(n, TILE.n)
    batch, first_row, end = 0, 0, m
    if OP.batching == "strided":
        batch, index = index // (tiles_m * tiles_n), index % (tiles_m * tiles_n)
    elif OP.batching == "grouped":
        found = _find_group(operands[_OFFSETS][0], batches, m, index // tiles_n, TILE.m)
        batch, earlier, first_row, end = found
        index = tl.where(end > 0, index - earlier * tiles_n, 0)
        tiles_m = tl.maximum(tl.cdiv(end - first_row, TILE.m), 1)
    band = tl.minimum(band, tiles_m)
    first = index // (band * tiles_n) * band
    height, place = tl.minimum(tiles_m - first, band), index % (band * tiles_n)
    return batch, first_row + (first + place % height) * TILE.m, end, place // height
