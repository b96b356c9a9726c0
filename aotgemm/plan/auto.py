"""`tiles: auto`: the few tiles that, by the cost model, come closest to the whole space."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from aotgemm.epilogue.program import A, D, Program
from aotgemm.plan.cost import costs, work_of
from aotgemm.plan.space import space
from aotgemm.plan.tile import Tile

Shape = tuple[int, int, int]

MOST_TILES = {80: 4, 90: 20}
LEAST_GAIN = 0.002  # of the mean time, for one more tile to be worth its build time and size

# Shapes never limit an op, so these count too: decode to prefill, small models to large.
_OTHER_SHAPES = [
    (m, n, k)
    for m, (n, k) in product(
        (1, 12, 28, 56, 96, 160, 240, 400, 800, 1600, 3500, 8000),
        ((1024, 1024), (3072, 1024), (1536, 6144), (3328, 3328), (5120, 13824), (7168, 2048),
         (11008, 4096), (24576, 5120)),
    )
] + [(4, 32001, 2048), (1000, 32001, 2048)]  # fmt: skip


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
    """Adds to `given`, one by one, the tile that lowers the mean log time the most."""
    tiles = list(dict.fromkeys([*given, *space(program, arch)]))
    table = cost_table(tiles, program, arch, [*shapes, *_OTHER_SHAPES])
    table = np.log(np.minimum(table, 1e9))
    table = np.minimum(table - table.min(axis=0), np.log(8))  # the fallback's, roughly
    weights = np.array(
        [0.5 / len(shapes)] * len(shapes) + [0.5 / len(_OTHER_SHAPES)] * len(_OTHER_SHAPES)
    )
    chosen = list(range(len(given)))
    best = table[chosen].min(axis=0, initial=np.log(8))
    while len(chosen) < len(given) + MOST_TILES[arch]:
        gains = ((best - np.minimum(best, table)) * weights).sum(axis=1).round(6)
        if gains.max() < LEAST_GAIN:
            break
        chosen.append(int(gains.argmax()))
        best = np.minimum(best, table[chosen[-1]])
    return sorted(tiles[index] for index in chosen[len(given) :])
