"""Turns a job into a call of the Triton GEMM, with its arguments' types and its constants."""

from typing import Any

from aotgemm.formats.launch import Arg
from aotgemm.ir.archs import ARCHS, has_fp8
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.nodes import NodeKind
from aotgemm.ir.program import Program, W
from aotgemm.kernels.job import Compiled, Job
from aotgemm.kernels.launches import operand_args, piece_type
from aotgemm.kernels.triton_gemm import geometry
from aotgemm.kernels.triton_gemm.device import kernels, split_k
from aotgemm.kernels.triton_gemm.device.facts import HeadFacts, NodeFacts, OpFacts, TileFacts
from aotgemm.kernels.triton_gemm.device.swizzling import swizzling
from aotgemm.kernels.triton_gemm.launches import aligned_slots, split_regions
from aotgemm.kernels.triton_gemm.maps import block_of, tensor_maps
from aotgemm.kernels.triton_gemm.tile import TritonTile
from aotgemm.kernels.triton_support.compiler import KernelCall
from aotgemm.kernels.triton_support.operands import OperandFacts, as_named_tuple
from aotgemm.kernels.triton_support.packed import packed_facts

_MOST_REGISTERS_PER_THREAD = 255
_REGISTERS_PER_SM = 65536
_SPLIT_SUMS_PER_THREAD = 64  # how many of split-K's sums a thread loads at once


