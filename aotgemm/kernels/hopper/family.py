"""The Hopper family, as `kernels.families.Family` asks for it."""

from aotgemm.ir.program import Program
from aotgemm.kernels.hopper.launches import recipe
from aotgemm.kernels.hopper.rules import check, complete, refusal
from aotgemm.kernels.hopper.space import space

__all__ = ["ARCHS", "MOST_TILES", "check", "complete", "defaults", "recipe", "refusal", "space"]

ARCHS: tuple[int, ...] = (90,)
MOST_TILES = {"auto": 44, "all": 340}


def defaults(program: Program, arch: int) -> None:
    """The cost model was fitted to this family, so it chooses."""
