"""`tiles: auto`: the few tiles that, by the cost model, come closest to the whole space."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from aotgemm.epilogue.program import A, D, Program
from aotgemm.plan.cost import costs, work_of
from aotgemm.plan.space import space
from aotgemm.plan.tile import Tile

Shape = tuple[int, int, int]

MOST_TILES = 44
LEAST_GAIN = 0.0003  # of the mean time, for a plain tile to be worth its build time and its size
_NO_TILE = 5.0  # how far behind the fallback is

# Shapes never limit an op, so these count too: decode to prefill, small models to large. Each
# sweeps its range by a different irrational step, so together they cover the ranges evenly.
_OTHER_SHAPES = [
    (
        round(8192 ** ((0.2 + i * 0.8191725134) % 1) ** 0.85),
        round(5 * 50 ** (i * 0.6710436067 % 1)) * 128,
        round(5 * 30 ** (i * 0.5497004779 % 1)) * 128,
    )
    for i in range(500)
] + [(m, 32001, 2048) for m in (4, 60, 1000)]


# The model's rates were measured only on Hopper, so elsewhere a customary set is the safer one.
_PORTABLE = {(16, 64, 1, True), (32, 64, 4, True), (64, 128, 1, False), (128, 128, 1, False)}


def _portable_key(tile: Tile) -> tuple[int, int, int, bool]:
    return tile.m, tile.n, tile.split_k, tile.direct


def cost_table(
    tiles: Sequence[Tile], program: Program, arch: int, shapes: Sequence[Shape]
) -> NDArray[np.float32]:
    """The mean of the costs with and without static weights; infinite where a tile needs an
    alignment that packed operands of that shape lack."""
    works = [work_of(tile, program, arch) for tile in tiles]
    table = (costs(works, arch, shapes, False) + costs(works, arch, shapes, True)) / 2
    odd_n = np.array([n * program.operands[D].size % 16 != 0 for _, n, _ in shapes])
    odd_k = np.array([k * program.operands[A].size % 16 != 0 for _, _, k in shapes])
    table[np.outer([not tile.direct for tile in tiles], odd_n)] = np.inf
    table[np.outer([not tile.fallback for tile in tiles], odd_k)] = np.inf
    return table


def choose_tiles(
    program: Program, arch: int, shapes: Sequence[Shape], given: Sequence[Tile]
) -> list[Tile]:
    """Adds to `given`, one by one, the tile that makes up the most of what is still lost."""
    if arch != 90:
        return [tile for tile in space(program, arch) if _portable_key(tile) in _PORTABLE]
    tiles = list(dict.fromkeys([*given, *space(program, arch)]))
    table = np.minimum(cost_table(tiles, program, arch, [*shapes, *_OTHER_SHAPES]), 1e9)
    behind = np.minimum(table / table.min(axis=0) - 1, _NO_TILE)
    loss = behind + 4 * behind**2  # one bad shape is worse than several that are a little slow
    weights = [0.5 / len(group) for group in (shapes, _OTHER_SHAPES) for _ in group]
    least = LEAST_GAIN * work_of(tiles[0], program, arch).operations ** 0.7  # a larger kernel
    chosen = list(range(len(given)))
    best = loss[chosen].min(axis=0, initial=_NO_TILE + 4 * _NO_TILE**2)
    while len(chosen) < len(given) + MOST_TILES:
        gains = ((best - np.minimum(best, loss)) * weights).sum(axis=1).round(6)
        if gains.max() < least:
            break
        chosen.append(int(gains.argmax()))
        best = np.minimum(best, loss[chosen[-1]])
    return sorted(tiles[index] for index in chosen[len(given) :])
