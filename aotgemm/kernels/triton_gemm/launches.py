"""How the Triton kernel is launched."""

from dataclasses import replace

from aotgemm.formats.launch import Arg, Grid, Needs, Region
from aotgemm.ir.archs import compiled_for
from aotgemm.ir.program import A, Program
from aotgemm.kernels.job import Job, Recipe
from aotgemm.kernels.launches import SCRATCH, finish_reductions, launch_of, operand_args
from aotgemm.kernels.triton_gemm import geometry
from aotgemm.kernels.triton_gemm.maps import tensor_maps, with_sizes
from aotgemm.kernels.triton_gemm.tile import TritonTile
from aotgemm.kernels.triton_gemm.work import work

_COMPILER_MODULE = "aotgemm.kernels.triton_gemm.device.calls"


def recipe(tile: TritonTile, program: Program, arch: int) -> Recipe:
    """It names no sum order, because Triton orders each tile's sums in its own way."""
    # The swizzle reaches the kernel at run time, so tiles that differ only in it share a cubin.
    details = replace(tile, swizzle=0), program
    args = _args(tile, program)
    gemm = Job("triton", _COMPILER_MODULE, "gemm", compiled_for(arch), args, details)
    rows, cols = geometry.cluster_tile_size(tile, program)
    cluster = tile.cluster[0]
    grid = Grid(rows, cols, cluster * tile.split_k, geometry.is_persistent(tile))
    regions, finishes = finish_reductions(program, geometry.slice_width(tile, program), gemm.arch)
    launches = ((gemm, launch_of(gemm, grid, cluster)), *finishes)
    if tile.split_k > 1:
        partial_sums = Region(cols, tile.split_k * tile.n * 4)
        counters = Region(cols, 8)
        regions += [partial_sums, counters]
    aligned = aligned_slots(tile, program)
    needs = Needs(aligned, aligned, tuple(filter(program.transposed, aligned)))
    return Recipe(launches, tuple(regions), needs, work(tile, program, arch))


def _args(tile: TritonTile, program: Program) -> tuple[Arg, ...]:
    args: list[Arg] = []
    for tensor_map in tensor_maps(tile, program):
        args += with_sizes(tensor_map, program)
    for slot in range(len(program.operands)):
        args += operand_args(program, slot)
    args += split_regions(tile, program)
    args += [Arg("m"), Arg("n"), Arg("k"), Arg("batch"), Arg("band")]
    return (*args, *SCRATCH)


def aligned_slots(tile: TritonTile, program: Program) -> tuple[int, ...]:
    """Returns the operands that this tile needs aligned to 16 bytes."""
    inputs = [] if tile.fallback else program.slots("activation", "weight")
    if program.packing:  # the runtime demands that of packed weights anyway, so only A is left
        inputs = inputs[:1]
    if inputs and program.grouped and program.transposed(A):
        inputs.remove(A)  # a group may start anywhere in a column
    return tuple(sorted(inputs + ([] if tile.direct else program.slots("matrix"))))


def split_regions(tile: TritonTile, program: Program) -> tuple[Arg, ...]:
    """Returns split-K's two regions of the workspace, which follow those of the reductions."""
    first = len(program.reductions)
    return (Arg("region", first), Arg("region", first + 1)) if tile.split_k > 1 else ()
