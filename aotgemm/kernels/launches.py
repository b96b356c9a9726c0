"""Builds the parts of a launch description that are the same for all of aotgemm's kernels."""

from aotgemm.formats.launch import Arg, Grid, Launch, Needs, Region
from aotgemm.ir.archs import has_dependent_launch
from aotgemm.ir.dtypes import Dtype, bytes_of
from aotgemm.ir.nodes import NodeKind
from aotgemm.ir.operand import Operand
from aotgemm.ir.program import OFFSETS, Program
from aotgemm.kernels.job import Job, Recipe

SCRATCH = (Arg("null"), Arg("null"))  # Triton appends two pointers that our kernels never use
_REDUCTIONS_MODULE = "aotgemm.kernels.triton_support.reductions"


def launch_of(job: Job, grid: Grid, cluster: int = 1, only_with: int | None = None) -> Launch:
    """From Hopper on, each of our kernels takes part in programmatic dependent launch."""
    overlaps = has_dependent_launch(job.arch)
    return Launch(
        args=job.args,
        grid=grid,
        cluster=cluster,
        waits=overlaps,
        only_with=only_with,
        releases_after_wait=overlaps,
    )


def single_launch(job: Job, grid: Grid, needs: Needs) -> Recipe:
    """Returns the recipe of a helper's variant that has one kernel and no workspace."""
    return Recipe(launches=((job, launch_of(job, grid)),), regions=(), needs=needs)


def args_of(operand: Operand, slot: int, batched: bool = False) -> tuple[Arg, ...]:
    """Returns the kernel arguments that pass one operand."""
    if operand.passed_as in ("float", "integer"):
        return (Arg(operand.passed_as, slot),)
    if operand.passed_as == "address":
        return (Arg("pointer", slot),)
    matrix = (Arg("pointer", slot), Arg("row_stride", slot), Arg("col_stride", slot))
    if batched or operand.kind == "cache":
        return (*matrix, Arg("batch_stride", slot))
    return matrix


def operand_args(program: Program, slot: int) -> tuple[Arg, ...]:
    """Returns the arguments that pass one operand to a GEMM kernel.

    That kernel does not get a row reduction's output. It gets a region of the workspace instead, to
    which each tile writes one *piece* for each of its rows.
    """
    if slot in program.reductions:
        region = list(program.reductions).index(slot)
        return Arg("region", region), Arg("pieces", region)
    return args_of(program.operands[slot], slot, program.is_batched(slot))


def piece_type(reduction: str) -> Dtype:
    """An argmax's piece is a key, which has the value in its upper half and the column below."""
    return "int64" if reduction == NodeKind.REDUCE_ARGMAX else "fp32"


def finish_reductions(
    program: Program, width: int, arch: int
) -> tuple[list[Region], list[tuple[Job, Launch]]]:
    """Returns each row reduction's region of the workspace, and the launch that finishes it.

    One piece covers `width` columns of D.
    """
    if width <= 32:  # a row has many pieces
        rows_at_once, pieces_at_once = 1, 512
    else:
        rows_at_once, pieces_at_once = 4, 64
    regions = []
    launches = []
    for region, (slot, kind) in enumerate(program.reductions.items()):
        job = Job(
            compiler="triton",
            module=_REDUCTIONS_MODULE,
            kernel="finish_rows",
            arch=arch,
            args=_finish_rows_args(program, slot, region),
            details=(kind, rows_at_once, pieces_at_once),
        )
        regions.append(Region(width, piece_bytes=bytes_of(piece_type(kind)), only_with=slot))
        launches.append((job, launch_of(job, Grid(m=rows_at_once, n=0), only_with=slot)))
    return regions, launches


def _finish_rows_args(program: Program, slot: int, region: int) -> tuple[Arg, ...]:
    args = [
        Arg("pointer", slot),
        Arg("row_stride", slot),
        Arg("region", region),
        Arg("pieces", region),
        Arg("m"),
    ]
    if program.stacked:
        args.append(Arg("batch_stride", slot))
    if program.grouped:
        args += [Arg("pointer", OFFSETS), Arg("batch")]
    return (*args, *SCRATCH)
