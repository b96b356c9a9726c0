"""Describes a Triton variant to its cost functions, in templates/runtime/triton_cost.c."""

from dataclasses import dataclass
from typing import ClassVar

from aotgemm.formats.work import Work
from aotgemm.ir.archs import ARCHS
from aotgemm.ir.packing import CHUNK_K, PANEL_ROWS
from aotgemm.ir.program import Program, W
from aotgemm.kernels.triton_gemm import geometry, microscaled
from aotgemm.kernels.triton_gemm.tile import TritonTile
from aotgemm.kernels.work import FamilyWork, work_of

_DRIVER_SHARED_BYTES = 1024  # the shared memory that the driver keeps for itself in each CTA
_SM_REGISTERS = 65536
_REGISTERS_BESIDE_SUMS = 72  # an estimate, for each thread


@dataclass(frozen=True)
class TritonWork(FamilyWork):
    """In C, this is `aot_triton_work`."""

    family: ClassVar[str] = "triton"

    tma: bool  # the stages come through TMA, and not through pointers
    warp_mma: bool  # each warp reads its operands from shared memory into registers
    scalar_fmas: bool  # it multiplies those without the tensor cores
    promotes: bool  # it adds each stage's sums to others, in fp32
    moves_up: bool  # the last tile along M moves up, so that TMA reads no row past the end of A
    sums_in_second_launch: bool = False  # with split-K; only objects of release 1 do that


def work(tile: TritonTile, program: Program, arch: int) -> Work:
    size = geometry.factor_size(program, arch)
    has_other_type = program.operands[W].dtype != program.multiplied_as and size > 1
    converts = program.packing is not None or has_other_type
    instructions = _conversion_instructions(program, size) if converts else 0
    if microscaled.is_native(tile, program, arch):
        instructions = 0  # the weights are stored in fewer bytes, but nothing has to convert them
    details = TritonWork(
        tma=tile.tma,
        warp_mma=not geometry.uses_group_mma(tile, program, arch),
        scalar_fmas=geometry.uses_scalar_fmas(program),
        promotes=geometry.promotes(program, arch),
        moves_up=geometry.moves_up_at_end(tile, program),
    )
    return work_of(
        tile,
        program,
        details,
        band_rows=1024,
        resident=_resident_ctas(tile, program, arch),
        persistent=geometry.is_persistent(tile),
        swap_ab=tile.swap_ab,
        direct=tile.direct,
        input_size=size,
        copy_bytes=128,  # the rates for shorter copies were measured on the CuTe kernel alone
        stored_chunk_bytes=_stored_chunk_bytes(program) if converts else 0,
        conversion_instructions=instructions,
        mma_passes=3 if program.product.precision == "tf32x3" else 1,
    )


def _resident_ctas(tile: TritonTile, program: Program, arch: int) -> int:
    """Estimates how many CTAs an SM runs at once."""
    if geometry.is_persistent(tile):
        return 1
    cta_shared = geometry.shared_bytes(tile, program, arch) + _DRIVER_SHARED_BYTES
    sm_shared = ARCHS[arch].shared_bytes + _DRIVER_SHARED_BYTES
    cta_registers = tile.m * tile.n + tile.warps * 32 * _REGISTERS_BESIDE_SUMS
    return max(1, min(sm_shared // cta_shared, _SM_REGISTERS // cta_registers))


def _stored_chunk_bytes(program: Program) -> int:
    """Returns the bytes in memory of 128 weights of one row, with their scales."""
    if program.packing:
        return program.packing.chunk_bytes // PANEL_ROWS
    return CHUNK_K * program.operands[W].size


def _conversion_instructions(program: Program, factor_size: int) -> int:
    """Returns about how many instructions convert 8 weights.

    The model's rate is for a slab of 64 weights in a row. In FP8 a slab has 128, which is charged
    as twice the instructions.
    """
    if program.packing:
        return program.packing.format.triton_instructions * 2 // factor_size
    return 32 if program.operands[W].dtype == "e4m3" else 20
