"""Shapes a launch's flat arguments into what the Triton kernels take."""

from collections.abc import Callable
from typing import Any

from aotgemm.backends.job import Job
from aotgemm.backends.triton.launches import SUM_ROWS, aligned_slots, operand_args, split_region
from aotgemm.description import Arg


def arguments(job: Job, convert: Callable[[Arg], Any]) -> dict[str, Any]:
    """The kernel's run-time parameters by name, with `convert` applied to each argument."""
    if job.kernel == "finish_rows":
        names = ("out", "out_stride", "workspace", "pieces", "m")
        return dict(zip(names, map(convert, job.args), strict=False))
    assert job.tile and job.program
    slots = range(len(job.program.operands))
    return {
        "operands": tuple(tuple(map(convert, operand_args(job.program, slot))) for slot in slots),
        "partials": tuple(map(convert, split_region(job.tile, job.program))),
        **{name: convert(Arg(name)) for name in ("m", "n", "k", "band")},
    }


def constants(job: Job) -> dict[str, Any]:
    if job.reduction:
        return dict(zip(("KIND", "ROWS", "PIECES"), job.reduction, strict=True), PDL=job.arch >= 90)
    tile, program = job.tile, job.program
    assert tile and program
    aligned = aligned_slots(tile, program)
    return {
        "FACTS": tuple(
            (operand.kind, operand.nullable, 16 // operand.size if slot in aligned else 0)
            for slot, operand in enumerate(program.operands)
        ),
        "NODES": tuple((node.op, node.inputs, node.slot, node.number) for node in program.nodes),
        "UP": program.weights[1] if program.gated else 0,
        "BM": tile.m if job.kernel == "gemm" else SUM_ROWS,
        "BN": tile.n // len(program.weights),
        "BK": tile.k,
        "SPLIT": tile.split_k,
        "PDL": job.arch >= 90,
    }
