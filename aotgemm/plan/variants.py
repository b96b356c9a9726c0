"""Turns a spec into the list of its variants, each of which is one algo built for one target."""

import importlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from aotgemm.formats.records import FunctionRecord, HelperRecord, OpRecord, Tuned, packed_revision
from aotgemm.formats.tile import Tile
from aotgemm.ir.archs import compiled_for
from aotgemm.kernels.families import recipe
from aotgemm.kernels.job import HelperModule, Recipe
from aotgemm.plan.auto import cost_table
from aotgemm.plan.sorted_packers import sorted_names
from aotgemm.plan.tiles import Target, program_for, tiles_of
from aotgemm.spec.model import HelperUse, Op, Spec

TUNE_CANDIDATES = 10  # the number of algos that `tune` times for each shape
# The swizzle seldom matters. A tile that sets one usually has a twin that does not. So it is ranked
# as if it took this much longer, which leaves its place to a tile that really is different.
_SWIZZLE_PENALTY = 1.03


@dataclass(frozen=True)
class Variant:
    function: FunctionRecord  # its op or helper
    where: str  # the line of the spec that asks for it
    index: int  # its algo's id
    algo: str
    target: Target
    recipe: Recipe
    tuned: tuple[Tuned, ...] = ()  # the cases for which the tuning file names it
    promising: tuple[int, ...] = ()  # indexes of the op's shapes for which `tune` should time it

    @property
    def stem(self) -> str:
        """The name of its files in obj/, without an extension."""
        return f"{self.function.name}.{self.algo}.{self.target}"

    def __str__(self) -> str:
        return f"{self.algo} of {self.function.name} for {self.target}"


def plan(spec: Spec) -> list[Variant]:
    """Returns the variants of the spec's ops and helpers. Its own kernels are not among them."""
    variants: list[Variant] = []
    for index, op in enumerate(spec.ops):
        variants += _op_variants(spec.name, index, op)
    names = sorted_names(spec)
    for index, use in enumerate(spec.helpers, start=len(spec.ops)):
        variants += _helper_variants(spec.name, index, use, sorted_name=names.get(use.name))
    return variants


def _op_variants(library: str, index: int, op: Op) -> Iterator[Variant]:
    record = OpRecord(
        library=library,
        name=op.name,
        index=index,
        program=op.program,
        shapes=op.shapes,
        layouts=op.layouts,
        packed_revision=packed_revision(op.program.operands),
        steps=op.steps,
        dtype_name=op.dtype_name,
    )
    # A tile is one algo, however many targets it is built for.
    algo_ids: dict[Tile, int] = {}
    tiles_by_target: dict[Target, list[Tile]] = {}
    for tile, target in tiles_of(op):
        algo_ids.setdefault(tile, len(algo_ids))
        tiles_by_target.setdefault(target, []).append(tile)

    for target, tiles in tiles_by_target.items():
        program = program_for(op, target)
        for tile, promising in zip(tiles, _promising_shapes(op, target, tiles), strict=True):
            algo = tile.name
            yield Variant(
                function=record,
                where=op.where,
                index=algo_ids[tile],
                algo=algo,
                target=target,
                recipe=recipe(tile, program, target.arch),
                tuned=_tuned_cases(op, algo, target),
                promising=promising,
            )


def _promising_shapes(op: Op, target: Target, tiles: Sequence[Tile]) -> list[tuple[int, ...]]:
    """Returns, for each tile, the indexes of the op's shapes on which it is among the cheapest."""
    table = cost_table(tiles, program_for(op, target), target.arch, op.shapes)
    table[[tile.swizzle > 0 for tile in tiles]] *= np.float32(_SWIZZLE_PENALTY)
    # Sorting the indexes that sort a column gives each tile's rank in it.
    ranks = table.argsort(axis=0, kind="stable").argsort(axis=0)
    is_promising = (ranks < TUNE_CANDIDATES) & np.isfinite(table)
    return [tuple(np.flatnonzero(row).tolist()) for row in is_promising]


def _tuned_cases(op: Op, algo: str, target: Target) -> tuple[Tuned, ...]:
    return tuple(
        Tuned(entry.gpu, entry.m, entry.n, entry.k, entry.batch, entry.static_weights, entry.relays)
        for entry in op.tuned
        if entry.algo == algo and (entry.arch, entry.layout) == target
    )


def _helper_variants(
    library: str, index: int, use: HelperUse, sorted_name: str | None
) -> Iterator[Variant]:
    module = cast(HelperModule, importlib.import_module(f"aotgemm.kernels.helpers.{use.kind}"))
    helper = module.define(*use.options)
    packing = helper.operands[0].packing
    record = HelperRecord(
        library=library,
        name=use.name,
        index=index,
        helper=helper,
        size_name=use.size_name or None,
        packed_revision=packed_revision(helper.operands),
        checkpoints=packing.format.checkpoints if packing else (),
        sorted_name=sorted_name,
    )
    for arch in use.archs:
        recipes = module.recipes(helper, compiled_for(arch))
        for algo_id, algo in enumerate(recipes):
            yield Variant(
                function=record,
                where=use.where,
                index=algo_id,
                algo=algo,
                target=Target(arch),
                recipe=recipes[algo],
            )
