"""How a tile is launched, whichever back end it is for."""

from aotgemm.ir.archs import compiled_for
from aotgemm.backends.cute import launches as cute_launches
from aotgemm.kernels.job import Recipe
from aotgemm.backends.triton import launches as triton_launches
from aotgemm.ir.program import Program
from aotgemm.formats.tile import Tile


def recipe(tile: Tile, program: Program, arch: int) -> Recipe:
    make = cute_launches.recipe if tile.backend == "cute" else triton_launches.recipe
    return make(tile, program, compiled_for(arch))
