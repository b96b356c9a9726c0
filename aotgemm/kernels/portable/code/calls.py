"""Shapes a launch's flat arguments into what the Triton kernels take."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from aotgemm.ir.archs import has_fp8
from aotgemm.kernels.job import Job
from aotgemm.kernels.portable.code.facts import OperandFacts, OpFacts, TileFacts
from aotgemm.kernels.portable.launches import SUM_ROWS, aligned_slots, operand_args, split_region
from aotgemm.formats.launch import Arg
from aotgemm.ir.dtypes import LARGEST
from aotgemm.ir.program import D, Node, Program
from aotgemm.kernels.portable.rules import promotes
from aotgemm.formats.tile import Tile


def arguments(job: Job, convert: Callable[[Arg], Any]) -> dict[str, Any]:
    """The kernel's run-time parameters by name, with `convert` applied to each argument."""
    if job.kernel == "finish_rows":
        values = [convert(arg) for arg in job.args if arg.kind != "null"]
        names = ("out", "out_stride", "workspace", "pieces", "m")
        return dict(zip(names, values, strict=False), batching=tuple(values[len(names) :]))
    assert job.tile and job.program
    slots = range(len(job.program.operands))
    operands = tuple(tuple(map(convert, operand_args(job.program, slot))) for slot in slots)
    if job.kernel.startswith("quantize"):
        return {"operands": operands, "m": convert(Arg("m")), "k": convert(Arg("k"))}
    return {
        "operands": operands,
        "partials": tuple(map(convert, split_region(job.tile, job.program))),
        **{name: convert(Arg(name)) for name in ("m", "n", "k", "batch", "band")},
    }


def constants(job: Job) -> dict[str, Any]:
    waits = {"PDL": job.arch >= 90}
    if job.reduction:
        return dict(zip(("KIND", "ROWS", "PIECES"), job.reduction, strict=True)) | waits
    tile, program = job.tile, job.program
    assert tile and program
    rows = SUM_ROWS if job.kernel == "sum_splits" else tile.m
    sizes = TileFacts(
        rows, tile.n // (1 + program.gated), tile.k, tile.stages, tile.split_k, tile.fallback
    )
    operands = _operand_facts(tile, program)
    if job.kernel.startswith("quantize"):
        largest = float(LARGEST[program.operands[D].dtype])
        return {"FACTS": operands, "TILE": sizes, "LARGEST": largest} | waits
    return {"OP": _op_facts(program, operands, job.arch), "TILE": sizes} | waits


def _operand_facts(tile: Tile, program: Program) -> tuple[OperandFacts, ...]:
    aligned = aligned_slots(tile, program)
    return tuple(
        OperandFacts(
            operand.kind,
            operand.dtype,
            operand.nullable,
            vector=16 // operand.size if slot in aligned else 0,
            transposed=program.transposed(slot),
            steps=program.steps_by_batch(slot),
            reduced=slot in program.reductions,
        )
        for slot, operand in enumerate(program.operands)
    )


def _op_facts(program: Program, operands: tuple[OperandFacts, ...], arch: int) -> OpFacts:
    blocks = {program.operands[slot].scales: slot for slot in program.block_scales}
    return OpFacts(
        operands,
        tuple((node.op, node.inputs, node.slot, node.number) for node in _loads_first(program)),
        program.batching,
        "fp8" if program.fp8 and has_fp8(arch) else program.multiplied_as,
        program.product.acc,
        program.product.precision,
        promotes(program, arch),
        program.exact,
        program.in_fp64,
        program.weights[1] if program.gated else 0,
        *(blocks.get(matrix, 0) for matrix in ("a", "w", "up")),
    )


def _loads_first(program: Program) -> list[Node]:
    """The nodes, with a barrier between the last load of a matrix and the first store.

    An output may be exactly an input, and Triton may give their elements to different threads. A
    lone output needs no barrier, as its value depends on every load.
    """
    nodes, inputs = program.nodes, program.slots("matrix", output=False)
    loads = [i for i, node in enumerate(nodes) if node.op == "load" and node.slot in inputs]
    if not loads or sum(operand.output for operand in program.operands) == 1:
        return list(nodes)
    barrier, split = len(nodes), loads[-1] + 1
    delayed = [i for i in range(split) if nodes[i].op == "store"]
    order = [*(i for i in range(split) if i not in delayed), barrier, *delayed]
    order += range(split, len(nodes))
    return [
        Node("barrier")
        if i == barrier
        else replace(nodes[i], inputs=tuple(map(order.index, nodes[i].inputs)))
        for i in order
    ]
