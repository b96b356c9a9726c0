"""Says which instruction a tile gets for microscaled factors, and how much shared memory it takes.

A product is *native* if it runs on the block-scaled tensor cores. Otherwise Triton *emulates* it,
by widening both factors to bf16. These are the conditions of the pinned Triton, and
tests/kernels/test_microscaled_tiles.py checks them on cubins.
"""

from aotgemm.ir.archs import ARCHS, has_group_mma, has_tensor_memory
from aotgemm.ir.microscaling import Microscaling
from aotgemm.ir.program import Program
from aotgemm.kernels.triton_gemm.tile import TritonTile

# The least rows of tcgen05's left and right operands, with block scales.
_LEAST_LEFT_ROWS = 128
_LEAST_RIGHT_ROWS = 16
_SPARE_BYTES = 2048  # for barriers, and for rearranging the scales


def can_be_native(a_type: Microscaling, arch: int) -> bool:
    """Whether Triton has a block-scaled instruction for this type of A by its 4-bit weights."""
    if not ARCHS[arch].has_block_scaled_mma:
        return False
    return has_tensor_memory(arch) or a_type.code_type == "e2m1"


def is_native(tile: TritonTile, program: Program, arch: int) -> bool:
    a_type = program.microscaled_a
    if not a_type or not can_be_native(a_type, arch):
        return False
    if not has_tensor_memory(arch):
        return True
    left_rows, right_rows = _operand_rows(tile, program)
    return left_rows >= _LEAST_LEFT_ROWS and right_rows >= _LEAST_RIGHT_ROWS and tile.warps >= 4


def shared_bytes(tile: TritonTile, program: Program, arch: int) -> int:
    """Returns an upper bound on the shared memory of the main loop.

    The scales pass through registers, so Triton keeps one stage less than the tile has.
    """
    a_type = program.microscaled_a
    assert a_type
    code_bytes = tile.m * tile.k // a_type.codes_in_byte + tile.n * tile.k // 2
    scale_bytes = (tile.m + tile.n) * tile.k // a_type.block
    stages = max(1, tile.stages - 1)
    return stages * (code_bytes + scale_bytes) + _copy_bytes(tile, program, arch) + _SPARE_BYTES


def _copy_bytes(tile: TritonTile, program: Program, arch: int) -> int:
    """Returns the size of the converted copies, which wgmma and tcgen05 read in shared memory."""
    assert program.microscaled_a
    if not has_group_mma(arch):
        return 0
    if is_native(tile, program, arch):
        # Beside 8-bit codes, tcgen05 needs a byte of room for each 4-bit one.
        return tile.n * tile.k if program.microscaled_a.code_type == "e4m3" else 0
    right_rows = tile.m if tile.swap_ab else tile.n
    return right_rows * tile.k * 2


def _operand_rows(tile: TritonTile, program: Program) -> tuple[int, int]:
    """Returns the rows of the tensor cores' left operand, and those of the right one."""
    weight_rows = tile.n // len(program.weights)
    return (weight_rows, tile.m) if tile.swap_ab else (tile.m, weight_rows)
