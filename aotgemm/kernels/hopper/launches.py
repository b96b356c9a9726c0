"""How the Hopper kernel is launched. Importing this does not import the CuTe DSL."""

from dataclasses import replace

from aotgemm.kernels.job import Job, Recipe
from aotgemm.kernels.portable.launches import finish_reductions, launch_on, operand_args
from aotgemm.formats.launch import Arg, ArgKind, Grid, Needs
from aotgemm.ir.program import Program
from aotgemm.kernels.hopper.geometry import Geometry
from aotgemm.formats.tile import Tile


def recipe(tile: Tile, program: Program, arch: int) -> Recipe:
    geometry = Geometry(tile, program)
    factors = program.slots("activation", "weight")
    mapped = sorted(factors + geometry.staged)
    args = [Arg(kind, s, geometry.box(s)) for s in mapped for kind in _map_kinds(geometry, s)]
    args += [Arg("m"), Arg("n"), Arg("k"), Arg("flags"), Arg("band"), Arg("batch")]
    for slot, operand in enumerate(program.operands):
        if slot not in mapped:
            args += operand_args(program, slot)
            continue
        if operand.nullable:
            args.append(Arg("pointer", slot))
        if program.steps_by_batch(slot):
            args.append(Arg("batch_stride", slot))
    along_m, along_n = tile.cluster
    size = geometry.cluster_size
    grid = Grid(tile.m * along_m, geometry.out_n * along_n, size, geometry.persistent)
    job = Job("cute", "gemm", arch, tuple(args), replace(tile, swizzle=0), program)
    regions, finishes = finish_reductions(program, geometry.reduction_width, arch)
    steps = ((job, launch_on(arch, tuple(args), grid, size)), *finishes)
    # A TMA store writes whole 16-byte chunks, also past the end of a row.
    stored = tuple(slot for slot in mapped if program.operands[slot].output)
    needs = Needs(tuple(mapped), stored, transposed=tuple(filter(program.transposed, mapped)))
    return Recipe(steps, tuple(regions), needs)


def _map_kinds(geometry: Geometry, slot: int) -> tuple[ArgKind, ...]:
    program = geometry.program
    if geometry.has_edge(slot):
        return "body", "edge"
    if program.transposed(slot):
        return ("columns",)
    return ("ragged",) if program.grouped and program.operands[slot].output else ("map",)
