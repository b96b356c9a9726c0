"""Lists the GEMM kernel families, and defines the one interface through which others use them."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol, cast

from aotgemm.formats.tile import Backend, FamilyTile, Tile, TileError, TileRequest, split_name
from aotgemm.formats.work import Work
from aotgemm.ir.program import Program
from aotgemm.kernels.hopper import family as hopper
from aotgemm.kernels.job import Recipe
from aotgemm.kernels.triton_gemm import family as triton_gemm
from aotgemm.kernels.work import FamilyWork


class Family(Protocol[FamilyTile]):
    """The interface of a family's `family.py`, which must import no compiler.

    Its functions raise TileError for a tile that cannot be built.
    """

    TILE: type[FamilyTile]
    WORK: type[FamilyWork]
    ARCHS: tuple[int, ...]  # those that it builds for

    # What "auto" and "all" each count as in the limit on a spec's variants, for one op on one
    # target. Raising either would refuse specs that an earlier release took.
    MAX_TILES: dict[str, int]

    def auto_limits(self, program: Program, arch: int) -> tuple[int, float]:
        """Returns the most tiles that `tiles: auto` takes, and the least gain that it asks of one.

        The gain is by how much a tile has to lower the mean loss in plan/auto.py, to be worth its
        build time and its size. It is for an op with no epilogue.
        """

    def refusal(self, program: Program) -> str | None:
        """Returns why the family has no tile at all for a program, or None if it has some."""

    def space(self, program: Program, arch: int) -> list[FamilyTile]:
        """Returns the family's part of `tiles: all`."""

    def candidates(self, program: Program, arch: int) -> list[FamilyTile]:
        """Returns the tiles from which the cost model chooses those of `tiles: auto`."""

    def archs_of(self, request: TileRequest) -> tuple[int, ...]:
        """Returns the architectures that a listed tile can be built for."""

    def complete(self, request: TileRequest, program: Program, archs: Sequence[int]) -> FamilyTile:
        """Fills in what a listed tile leaves out. One tile serves all `archs`, to be one algo."""

    def earlier_tiles(
        self, request: TileRequest, program: Program, archs: Sequence[int]
    ) -> list[FamilyTile]:
        """Returns what earlier releases completed the request to, which may be today's tile."""

    def check(self, tile: FamilyTile, program: Program, arch: int) -> None:
        """Raises TileError if the tile cannot be built."""

    def recipe(self, tile: FamilyTile, program: Program, arch: int) -> Recipe:
        """Returns the variant's compile jobs, its launch description and its work."""


# `tiles: auto` takes the last family that serves an op. The first one serves every op.
# templates/runtime/cost.h numbers them in this order.
FAMILIES: dict[Backend, Family[Any]] = {"triton": triton_gemm, "cute": hopper}

# The class of each family's part of a `Work`, by `Work.family`.
WORK_CLASSES = {family.WORK.family: family.WORK for family in FAMILIES.values()}

fallback = triton_gemm.fallback
earlier_fallback = triton_gemm.earlier_fallback


def serving(program: Program, arch: int, backends: Collection[Backend]) -> list[Family[Any]]:
    """Returns those of the back ends' families that have tiles for the program on `arch`."""
    return [
        family
        for backend, family in FAMILIES.items()
        if backend in backends and arch in family.ARCHS and not family.refusal(program)
    ]


def parse_name(name: str) -> Tile:
    """Returns the tile that an algo's name spells, or raises TileError."""
    backend = cast(Backend, split_name(name).backend)
    tile_class: type[Tile] = FAMILIES[backend].TILE
    return tile_class.from_name(name)


def check_flags(backend: Backend, request: TileRequest) -> None:
    """Raises TileError if a listed tile sets a flag that only another back end's tiles have."""
    foreign_flags = request.flags.difference(FAMILIES[backend].TILE.flag_names())
    for other_backend, family in FAMILIES.items():
        for flag in family.TILE.flag_names():
            if flag in foreign_flags:
                raise TileError(f"{flag} needs 'backend: {other_backend}'")


def recipe(tile: Tile, program: Program, arch: int) -> Recipe:
    return FAMILIES[tile.backend].recipe(tile, program, arch)


def work_problem(work: Work) -> str | None:
    """Returns what is wrong with the family's part of a work that a header holds, or None."""
    if work.family not in WORK_CLASSES:
        return f"the kernel family {work.family[:40]!r} needs a newer aotgemm"
    for name in work.details:
        if name not in WORK_CLASSES[work.family].field_names():
            return f"the detail {name[:40]!r} needs a newer aotgemm"
    return None
