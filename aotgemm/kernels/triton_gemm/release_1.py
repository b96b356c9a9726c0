"""Computes the tile that release 1 built for a listed Triton tile, so that its name stays valid.

Release 1 gave a listed tile more warps for int8 and for fp32 without tensor cores, and it counted
shared memory more simply, so its default stages can differ too. A build includes this tile as well
as the one from `rules.complete`. Do not update these rules when the kernel changes. A change to
`default_k`, `promotes` or `fallback` can change these names too;
tests/releases/test_released_names.py notices that.
"""

from collections.abc import Sequence
from dataclasses import replace

from aotgemm.formats.tile import TileRequest
from aotgemm.ir.archs import ARCHS, has_fp8, has_group_mma
from aotgemm.ir.nodes import NodeKind
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.triton_gemm.geometry import promotes
from aotgemm.kernels.triton_gemm.rules import default_k, fallback
from aotgemm.kernels.triton_gemm.tile import TritonTile


def earlier_tiles(request: TileRequest, program: Program, archs: Sequence[int]) -> list[TritonTile]:
    if not _release_1_accepted_tile(request) or not _release_1_accepted_op(program):
        return []
    newest = max(archs)
    most_sums = min(_accumulators_per_thread(program, newest), 64 if program.gated else 128)
    tile = request.tile(
        TritonTile,
        k=default_k(program, newest),
        stages=4,
        warps=8 if request.m * request.n > 128 * most_sums else 4,
        direct=request.m <= 32,
    )
    while not all(_fits(tile, program, arch) for arch in archs):
        if request.stages or tile.stages == 2:
            return []
        tile = replace(tile, stages=tile.stages - 1)
    return [tile]


def earlier_fallback(program: Program) -> TritonTile:
    if not _release_1_accepted_op(program):
        return fallback(program)
    return replace(fallback(program), m=32 if _accumulators_per_thread(program, 80) < 128 else 64)


def _release_1_accepted_tile(request: TileRequest) -> bool:
    return request.m >= 16 and not request.swap_ab and "tma" not in request.flags


def _release_1_accepted_op(program: Program) -> bool:
    """Whether a spec for release 1 could have asked for such an op."""
    later_features = (
        program.packing,
        program.heads,
        program.span > 1,
        program.slots("list", "k_parts"),
        program.batching == "pointers",
        any(node.op in (NodeKind.REDUCE_ARGMAX, NodeKind.MUL_OR_0) for node in program.nodes),
    )
    return not any(later_features)


def _fits(tile: TritonTile, program: Program, arch: int) -> bool:
    stage_bytes = (tile.m * program.operands[A].size + tile.n * program.operands[W].size) * tile.k
    from_memory = has_group_mma(arch) and tile.m >= 64 and tile.warps % 4 == 0
    stages_in_memory = tile.stages if from_memory else max(1, tile.stages - 1)
    return stages_in_memory * stage_bytes <= ARCHS[arch].shared_bytes


def _accumulators_per_thread(program: Program, arch: int) -> int:
    types = {program.operands[slot].dtype for slot in (A, W)}
    usual_types = types in ({"fp16"}, {"bf16"}) or (program.fp8 and has_fp8(arch))
    matrix_bytes = sum(program.operands[slot].size for slot in program.slots("matrix"))
    reasons_to_halve = (
        promotes(program, arch),
        not usual_types,
        program.multiplied_as == "fp32" and program.product.precision != "tf32",
        program.reductions or matrix_bytes > 4 or len(program.nodes) > 24,
        len(program.slots("per_col")) >= 2,
        len(program.slots("per_col")) >= 4,
    )
    return max(16, 128 >> sum(map(bool, reasons_to_halve)))
