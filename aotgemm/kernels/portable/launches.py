"""How the Triton kernels are launched. Importing this does not import Triton."""

from dataclasses import replace

from aotgemm.kernels.job import Job, Recipe
from aotgemm.formats.launch import Arg, Grid, Launch, Needs, Region
from aotgemm.ir.program import OFFSETS, SCALE_BLOCK, A, Program
from aotgemm.formats.tile import Tile

SUM_ROWS = 4  # in a block of sum_splits

_SCRATCH = (Arg("null"), Arg("null"))  # Triton appends two pointers that these kernels never use


def launch_on(
    arch: int, args: tuple[Arg, ...], grid: Grid, cluster: int = 1, only_with: int | None = None
) -> Launch:
    """From Hopper on, each of our kernels takes part in programmatic dependent launch."""
    return Launch(args, grid, cluster, arch >= 90, only_with, releases_after_wait=arch >= 90)


def recipe(tile: Tile, program: Program, arch: int) -> Recipe:
    out_n = tile.n // len(program.weights)
    args = (
        *_all_operand_args(program),
        *split_region(tile, program),
        *(Arg("m"), Arg("n"), Arg("k"), Arg("batch"), Arg("band")),
        *_SCRATCH,
    )
    job = Job("triton", "gemm", arch, args, replace(tile, swizzle=0), program)
    steps = [(job, launch_on(arch, args, Grid(tile.m, out_n, tile.split_k)))]
    regions, finishes = finish_reductions(program, out_n, arch)
    if tile.split_k > 1:
        regions.append(Region(out_n, tile.split_k * tile.n * 4))
        launch = launch_on(arch, args, Grid(SUM_ROWS, out_n))
        steps.append((replace(job, kernel="sum_splits"), launch))
    return Recipe((*steps, *finishes), tuple(regions), _needs(tile, program))


def quantizer_tiles(program: Program) -> list[Tile]:
    """For aligned operands, from short rows to long ones; and for any.

    `stages` counts the passes over a row. With one, a row has to fit in `k`.
    """
    tiles = [Tile("triton", 4096 // k, k, k, stages=1, warps=4) for k in (256, 1024, 2048, 4096)]
    tiles.append(replace(tiles[-1], stages=2))
    if program.slots("a_blocks"):
        tiles = [Tile("triton", 8, 4 * SCALE_BLOCK, 4 * SCALE_BLOCK, stages=2, warps=4)]
    return [*tiles, replace(tiles[-1], warps=8, direct=True, fallback=True)]


def quantizer_recipe(tile: Tile, program: Program, arch: int) -> Recipe:
    """The runtime gives a quantizer's K as N too, so that a grid can run over it."""
    args = (*_all_operand_args(program), Arg("m"), Arg("k"), *_SCRATCH)
    blocks = bool(program.slots("a_blocks"))
    job = Job("triton", "quantize_blocks" if blocks else "quantize_rows", arch, args, tile, program)
    launch = launch_on(arch, args, Grid(tile.m, tile.k if blocks else 0))
    return Recipe(((job, launch),), (), _needs(tile, program))


def _needs(tile: Tile, program: Program) -> Needs:
    aligned = aligned_slots(tile, program)
    return Needs(aligned, aligned, tuple(filter(program.transposed, aligned)))


def aligned_slots(tile: Tile, program: Program) -> tuple[int, ...]:
    inputs = [] if tile.fallback else program.slots("activation", "weight")
    if inputs and program.grouped and program.transposed(A):
        inputs.remove(A)  # a group may start anywhere in a column
    return tuple(sorted(inputs + ([] if tile.direct else program.slots("matrix"))))


def _all_operand_args(program: Program) -> list[Arg]:
    return [arg for slot in range(len(program.operands)) for arg in operand_args(program, slot)]


def operand_args(program: Program, slot: int) -> tuple[Arg, ...]:
    if slot in program.reductions:
        region = list(program.reductions).index(slot)
        return Arg("region", region), Arg("pieces", region)
    if program.operands[slot].kind == "scalar":
        return (Arg("float", slot),)
    if program.operands[slot].kind == "offsets":
        return (Arg("pointer", slot),)
    stepping = [Arg("batch_stride", slot)] if program.steps_by_batch(slot) else []
    return Arg("pointer", slot), Arg("row_stride", slot), Arg("col_stride", slot), *stepping


def split_region(tile: Tile, program: Program) -> tuple[Arg, ...]:
    return (Arg("region", len(program.reductions)),) if tile.split_k > 1 else ()


def finish_reductions(
    program: Program, width: int, arch: int
) -> tuple[list[Region], list[tuple[Job, Launch]]]:
    """The workspace and the second launch of each reduction whose pieces cover `width` of N."""
    rows, pieces = (1, 512) if width <= 32 else (4, 64)
    regions, steps = [], []
    for region, (slot, kind) in enumerate(program.reductions.items()):
        batching = {
            "strided": [Arg("batch_stride", slot)],
            "grouped": [Arg("pointer", OFFSETS), Arg("batch")],
        }.get(program.batching, [])
        args = (
            *(Arg("pointer", slot), Arg("row_stride", slot)),
            *(Arg("region", region), Arg("pieces", region), Arg("m")),
            *batching,
            *_SCRATCH,
        )
        job = Job("triton", "finish_rows", arch, args, reduction=(kind, rows, pieces))
        regions.append(Region(width, 4, only_with=slot))
        steps.append((job, launch_on(arch, args, Grid(rows, 0), only_with=slot)))
    return regions, steps
