"""`tiles: all` and `tiles: auto`: what the cost model leaves of the configuration spaces."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from aotgemm.formats.tile import Backend, Tile, TileError
from aotgemm.ir.archs import smallest_runner
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import A, Program
from aotgemm.kernels.families import FAMILIES, recipe, serving
from aotgemm.plan.cost import costs, fits

_NO_TILE = 5.0  # how far behind the fallback is

# Shapes never limit an op, so these count too: decode to prefill, small models to large. Each
# sweeps its range by a different irrational stride, so together they cover the ranges evenly.
_OTHER_SHAPES = [
    Shape(
        round(8192 ** ((0.2 + i * 0.8191725134) % 1) ** 0.85),
        round(5 * 50 ** (i * 0.6710436067 % 1)) * 128,
        round(5 * 30 ** (i * 0.5497004779 % 1)) * 128,
    )
    for i in range(500)
] + [Shape(m, 32001, 2048) for m in (4, 60, 1000)]
_OTHER_SHAPES += [  # whose packed rows are not aligned
    Shape(m, n, k) for m in (4, 48, 400, 3000) for n, k in ((1152, 588), (4096, 1001), (5120, 4100))
]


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
    recipes = [recipe(tile, program, arch) for tile in tiles]
    works = [each.work for each in recipes if each.work]
    fitting = fits([each.needs for each in recipes], program, shapes)
    without, given = (costs(works, arch, shapes, static, fitting) for static in (False, True))
    return (without + given) / 2


def all_tiles(
    program: Program, arch: int, backends: Collection[Backend] = tuple(FAMILIES)
) -> list[Tile]:
    return [tile for each in serving(program, arch, backends) for tile in each.space(program, arch)]


def _too_large(tile: Tile, program: Program, arch: int) -> bool:
    try:
        FAMILIES[tile.backend].check(tile, program, arch)
    except TileError:
        return True
    return False


def _loss(behind: NDArray[np.float32]) -> NDArray[np.float32]:
    """One bad shape is worse than several that are a little slow."""
    return behind + 16 * behind**2


def choose_tiles(
    program: Program,
    arch: int,
    backends: Collection[Backend],
    shapes: Sequence[Shape],
    given: Sequence[Tile],
) -> list[Tile]:
    """Adds to `given`, one by one, the tile that makes up the most of what is still lost."""
    if not (families := serving(program, arch, backends)):
        return []
    family, others = families[-1], _other_shapes(program)
    tiles = list(dict.fromkeys([*given, *family.candidates(program, arch)]))
    if not tiles:  # the epilogue leaves room only for the fallback
        return []
    table = np.minimum(cost_table(tiles, program, arch, [*shapes, *others]), 1e9)
    if (runner := smallest_runner(arch)) != arch:  # a third of the other shapes stand for that GPU
        table[[_too_large(tile, program, runner) for tile in tiles], len(shapes) :: 3] = 1e9
    works = [each for tile in tiles if (each := recipe(tile, program, arch).work)]
    # A tenth stand for calls that bring no workspace.
    table[[w.split_k > 1 and not w.split_in_cluster for w in works], len(shapes) + 1 :: 10] = 1e9
    behind = np.minimum(table / table.min(axis=0) - 1, _NO_TILE)
    loss = _loss(behind)
    weights = [0.5 / len(group) for group in (shapes, others) for _ in group]
    # A longer epilogue makes a larger kernel, and a rarer op.
    least = family.LEAST_GAIN * works[0].operations ** 1.3
    chosen = list(range(len(given)))
    best = loss[chosen].min(axis=0, initial=_loss(np.array(_NO_TILE)).item())
    while len(chosen) < len(given) + family.MOST_TILES["auto"]:
        gains = ((best - np.minimum(best, loss)) * weights).sum(axis=1).round(6)
        if gains.max() < least:
            break
        chosen.append(int(gains.argmax()))
        best = np.minimum(best, loss[chosen[-1]])
    return sorted(tiles[index] for index in chosen[len(given) :])
