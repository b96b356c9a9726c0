"""Gives the Hopper family the interface that `kernels.families.Family` describes."""

from collections.abc import Sequence

from aotgemm.formats.tile import TileRequest
from aotgemm.ir.program import Program
from aotgemm.kernels.hopper.launches import recipe
from aotgemm.kernels.hopper.rules import check, complete, refusal
from aotgemm.kernels.hopper.space import candidates, space
from aotgemm.kernels.hopper.tile import HopperTile
from aotgemm.kernels.hopper.work import HopperWork
from aotgemm.kernels.work import FamilyWork

__all__ = [
    "ARCHS",
    "MAX_TILES",
    "TILE",
    "WORK",
    "archs_of",
    "auto_limits",
    "candidates",
    "check",
    "complete",
    "earlier_tiles",
    "recipe",
    "refusal",
    "space",
]

TILE = HopperTile
WORK: type[FamilyWork] = HopperWork
ARCHS: tuple[int, ...] = (90,)
MAX_TILES = {"auto": 44, "all": 340}


def auto_limits(program: Program, arch: int) -> tuple[int, float]:
    """A call of one or two waves is only fast with a tile of just the right size, so it takes many
    sizes to serve them all."""
    return 50, 0.0004


def archs_of(request: TileRequest) -> tuple[int, ...]:
    return ARCHS


def earlier_tiles(request: TileRequest, program: Program, archs: Sequence[int]) -> list[HopperTile]:
    """Every release has given a listed CuTe tile the same defaults."""
    return []