def compile_job(job: Job) -> Compiled:
    tile, program = job.details
    if geometry.uses_scalar_fmas(program) and not tile.fallback:
        with swizzling(rows=_rows_per_thread(tile, program), chunks=min(8, tile.k // 4)):
            return kernel_call(job).compile()

    compiled = kernel_call(job).compile()
    is_too_large = compiled.shared_bytes > ARCHS[job.arch].shared_bytes
    if is_too_large and geometry.overlaps_tiles(tile, program):
        # Only the compiler knows how much shared memory an epilogue needs. If the tiles do not
        # overlap, the epilogue can reuse the memory of the stages.
        return kernel_call(job, may_overlap=False).compile()
    return compiled


def _rows_per_thread(tile: TritonTile, program: Program) -> int:
    """Returns how many consecutive rows Triton gives a thread when there are no tensor cores."""
    sums_per_thread = tile.m * tile.n // len(program.weights) // (32 * tile.warps)
    if sums_per_thread >= 16:
        return 4
    return 2 if sums_per_thread >= 4 else 1


def kernel_call(job: Job, may_overlap: bool = True) -> KernelCall:
    """Without `may_overlap`, a tile's loads never start during the previous tile's epilogue."""
    tile, program = job.details
    tile_facts = _tile_facts(tile, program, job.arch, may_overlap)
    most_registers = None
    if not tile_facts.specializes_warps:
        # Left to itself, ptxas may spill in order to fit one more CTA on an SM.
        most_registers = min(_MOST_REGISTERS_PER_THREAD, _REGISTERS_PER_SM // (32 * tile.warps))
    return KernelCall(
        kernel=kernels.gemm,
        arch=job.arch,
        arguments=_arguments(tile, program),
        constants={"OP": _op_facts(tile, program, job.arch), "TILE": tile_facts},
        warps=tile.warps,
        stages=tile.stages,
        most_registers=most_registers,
        elements=_element_types(tile, program),
        aligned=_aligned_pointers(tile, program),
        blocks={arg: block_of(tile, program, arg.value) for arg in tensor_maps(tile, program)},
        ctas=tile.cluster[0],
    )


def _arguments(tile: TritonTile, program: Program) -> dict[str, Any]:
    slots = range(len(program.operands))
    regions = split_regions(tile, program)
    return {
        "maps": tensor_maps(tile, program),
        "operands": tuple(as_named_tuple(operand_args(program, slot)) for slot in slots),
        "regions": split_k.Workspace(*regions) if regions else (),
        "m": Arg("m"),
        "n": Arg("n"),
        "k": Arg("k"),
        "batch": Arg("batch"),
        "band": Arg("band"),
    }


def _element_types(tile: TritonTile, program: Program) -> dict[Arg, Dtype]:
    """Returns the type that each pointer and each tensor map leads to."""
    types: dict[Arg, Dtype] = {}
    for slot, operand in enumerate(program.operands):
        types[Arg("pointer", slot)] = "int8" if operand.packing else operand.dtype
    for region, kind in enumerate(program.reductions.values()):
        types[Arg("region", region)] = piece_type(kind)
    if regions := split_regions(tile, program):
        sums, counters = regions
        sums_are_integers = program.product.acc == "int32" and not program.block_scales
        types[sums] = "int32" if sums_are_integers else "fp32"
        types[counters] = "int64"
    for tensor_map in tensor_maps(tile, program):
        types[tensor_map] = program.operands[tensor_map.value].dtype
    return types


def _slots_with_aligned_start(tile: TritonTile, program: Program) -> tuple[int, ...]:
    """The runtime takes packed weights only at aligned addresses, whatever the tile."""
    packed_slots = program.weights if program.packing else []
    return (*aligned_slots(tile, program), *packed_slots)


def _aligned_pointers(tile: TritonTile, program: Program) -> list[Arg]:
    """Returns the arguments that are multiples of 16. An array of addresses need not be one."""
    pointers = [
        Arg("pointer", slot)
        for slot in _slots_with_aligned_start(tile, program)
        if not program.operands[slot].by_pointers
    ]
    return [*pointers, *split_regions(tile, program)]


def _tile_facts(tile: TritonTile, program: Program, arch: int, may_overlap: bool) -> TileFacts:
    rows, cols = geometry.cluster_tile_size(tile, program)
    specializes = may_overlap and geometry.is_specialized(tile, program, arch)
    overlaps = may_overlap and geometry.overlaps_tiles(tile, program)
    if specializes and program.gated:
        overlaps = False  # in a gated op, Triton cannot do both
    has_few_rows = tile.m <= 32 and not geometry.uses_group_mma(tile, program, arch)
    splits_that_fit = _SPLIT_SUMS_PER_THREAD * 32 * tile.warps // (tile.m * tile.n)
    return TileFacts(
        m=rows,
        n=cols,
        k=tile.k,
        dot_depth=geometry.dot_depth(tile, program, arch),
        split_k=tile.split_k,
        swap_ab=tile.swap_ab,
        unit_scales=tile.unit_scales,
        persistent=geometry.is_persistent(tile),
        overlaps_tiles=overlaps,
        specializes_warps=specializes,
        moves_up_at_end=geometry.moves_up_at_end(tile, program),
        masks_all_k=tile.fallback or tile.tma or has_few_rows or bool(program.microscaled_a),
        slices=cols // geometry.slice_width(tile, program),
        prefetches=tile.tma and not (program.grouped or program.transposed(W)),
        splits_at_once=max(1, min(tile.split_k, splits_that_fit)),
    )


def _op_facts(tile: TritonTile, program: Program, arch: int) -> OpFacts:
    block_scales = [
        factor.scales if factor.scales in program.block_scales else 0 for factor in program.factors
    ]
    return OpFacts(
        operands=_operand_facts(tile, program),
        nodes=_node_facts(program),
        heads=HeadFacts(**vars(program.heads)) if program.heads else HeadFacts(),
        batching="strided" if program.stacked else program.batching,
        factor="fp8" if program.fp8 and has_fp8(arch) else program.multiplied_as,
        acc=program.product.acc,
        precision=program.product.precision,
        promotes=geometry.promotes(program, arch),
        exact=program.exact,
        in_fp64=program.in_fp64,
        packed=(packed_facts(program.packing),) if program.packing else (),
        row_scales=bool(program.packing and program.packing.header_bytes),
        microscaled_a=(program.microscaled_a,) if program.microscaled_a else (),
        microscaled_d=(program.microscaled_d,) if program.microscaled_d else (),
        up=program.weights[1] if program.gated else 0,
        a_blocks=block_scales[0],
        w_blocks=block_scales[1],
        up_blocks=block_scales[2] if program.gated else 0,
        a_microscales=program.slots("microscales")[0] if program.microscaled_a else 0,
    )


def _operand_facts(tile: TritonTile, program: Program) -> tuple[OperandFacts, ...]:
    aligned = aligned_slots(tile, program)
    with_aligned_start = _slots_with_aligned_start(tile, program)
    if program.microscaled_a:
        # Unless it knows that each matrix of a batch is aligned, Triton reads the weights byte by
        # byte. `unpack` has hints of its own for other packed weights.
        aligned = with_aligned_start
    map_numbers = {arg.value: number for number, arg in enumerate(tensor_maps(tile, program), 1)}
    facts = []
    for slot, operand in enumerate(program.operands):
        alignment = 16 if slot in with_aligned_start else operand.size
        facts.append(
            OperandFacts(
                kind=operand.kind,
                element=operand.dtype,
                nullable=operand.nullable,
                vector=16 // operand.size if slot in aligned else 0,
                transposed=program.transposed(slot),
                batched=program.is_batched(slot),
                reduced=slot in program.reductions,
                width=operand.axes[1].per,
                index_slot=operand.index or 0,
                count_slot=operand.row_count or 0,
                map_number=map_numbers.get(slot, 0),
                pointer_alignment=alignment if operand.by_pointers else 0,
            )
        )
    return tuple(facts)


def _node_facts(program: Program) -> tuple[NodeFacts, ...]:
    """Returns the nodes in the order in which they run, with their inputs renumbered to match."""
    before_barrier, after_barrier = _divide_at_barrier(program)
    order = before_barrier + after_barrier
    facts = []
    for position, index in enumerate(order):
        node = program.nodes[index]
        facts.append(
            NodeFacts(
                kind=node.op,
                inputs=tuple(order.index(source) for source in node.inputs),
                slot=node.slot,
                number=node.number,
                width=node.width,
                after_barrier=position == len(before_barrier),
            )
        )
    return tuple(facts)


def _divide_at_barrier(program: Program) -> tuple[list[int], list[int]]:
    """Returns the indexes of the nodes that run before the barrier, and of those that run after it.

    An output may be the same memory as an input, and Triton may give the same element of the two to
    different threads. So a barrier has to come between the last load of a matrix and the first
    store. A lone output needs no barrier, as its value depends on every load.
    """
    nodes = program.nodes
    input_matrices = program.slots("matrix", output=False)
    matrix_loads = [
        index
        for index, node in enumerate(nodes)
        if node.op == NodeKind.LOAD and node.slot in input_matrices
    ]
    output_count = sum(operand.output for operand in program.operands)
    if not matrix_loads or output_count == 1:
        return list(range(len(nodes))), []

    early = range(matrix_loads[-1] + 1)
    delayed_stores = [index for index in early if nodes[index].op == NodeKind.STORE]
    before_barrier = [index for index in early if index not in delayed_stores]
    return before_barrier, [*delayed_stores, *range(early.stop, len(nodes))]
