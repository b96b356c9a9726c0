"""`tiles: all` and `tiles: auto`: what the cost model leaves of the configuration spaces."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from aotgemm.ir.program import A, Program, Shape
from aotgemm.kernels.hopper import rules as hopper_rules
from aotgemm.kernels.hopper import space as hopper_space
from aotgemm.kernels.portable import space as portable_space
from aotgemm.plan.cost import costs
from aotgemm.plan.cost import fits
from aotgemm.plan.cost import work_of
from aotgemm.plan.recipes import recipe
from aotgemm.plan.size import MOST_TILES
from aotgemm.formats.tile import Tile

LEAST_GAIN = 0.0003  # of the mean time, for a plain tile to be worth its build time and its size
_NO_TILE = 5.0  # how far behind the fallback is
_NEAR = 1.1  # to the best Triton tile's time, for a split to stay in the space

# Shapes never limit an op, so these count too: decode to prefill, small models to large. Each
# sweeps its range by a different irrational step, so together they cover the ranges evenly.
_OTHER_SHAPES = [
    Shape(
        round(8192 ** ((0.2 + i * 0.8191725134) % 1) ** 0.85),
        round(5 * 50 ** (i * 0.6710436067 % 1)) * 128,
        round(5 * 30 ** (i * 0.5497004779 % 1)) * 128,
    )
    for i in range(500)
] + [Shape(m, 32001, 2048) for m in (4, 60, 1000)]


def _other_shapes(program: Program) -> list[Shape]:
    shapes = _OTHER_SHAPES
    if program.transposed(A):  # packed columns of any other length get the fallback
        shapes = [shape._replace(m=shape.m + -shape.m % 16) for shape in shapes]
    if program.batching == "none":
        return shapes
    batches = (4, 8, 32, 128)
    return [
        shape._replace(m=shape.m * (8 if program.grouped else 1), batch=batches[i % len(batches)])
        for i, shape in enumerate(shapes)
    ]


def cost_table(
    tiles: Sequence[Tile], program: Program, arch: int, shapes: Sequence[Shape]
) -> NDArray[np.float32]:
    """The mean of the costs with and without static weights; infinite where a tile needs an
    alignment that packed operands of that shape lack."""
    works = [work_of(tile, program, arch) for tile in tiles]
    table = (costs(works, arch, shapes, False) + costs(works, arch, shapes, True)) / 2
    needs = [recipe(tile, program, arch).needs for tile in tiles]
    table[~fits(needs, program, shapes)] = np.inf
    return table


def _has_cute(program: Program, arch: int) -> bool:
    return arch == 90 and not hopper_rules.refusal(program)


def all_tiles(program: Program, arch: int) -> list[Tile]:
    """Of the Triton tiles that differ only in their ring, the model keeps the best on average."""
    tiles = portable_space.space(program, arch)
    table = np.minimum(cost_table(tiles, program, arch, _other_shapes(program)), 1e9)
    behind = table / table.min(axis=0)
    kept: dict[tuple[int, int, int, bool], Tile] = {}
    for index in np.log(behind).mean(axis=1).round(6).argsort(kind="stable"):
        tile = tiles[index]
        if tile.split_k == 1 or behind[index].min() < _NEAR:
            kept.setdefault((tile.m, tile.n, tile.split_k, tile.direct), tile)
    triton = sorted({*portable_space.default_tiles(program, arch), *kept.values()})
    return triton + (hopper_space.space(program) if _has_cute(program, arch) else [])


def choose_tiles(
    program: Program, arch: int, shapes: Sequence[Shape], given: Sequence[Tile]
) -> list[Tile]:
    """Adds to `given`, one by one, the tile that makes up the most of what is still lost."""
    if not _has_cute(program, arch):
        return portable_space.default_tiles(program, arch)
    tiles, others = [*given, *hopper_space.space(program)], _other_shapes(program)
    tiles = list(dict.fromkeys(tiles))
    table = np.minimum(cost_table(tiles, program, arch, [*shapes, *others]), 1e9)
    behind = np.minimum(table / table.min(axis=0) - 1, _NO_TILE)
    loss = behind + 4 * behind**2  # one bad shape is worse than several that are a little slow
    weights = [0.5 / len(group) for group in (shapes, others) for _ in group]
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
