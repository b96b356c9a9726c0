"""From a spec to its variants."""

from dataclasses import dataclass

import numpy as np

from aotgemm.backends.cute import launches as cute_launches
from aotgemm.backends.job import Recipe
from aotgemm.backends.triton import launches as triton_launches
from aotgemm.description import Work
from aotgemm.errors import InputError
from aotgemm.link.records import Tuned
from aotgemm.plan import listed, portable
from aotgemm.plan.auto import choose_tiles, cost_table
from aotgemm.plan.cost import work_of
from aotgemm.plan.space import space
from aotgemm.plan.tile import Tile, TileError, parse_name
from aotgemm.spec.model import ListedTile, Op, Spec

MAX_VARIANTS = 20_000
TUNE_CANDIDATES = 10

_RECIPES = {"cute": cute_launches.recipe, "triton": triton_launches.recipe}


@dataclass(frozen=True)
class Variant:
    op: Op
    index: int  # its algo id
    tile: Tile
    arch: int
    recipe: Recipe
    work: Work
    tuned: tuple[Tuned, ...]
    promising: tuple[int, ...]

    @property
    def stem(self) -> str:
        return f"{self.op.name}.{self.tile.name}.sm_{self.arch}"

    def __str__(self) -> str:
        return f"{self.tile.name} of {self.op.name} for sm_{self.arch}"


def plan(spec: Spec) -> list[Variant]:
    variants: list[Variant] = []
    for op in spec.ops:
        algos = _algos(op)
        ids = {tile: index for index, tile in enumerate(dict.fromkeys(t for t, _ in algos))}
        for arch in op.archs:
            tiles = [tile for tile, own in algos if own == arch]
            if not tiles:
                raise InputError(f"{op.where}: {op.name} has no tile for sm_{arch}")
            if len(variants) + len(tiles) > MAX_VARIANTS:
                raise InputError(f"{op.where}: a build can have at most {MAX_VARIANTS} variants")
            variants += _variants(op, arch, tiles, ids)
    return variants


def _algos(op: Op) -> list[tuple[Tile, int]]:
    """Each tile with an arch to build it for: the spec's own, the tuned ones, the fallback."""
    tuned: dict[tuple[Tile, int], None] = {}
    for entry in op.tuned:
        tile = parse_name(entry.algo)
        if not tile.fallback and (tile, entry.arch) not in tuned:
            _check(tile, op, entry.arch, entry.where)
            tuned[tile, entry.arch] = None
    if op.tiles == "all":
        own = [(tile, arch) for arch in op.archs for tile in space(op.program, arch)]
    elif op.tiles == "auto":
        own = [
            (tile, arch)
            for arch in op.archs
            for tile in choose_tiles(
                op.program, arch, op.shapes, [t for t, a in tuned if a == arch]
            )
        ]
    else:
        own = [pair for entry in op.tiles for pair in _listed(entry, op)]
    fallbacks = [(portable.fallback(), arch) for arch in op.archs if op.fallback]
    return list(dict.fromkeys([*own, *tuned, *fallbacks]))


def _listed(item: ListedTile, op: Op) -> list[tuple[Tile, int]]:
    entry = item.entry
    archs = [arch for arch in op.archs if listed.serves(listed.backend_of(entry), arch)]
    try:
        if not archs:
            raise TileError("the cute back end builds only for sm_90, which is not in archs")
        tile = listed.complete(entry, op.program, archs)
    except TileError as error:
        message = f"the tile {entry.m}x{entry.n} cannot be built for {op.name}: {error}"
        raise InputError(f"{item.where}: {message}") from None
    for arch in archs:
        _check(tile, op, arch, item.where)
    return [(tile, arch) for arch in archs]


def _check(tile: Tile, op: Op, arch: int, where: str) -> None:
    try:
        listed.check(tile, op.program, arch)
    except TileError as error:
        message = f"the tile {tile.name} cannot be built for {op.name} on sm_{arch}: {error}"
        raise InputError(f"{where}: {message}") from None


def _variants(op: Op, arch: int, tiles: list[Tile], ids: dict[Tile, int]) -> list[Variant]:
    table = cost_table(tiles, op.program, arch, op.shapes)
    # A swizzle seldom matters, so a second width of one tile yields to other close tiles.
    table *= np.array([[1.03 if tile.swizzle else 1] for tile in tiles], np.float32)
    ranks = table.argsort(axis=0, kind="stable").argsort(axis=0)
    promising = (ranks < TUNE_CANDIDATES) & np.isfinite(table)
    return [
        Variant(
            op,
            ids[tile],
            tile,
            arch,
            _RECIPES[tile.backend](tile, op.program, arch),
            work_of(tile, op.program, arch),
            tuned=tuple(
                Tuned(entry.gpu, entry.m, entry.n, entry.k, entry.static_weights)
                for entry in op.tuned
                if entry.arch == arch and entry.algo == name
            ),
            promising=tuple(np.flatnonzero(shapes).tolist()),
        )
        for tile, name, shapes in zip(tiles, [t.name for t in tiles], promising, strict=True)
    ]
