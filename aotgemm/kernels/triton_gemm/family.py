"""Presents the Triton GEMM to the planner, with the interface `kernels.families.Family`."""

from aotgemm.ir import archs
from aotgemm.ir.program import Program
from aotgemm.kernels.triton_gemm.launches import recipe
from aotgemm.kernels.triton_gemm.release_1 import earlier_fallback, earlier_tiles
from aotgemm.kernels.triton_gemm.rules import archs_of, check, complete, fallback
from aotgemm.kernels.triton_gemm.space import candidates, space, takes_tma
from aotgemm.kernels.triton_gemm.tile import TritonTile
from aotgemm.kernels.triton_gemm.work import TritonWork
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
    "earlier_fallback",
    "earlier_tiles",
    "fallback",
    "recipe",
    "refusal",
    "space",
]

TILE = TritonTile
WORK: type[FamilyWork] = TritonWork
ARCHS = tuple(archs.ARCHS)
MAX_TILES = {"auto": 11, "all": 150}


def auto_limits(program: Program, arch: int) -> tuple[int, float]:
    """A large TMA tile has an SM to itself, so a last wave that is nearly empty takes as long as a
    full one. It takes more sizes of tile to give every shape one whose waves are nearly full."""
    if takes_tma(program, arch):
        return 18, 0.0005
    return MAX_TILES["auto"], 0.008


def refusal(program: Program) -> None:
    """The Triton GEMM has tiles for every program."""
