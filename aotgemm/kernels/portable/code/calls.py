"""Turns a job into a call of one of the portable kernels."""

from dataclasses import replace

from aotgemm.formats.launch import Arg
from aotgemm.formats.tile import Tile
from aotgemm.ir.archs import has_fp8
from aotgemm.ir.program import ACROSS, REDUCTIONS, Node, Program
from aotgemm.kernels.common.launches import operand_args, piece_type
from aotgemm.kernels.common.operands import OperandFacts
from aotgemm.kernels.common.packed import packed_facts
from aotgemm.kernels.common.triton_compiler import KernelCall
from aotgemm.kernels.job import Compiled, Job
from aotgemm.kernels.portable.code import kernels
from aotgemm.kernels.portable.code.facts import HeadFacts, NodeFacts, OpFacts, TileFacts
from aotgemm.kernels.portable.launches import SUM_ROWS, aligned_slots, split_region
from aotgemm.kernels.portable.rules import promotes

_MOST_REGISTERS = 255
_ON_COLUMNS = (*ACROSS, "by_head", "if_turned", "store_parts", "store_cache")
_KINDS = dict.fromkeys(REDUCTIONS, "reduction") | dict.fromkeys(_ON_COLUMNS, "columns")


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


def kernel_call(job: Job) -> KernelCall:
    tile, program = job.details
    partials = split_region(tile, program)
    arguments = {
        "operands": tuple(operand_args(program, slot) for slot in range(len(program.operands))),
        "partials": partials,
        **{name: Arg(name) for name in ("m", "n", "k", "batch", "band")},
    }
    rows = tile.m if job.kernel == "gemm" else SUM_ROWS
    cols = tile.n // len(program.weights)
    constants = {
        "OP": _op_facts(program, _operand_facts(tile, program), job.arch),
        "TILE": TileFacts(rows, cols, tile.k, tile.stages, tile.split_k, tile.fallback),
    }
    call = KernelCall(getattr(kernels, job.kernel), job.arch, arguments, constants, warps=4)
    if job.kernel == "gemm":
        call.warps, call.stages = tile.warps, tile.stages
        # Left to itself, ptxas may spill to fit one more CTA on an SM.
        call.most_registers = min(_MOST_REGISTERS, 2048 // tile.warps)
    call.elements = {
        Arg("pointer", slot): "int8" if each.packing else each.dtype
        for slot, each in enumerate(program.operands)
    }
    call.elements |= {arg: "fp32" for arg in job.args if arg.kind == "region"}
    for region, kind in enumerate(program.reductions.values()):
        call.elements[Arg("region", region)] = piece_type(kind)
    if program.product.acc == "int32" and not program.block_scales:
        call.elements |= dict.fromkeys(partials, "int32")
    call.aligned = [*(Arg("pointer", slot) for slot in aligned_slots(tile, program)), *partials]
    return call


def _operand_facts(tile: Tile, program: Program) -> tuple[OperandFacts, ...]:
    aligned = aligned_slots(tile, program)
    return tuple(
        OperandFacts(
            operand.kind,
            operand.dtype,
            operand.nullable,
            vector=16 // operand.size if slot in aligned else 0,
            transposed=program.transposed(slot),
            batched=program.is_batched(slot),
            reduced=slot in program.reductions,
            width=operand.axes[1].per,
            index_slot=operand.index or 0,
            count_slot=operand.row_count or 0,
        )
        for slot, operand in enumerate(program.operands)
    )


def _op_facts(program: Program, operands: tuple[OperandFacts, ...], arch: int) -> OpFacts:
    blocks = [each.scales if each.scales in program.block_scales else 0 for each in program.factors]
    return OpFacts(
        operands,
        tuple(NodeFacts(_KINDS.get(each.op, ""), **vars(each)) for each in _loads_first(program)),
        HeadFacts(**vars(program.heads)) if program.heads else HeadFacts(),
        program.batching,
        "fp8" if program.fp8 and has_fp8(arch) else program.multiplied_as,
        program.product.acc,
        program.product.precision,
        promotes(program, arch),
        program.exact,
        program.in_fp64,
        (packed_facts(program.packing),) if program.packing else (),
        bool(program.packing and program.packing.header_bytes),
        program.weights[1] if program.gated else 0,
        *blocks,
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
