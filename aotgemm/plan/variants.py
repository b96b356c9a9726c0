"""From a spec to its variants."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from aotgemm.ir.archs import arch_name, compiled_for
from aotgemm.kernels.job import Recipe
from aotgemm.backends.triton import launches as triton_launches
from aotgemm.formats.launch import Work
from aotgemm.ir.program import Layout, Program
from aotgemm.errors import InputError
from aotgemm.formats.records import Tuned
from aotgemm.plan import listed
from aotgemm.kernels.portable import rules as portable
from aotgemm.plan.auto import all_tiles
from aotgemm.plan.auto import choose_tiles
from aotgemm.plan.auto import cost_table
from aotgemm.plan.cost import work_of
from aotgemm.plan.recipes import recipe
from aotgemm.formats.tile import Tile, TileError, parse_name
from aotgemm.spec.model import ListedTile
from aotgemm.spec.model import Op
from aotgemm.spec.model import Spec

TUNE_CANDIDATES = 10


class Target(NamedTuple):
    arch: int
    layout: Layout = "mk_nk"

    def __str__(self) -> str:
        return arch_name(self.arch) + ("" if self.layout == "mk_nk" else f".{self.layout}")


@dataclass(frozen=True)
class Variant:
    op: Op
    index: int  # its algo id
    tile: Tile
    target: Target
    recipe: Recipe
    work: Work
    tuned: tuple[Tuned, ...] = ()
    promising: tuple[int, ...] = ()

    @property
    def stem(self) -> str:
        return f"{self.op.name}.{self.tile.name}.{self.target}"

    def __str__(self) -> str:
        return f"{self.tile.name} of {self.op.name} for {self.target}"


def plan(spec: Spec) -> list[Variant]:
    variants: list[Variant] = []
    for op in spec.ops:
        if op.quantizes:
            variants += _quantizer_variants(op)
            continue
        algos = _algos(op)
        for arch in set(op.archs) - {target.arch for _, target in algos}:
            raise InputError(f"{op.where}: {op.name} has no tile for {arch_name(arch)}")
        ids = {tile: index for index, tile in enumerate(dict.fromkeys(t for t, _ in algos))}
        for target in dict.fromkeys(target for _, target in algos):
            variants += _variants(op, target, [t for t, own in algos if own == target], ids)
    return variants


def _program(op: Op, target: Target) -> Program:
    return replace(op.program, layout=target.layout)


def _targets(op: Op) -> list[Target]:
    return [Target(arch, layout) for arch in op.archs for layout in op.layouts]


def _algos(op: Op) -> list[tuple[Tile, Target]]:
    """Each tile with a target to build it for: the spec's own, the tuned ones, the fallback."""
    tuned: dict[tuple[Tile, Target], None] = {}
    for entry in op.tuned:
        tile, target = parse_name(entry.algo), Target(entry.arch, entry.layout)
        if not tile.fallback and (tile, target) not in tuned:
            _check(tile, op, target, entry.where)
            tuned[tile, target] = None
    if isinstance(op.tiles, tuple):
        own = [pair for entry in op.tiles for pair in _listed(entry, op)]
    else:
        own = [
            (tile, target)
            for target in _targets(op)
            for tile in _chosen(op, target, [t for t, other in tuned if other == target])
        ]
    fallbacks = [(portable.fallback(op.program), Target(a)) for a in op.archs if op.fallback]
    return list(dict.fromkeys([*own, *tuned, *fallbacks]))


def _chosen(op: Op, target: Target, tuned: list[Tile]) -> list[Tile]:
    if op.tiles == "all":
        return all_tiles(_program(op, target), target.arch)
    return choose_tiles(_program(op, target), target.arch, op.shapes, tuned)


def _listed(item: ListedTile, op: Op) -> list[tuple[Tile, Target]]:
    entry = item.entry
    targets = [t for t in _targets(op) if listed.serves(listed.backend_of(entry), t.arch)]
    try:
        if not targets:
            raise TileError("the cute back end builds only for sm_90, which is not in archs")
        tile = listed.complete(entry, op.program, [target.arch for target in targets])
    except TileError as error:
        message = f"the tile {entry.m}x{entry.n} cannot be built for {op.name}: {error}"
        raise InputError(f"{item.where}: {message}") from None
    for target in targets:
        _check(tile, op, target, item.where)
    return [(tile, target) for target in targets]


def _check(tile: Tile, op: Op, target: Target, where: str) -> None:
    try:
        listed.check(tile, _program(op, target), target.arch)
    except TileError as error:
        message = f"the tile {tile.name} cannot be built for {op.name} on {target}: {error}"
        raise InputError(f"{where}: {message}") from None


def _variants(op: Op, target: Target, tiles: list[Tile], ids: dict[Tile, int]) -> list[Variant]:
    program, arch = _program(op, target), target.arch
    table = cost_table(tiles, program, arch, op.shapes)
    # A swizzle seldom matters, so a second width of one tile yields to other close tiles.
    table *= np.array([[1.03 if tile.swizzle else 1] for tile in tiles], np.float32)
    ranks = table.argsort(axis=0, kind="stable").argsort(axis=0)
    promising = (ranks < TUNE_CANDIDATES) & np.isfinite(table)
    return [
        Variant(
            op,
            ids[tile],
            tile,
            target,
            recipe(tile, program, arch),
            work_of(tile, program, arch),
            tuned=tuple(
                Tuned(entry.gpu, entry.m, entry.n, entry.k, entry.batch, entry.static_weights)
                for entry in op.tuned
                if entry.algo == name and (entry.arch, entry.layout) == target
            ),
            promising=tuple(np.flatnonzero(shapes).tolist()),
        )
        for tile, name, shapes in zip(tiles, [t.name for t in tiles], promising, strict=True)
    ]


def _quantizer_variants(op: Op) -> Iterator[Variant]:
    """The first that fits runs. A work's `k` is the longest row that it takes, or 0."""
    tiles = triton_launches.quantizer_tiles(op.program)
    for arch, (index, tile) in product(op.archs, enumerate(tiles)):
        own = triton_launches.quantizer_recipe(tile, op.program, compiled_for(arch))
        work = Work(k=tile.k if tile.stages == 1 else 0)
        yield Variant(op, index, tile, Target(arch), own, work)
