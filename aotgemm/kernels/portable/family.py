"""The portable family, as `kernels.families.Family` asks for it."""

from aotgemm.ir import archs
from aotgemm.ir.program import Program
from aotgemm.kernels.portable.launches import recipe
from aotgemm.kernels.portable.rules import check, complete, fallback
from aotgemm.kernels.portable.space import default_tiles as defaults
from aotgemm.kernels.portable.space import space

__all__ = [
    "ARCHS",
    "MOST_TILES",
    "check",
    "complete",
    "defaults",
    "fallback",
    "recipe",
    "refusal",
    "space",
]

ARCHS = tuple(archs.ARCHS)
MOST_TILES = {"auto": 5, "all": 80}


def refusal(program: Program) -> None:
    """It takes every program."""
