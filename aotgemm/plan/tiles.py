"""Decides which tiles an op gets, and for which architectures and layouts each is built."""

from dataclasses import replace
from typing import NamedTuple

from aotgemm.errors import InputError
from aotgemm.formats.tile import Backend, Tile, TileError
from aotgemm.ir.archs import arch_name
from aotgemm.ir.program import Layout, Program
from aotgemm.kernels.families import FAMILIES, check_flags, earlier_fallback, fallback, parse_name
from aotgemm.plan.auto import all_tiles, choose_tiles
from aotgemm.spec.model import ListedTile, Op


class Target(NamedTuple):
    """What a variant is built for."""

    arch: int
    layout: Layout = "mk_nk"

    def __str__(self) -> str:
        return arch_name(self.arch) + ("" if self.layout == "mk_nk" else f".{self.layout}")


class TargetedTile(NamedTuple):
    tile: Tile
    target: Target


def program_for(op: Op, target: Target) -> Program:
    return replace(op.program, layout=target.layout)


def tiles_of(op: Op) -> list[TargetedTile]:
    """Returns a tile and a target for each of the op's variants, in the order of their algo ids.

    First come the tiles of the spec's `tiles`, then those of the tuning file, then those that keep
    an earlier release's names valid, and last the fallback.
    """
    tuned = _tuned(op)
    from_spec: list[TargetedTile] = []
    earlier: list[TargetedTile] = []
    if isinstance(op.tiles, tuple):
        for listed in op.tiles:
            from_spec += _listed(listed, op)
            earlier += _listed_in_earlier_releases(listed, op)
    else:
        for target in _targets(op):
            from_spec += _chosen(op, target, tuned)
    everything = list(dict.fromkeys([*from_spec, *tuned, *earlier, *_fallbacks(op)]))

    if archs_without_tile := set(op.archs) - {target.arch for _tile, target in everything}:
        missing = arch_name(min(archs_without_tile))
        raise InputError(f"{op.where}: {op.name} has no tile for {missing}")
    return everything


def _targets(op: Op) -> list[Target]:
    return [Target(arch, layout) for arch in op.archs for layout in op.layouts]


def _tuned(op: Op) -> list[TargetedTile]:
    """Returns the tiles that the tuning file names for the op, apart from fallbacks."""
    found: dict[TargetedTile, None] = {}  # a set that keeps its order
    for entry in op.tuned:
        try:
            tile = parse_name(entry.algo)
        except TileError as error:
            raise InputError(f"{entry.where}: algo: {error}") from None
        targeted = TargetedTile(tile, Target(entry.arch, entry.layout))
        if not tile.is_fallback and targeted not in found:
            _check(tile, op, targeted.target, entry.where)
            found[targeted] = None
    return list(found)


def _chosen(op: Op, target: Target, tuned: list[TargetedTile]) -> list[TargetedTile]:
    """Returns what `tiles: all` or `tiles: auto` stands for on one target."""
    program = program_for(op, target)
    if op.tiles == "all":
        tiles = all_tiles(program, target.arch, op.backends)
    else:
        given = [targeted.tile for targeted in tuned if targeted.target == target]
        budget = op.tile_budgets.get(target.arch)
        tiles = choose_tiles(program, target.arch, op.backends, op.shapes, given, budget)
    return [TargetedTile(tile, target) for tile in tiles]


def _fallbacks(op: Op) -> list[TargetedTile]:
    """A fallback takes every layout, so there is only one for each architecture.

    An earlier release's fallback may have been another tile. That is built too, if the tuning file
    names it.
    """
    if not op.fallback:
        return []
    current = fallback(op.program)
    earlier = earlier_fallback(op.program)
    found = []
    if earlier != current:
        tuned_archs = [entry.arch for entry in op.tuned if entry.algo == earlier.name]
        found += [TargetedTile(earlier, Target(arch)) for arch in tuned_archs]
    return found + [TargetedTile(current, Target(arch)) for arch in op.archs]


def _listed_targets(listed: ListedTile, op: Op) -> list[Target]:
    """Returns those of the op's targets that a listed tile can be built for."""
    archs = FAMILIES[listed.backend].archs_of(listed.request)
    return [target for target in _targets(op) if target.arch in archs]


def _listed(listed: ListedTile, op: Op) -> list[TargetedTile]:
    """Completes a tile that the spec lists, and checks that it can be built."""
    family = FAMILIES[listed.backend]
    request = listed.request
    targets = _listed_targets(listed, op)
    try:
        if not targets:
            only = _builds_only_for(listed.backend, family.archs_of(request))
            raise TileError(f"{only}, which is not in archs")
        check_flags(listed.backend, request)
        tile = family.complete(request, op.program, [target.arch for target in targets])
    except TileError as error:
        message = f"the tile {request.m}x{request.n} cannot be built for {op.name}: {error}"
        raise InputError(f"{listed.where}: {message}") from None
    for target in targets:
        _check(tile, op, target, listed.where)
    return [TargetedTile(tile, target) for target in targets]


def _listed_in_earlier_releases(listed: ListedTile, op: Op) -> list[TargetedTile]:
    """A program may look a listed tile up by the name that an earlier release gave it."""
    family = FAMILIES[listed.backend]
    targets = _listed_targets(listed, op)
    archs = [target.arch for target in targets]
    found = []
    for tile in family.earlier_tiles(listed.request, op.program, archs):
        try:
            for target in targets:
                family.check(tile, program_for(op, target), target.arch)
        except TileError:
            continue  # That release failed to compile the tile, so no program knows its name.
        found += [TargetedTile(tile, target) for target in targets]
    return found


def _check(tile: Tile, op: Op, target: Target, where: str) -> None:
    """Raises InputError if the tile cannot be built. `where` is the line that asks for it."""
    family = FAMILIES[tile.backend]
    try:
        if target.arch not in family.ARCHS:
            raise TileError(_builds_only_for(tile.backend, family.ARCHS))
        family.check(tile, program_for(op, target), target.arch)
    except TileError as error:
        message = f"the tile {tile.name} cannot be built for {op.name} on {target}: {error}"
        raise InputError(f"{where}: {message}") from None


def _builds_only_for(backend: Backend, archs: tuple[int, ...]) -> str:
    return f"the {backend} back end builds it only for {', '.join(map(arch_name, archs))}"
