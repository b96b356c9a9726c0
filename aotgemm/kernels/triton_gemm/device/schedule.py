"""Finds the tile of D that a CTA works on.

A grouped op's offsets are in device memory, so the host cannot check them. Each is clamped to the
rows, and the list ends at the first offset that is smaller than the one before it. The groups that
remain share no row, so no two tiles share a split-K counter in the workspace.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from aotgemm.ir.program import OFFSETS
from aotgemm.kernels.triton_support.operands import read_offset

_GROUPS_AT_ONCE = tl.constexpr(128)
_OFFSETS_SLOT = tl.constexpr(OFFSETS)


class TilePosition(NamedTuple):
    """Where a tile lies in D."""

    batch: Any  # the index of its product in the batch, or of its group
    first_row: Any
    end: Any  # where the rows of its matrix or group end; 0 if a grouped op has no such tile
    tile_col: Any  # its place along N, counted in tiles


class _Groups(NamedTuple):
    """Consecutive groups. Each field is a vector with an element for each of them."""

    numbers: Any
    first_rows: Any
    ends: Any
    tile_rows: Any  # how many rows of tiles the group has


@triton.jit
def _read_groups(start, offsets, group_count, valid_count, m, TILE_M: tl.constexpr):
    """Returns the groups from `start` on, and the new `valid_count`.

    Only the first `valid_count` groups have tiles. It is lowered to the first of these groups that
    ends before it begins.
    """
    numbers = start + tl.arange(0, _GROUPS_AT_ONCE)
    first_rows = read_offset(offsets, numbers, group_count, m)
    ends = read_offset(offsets, numbers + 1, group_count, m)
    first_invalid = tl.min(tl.where(ends < first_rows, numbers, group_count))
    valid_count = tl.minimum(valid_count, first_invalid)
    tile_rows = tl.where(numbers < valid_count, tl.cdiv(ends - first_rows, TILE_M), 0)
    return _Groups(numbers, first_rows, ends, tile_rows), valid_count


@triton.jit
def count_tiles(operands, m, n, batch_count, OP: tl.constexpr, TILE: tl.constexpr):
    """Returns how many tiles all of the batch, or all of the groups, have."""
    if OP.batching == "grouped":
        offsets = operands[_OFFSETS_SLOT].pointer
        tile_rows = 0
        valid_count = batch_count
        for start in range(0, batch_count, _GROUPS_AT_ONCE):
            groups, valid_count = _read_groups(start, offsets, batch_count, valid_count, m, TILE.m)
            tile_rows += tl.sum(groups.tile_rows)
    else:
        tile_rows = tl.cdiv(m, TILE.m) * (batch_count if OP.batching == "strided" else 1)
    return tile_rows * tl.cdiv(n, TILE.n)


@triton.jit
def _find_group(offsets, group_count, m, tile_row, TILE_M: tl.constexpr):
    """Finds the group that has this row of tiles.

    Returns its number, the rows of tiles in the groups before it, its first row and its end. All
    four are 0 if there is no such group.
    """
    number = 0
    earlier_tile_rows = 0
    first_row = 0
    end = 0
    tile_rows_seen = 0
    valid_count = group_count
    for start in range(0, group_count, _GROUPS_AT_ONCE):
        groups, valid_count = _read_groups(start, offsets, group_count, valid_count, m, TILE_M)
        before = tile_rows_seen + tl.cumsum(groups.tile_rows) - groups.tile_rows
        # At most one group matches, so each of these sums picks out that group's element.
        matches = (before <= tile_row) & (tile_row < before + groups.tile_rows)
        number += tl.sum(tl.where(matches, groups.numbers, 0))
        earlier_tile_rows += tl.sum(tl.where(matches, before, 0))
        first_row += tl.sum(tl.where(matches, groups.first_rows, 0))
        end += tl.sum(tl.where(matches, groups.ends, 0))
        tile_rows_seen += tl.sum(groups.tile_rows)
    return number, earlier_tile_rows, first_row, end


@triton.jit
def locate(index, operands, m, n, batch_count, band, OP: tl.constexpr, TILE: tl.constexpr):
    """Returns the position of the tile that has this index.

    The indexes walk down `band` rows of tiles before they move along N. So the CTAs that run at
    the same time share lines of L2.
    """
    tile_rows = tl.cdiv(m, TILE.m)
    tile_cols = tl.cdiv(n, TILE.n)

    # Find the tile's matrix or group, and make the index count from that one's first tile.
    batch = 0
    first_row = 0
    end = m
    if OP.batching == "strided":
        batch = index // (tile_rows * tile_cols)
        index = index % (tile_rows * tile_cols)
    elif OP.batching == "grouped":
        offsets = operands[_OFFSETS_SLOT].pointer
        batch, earlier_tile_rows, first_row, end = _find_group(
            offsets, batch_count, m, index // tile_cols, TILE.m
        )
        index = tl.where(end > 0, index - earlier_tile_rows * tile_cols, 0)
        tile_rows = tl.maximum(tl.cdiv(end - first_row, TILE.m), 1)

    band = tl.minimum(band, tile_rows)
    band_top = index // (band * tile_cols) * band
    band_height = tl.minimum(tile_rows - band_top, band)  # the last band may be lower
    index_in_band = index % (band * tile_cols)
    tile_row = band_top + index_in_band % band_height
    return TilePosition(
        batch=batch,
        first_row=first_row + tile_row * TILE.m,
        end=end,
        tile_col=index_in_band // band_height,
    )


@triton.jit
def rows_of_tile(position, TILE: tl.constexpr):
    """Returns the position from which the tile reads A, and the row of D for each of its rows.

    TMA takes several times longer to fill a row past the end of A with zeros than to copy a real
    one. So the last tile moves up until it ends with A. Its first rows then repeat the previous
    tile's. They get the row number `end`, so that they are masked off like any row past the end.
    """
    if TILE.moves_up_at_end:
        first_row = tl.maximum(tl.minimum(position.first_row, position.end - TILE.m), 0)
        rows = first_row + tl.arange(0, TILE.m)
        rows = tl.where(rows < position.first_row, position.end, rows)
        return TilePosition(position.batch, first_row, position.end, position.tile_col), rows
    else:
        return position, position.first_row + tl.arange(0, TILE.m)
