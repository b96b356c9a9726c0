"""Finds the tiles that `tiles: all` and `tiles: auto` stand for.

`all` is every tile of each family's space. `auto` is a small set of tiles, chosen so that by the
cost model each shape has one that is nearly as fast as the best of all candidates.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from aotgemm.formats.tile import Backend, Tile, TileError
from aotgemm.ir.archs import smallest_runner
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import Program
from aotgemm.kernels.families import FAMILIES, recipe, serving
from aotgemm.kernels.job import Recipe
from aotgemm.plan.cost import costs, fits
from aotgemm.plan.typical_shapes import UNALIGNED_COUNT, shorter_prompts, typical_shapes

# The cost of a tile that cannot run a shape. It is finite, so that costs can be divided.
_CANNOT_RUN = 1e9
# A tile's slowdown on a shape is its time over the best tile's, less 1. This is the fallback's,
# which a shape gets if no chosen tile can run it.
_FALLBACK_SLOWDOWN = 5.0
# A smaller change of the mean loss than this is only rounding.
_SMALLEST_GAIN = 1e-6
# A tile that lowers the mean loss by this much is built however long the epilogue is. Otherwise an
# op could be left without any tile for prefill.
_GAIN_THAT_ALWAYS_PAYS = 0.25
# So is one whose gain on the spec's shapes alone is this many times what a plain op asks of a tile.
_LISTED_GAIN_FACTOR = 3


def all_tiles(
    program: Program, arch: int, backends: Collection[Backend] = tuple(FAMILIES)
) -> list[Tile]:
    families = serving(program, arch, backends)
    return [tile for family in families for tile in family.space(program, arch)]


def cost_table(
    tiles: Sequence[Tile], program: Program, arch: int, shapes: Sequence[Shape]
) -> NDArray[np.float32]:
    """Returns microseconds, with a row for each tile and a column for each shape.

    Each is the mean of the costs with and without static weights, for a call that has a workspace.
    It is infinite if the tile needs an alignment that dense operands of that shape do not have.
    """
    recipes = [recipe(tile, program, arch) for tile in tiles]
    return _mean_costs(recipes, program, arch, shapes, may_relay=True)


def choose_tiles(
    program: Program,
    arch: int,
    backends: Collection[Backend],
    shapes: Sequence[Shape],
    given: Sequence[Tile],
    budget: int | None = None,
) -> list[Tile]:
    """Returns the tiles of `tiles: auto`, for an op that will have the `given` tiles anyway.

    `shapes` are those that the spec lists. With their shorter prompts, they count as much as all
    the typical shapes together. `budget` is the most tiles to return.
    """
    families = serving(program, arch, backends)
    if not families:
        return []
    family = families[-1]
    tiles = list(dict.fromkeys([*given, *family.candidates(program, arch)]))
    if not tiles:  # the epilogue leaves room only for the fallback
        return []
    recipes = [recipe(tile, program, arch) for tile in tiles]

    # Many callers lend too little workspace to relay tiles. So the spec's shapes count twice,
    # without and with relaying. Their shorter prompts count once, with it. Every third typical
    # shape counts without.
    listed = [*shapes, *shapes, *shorter_prompts(shapes, program)]
    typical = typical_shapes(program)
    may_relay = [False] * len(shapes) + [True] * (len(listed) - len(shapes))
    may_relay += [index % 3 != 0 for index in range(len(typical))]
    table = _mean_costs(recipes, program, arch, [*listed, *typical], may_relay)
    table = np.minimum(table, _CANNOT_RUN)
    _add_restricted_calls(table[:, len(listed) :], tiles, recipes, program, arch)
    slowdowns = np.minimum(table / table.min(axis=0) - 1, _FALLBACK_SLOWDOWN)
    shape_weights = [0.5 / len(group) for group in (listed, typical) for _shape in group]

    # A longer epilogue makes a larger kernel, and belongs to a rarer op. So it gets fewer tiles.
    work = recipes[0].work
    assert work is not None
    losses = _loss(slowdowns)
    max_count, min_gain = family.auto_limits(program, arch)
    chosen = _choose_greedily(
        losses=losses,
        shape_weights=shape_weights,
        taken=range(len(given)),
        max_count=max_count,
        min_gain=min(min_gain * work.operations**1.3, _GAIN_THAT_ALWAYS_PAYS),
    )
    # But it still gets those that make the spec's own shapes faster.
    chosen += _choose_greedily(
        losses=losses[:, : len(listed)],
        shape_weights=shape_weights[: len(listed)],
        taken=[*range(len(given)), *chosen],
        max_count=max_count - len(chosen),
        min_gain=_LISTED_GAIN_FACTOR * min_gain,
    )
    if budget is not None and len(chosen) > budget:
        chosen = _choose_within_budget(losses, shape_weights, len(given), budget)
    return sorted(tiles[index] for index in chosen)


def _mean_costs(
    recipes: Sequence[Recipe],
    program: Program,
    arch: int,
    shapes: Sequence[Shape],
    may_relay: bool | Sequence[bool],
) -> NDArray[np.float32]:
    works = [variant.work for variant in recipes if variant.work]
    fitting = fits([variant.needs for variant in recipes], program, shapes)
    plain = costs(works, arch, shapes, static_weights=False, fitting=fitting, may_relay=may_relay)
    static = costs(works, arch, shapes, static_weights=True, fitting=fitting, may_relay=may_relay)
    return (plain + static) / 2


def _add_restricted_calls(
    typical_costs: NDArray[np.float32],
    tiles: Sequence[Tile],
    recipes: Sequence[Recipe],
    program: Program,
    arch: int,
) -> None:
    """Changes some typical shapes' costs, so that they stand for calls that cannot use every tile.

    The chosen set then has good tiles for such calls too.
    """
    # Every third shape runs on the GPU with the least shared memory that runs this code.
    smallest = smallest_runner(arch)
    if smallest != arch:
        too_large = [not _can_be_built(tile, program, smallest) for tile in tiles]
        typical_costs[too_large, ::3] = _CANNOT_RUN

    # Every tenth brings no workspace, beyond the one region that each row reduction has to have.
    needs_workspace = [len(variant.regions) > len(program.reductions) for variant in recipes]
    typical_costs[needs_workspace, 1::10] = _CANNOT_RUN


def _can_be_built(tile: Tile, program: Program, arch: int) -> bool:
    try:
        FAMILIES[tile.backend].check(tile, program, arch)
    except TileError:
        return False
    return True


def _loss(slowdowns: NDArray[np.float32]) -> NDArray[np.float32]:
    """The square makes one very slow shape count for more than several that are a little slow."""
    return slowdowns + 16 * slowdowns**2


def _choose_greedily(
    losses: NDArray[np.float32],
    shape_weights: Sequence[float],
    taken: Sequence[int],
    max_count: int,
    min_gain: float,
) -> list[int]:
    """Chooses rows of `losses`, which has a row for each tile and a column for each shape.

    A shape's loss is that of its best tile so far. The tiles in `taken` are there from the start.
    Each round adds the tile that lowers the weighted sum of the shapes' losses the most.
    """
    shape_losses = _best_losses(losses[list(taken)])
    chosen: list[int] = []
    while len(chosen) < max_count:
        gains = _gains(losses, shape_losses, shape_weights)
        if gains.max() < min_gain:
            break
        best = int(gains.argmax())
        chosen.append(best)
        shape_losses = np.minimum(shape_losses, losses[best])
    return chosen


def _choose_within_budget(
    losses: NDArray[np.float32], shape_weights: Sequence[float], given_count: int, budget: int
) -> list[int]:
    """Chooses at most `budget` rows of `losses`.

    The typical shapes that are unaligned are left to the fallback. They are rare, but their losses
    are so large that they would take up to two tiles of even the smallest budget.
    """
    weights = list(shape_weights[:-UNALIGNED_COUNT]) + [0.0] * UNALIGNED_COUNT
    chosen = _choose_greedily(losses, weights, range(given_count), budget, min_gain=_SMALLEST_GAIN)

    # The first tile of a greedy choice is a compromise between all shapes, and the later tiles make
    # it nearly useless. So replace one tile at a time, for as long as that lowers the loss.
    improved = True
    while improved:
        improved = False
        for position, current in enumerate(chosen):
            others = [*range(given_count), *chosen[:position], *chosen[position + 1 :]]
            gains = _gains(losses, _best_losses(losses[others]), weights)
            if gains.max() > gains[current] + _SMALLEST_GAIN:
                chosen[position] = int(gains.argmax())
                improved = True
    return chosen


def _best_losses(losses: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns each shape's loss, for an op that has these rows' tiles and the fallback."""
    fallback_loss = _loss(np.array(_FALLBACK_SLOWDOWN)).item()
    best: NDArray[np.float32] = losses.min(axis=0, initial=fallback_loss)
    return best


def _gains(
    losses: NDArray[np.float32], shape_losses: NDArray[np.float32], shape_weights: Sequence[float]
) -> NDArray[np.float64]:
    """Returns by how much each tile would lower the weighted sum of `shape_losses`."""
    improvements = shape_losses - np.minimum(shape_losses, losses)
    # Rounding keeps the last bits of a sum from deciding between two tiles that are as good.
    gains: NDArray[np.float64] = (improvements * shape_weights).sum(axis=1).round(6)
    return gains
