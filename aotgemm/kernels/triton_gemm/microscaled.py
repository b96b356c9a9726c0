"""Says which instruction a tile gets for microscaled factors, and how much shared memory it takes.

A product is *native* if it runs on the block-scaled tensor cores. Otherwise Triton *emulates* it,
by widening both factors to bf16. These are the conditions of the pinned Triton, and
tests/kernels/test_microscaled_tiles.py checks them on cubins.
"""

from aotgemm.ir.archs import ARCHS, has_group_mma, has_tensor_memory
from aotgemm.ir.program import Program
from aotgemm.kernels.triton_gemm.tile import TritonTile

# The least rows of tcgen05's left and right operands, with block scales.
_LEAST_LEFT_ROWS = 128
_LEAST_RIGHT_ROWS = 16
_SPARE_BYTES = 2048  # for barriers, and for rearranging the scales


def can_be_native(program: Program, arch: int) -> bool:
    """Whether the program has a microscaled A, for which Triton has a block-scaled instruction."""
    if not program.microscaled_a or not ARCHS[arch].has_block_scaled_mma:
        return False
    return has_tensor_memory(arch) or program.microscaled_a.code_type == "e2m1"


def is_native(tile: TritonTile, program: Program, arch: int) -> bool:
    if not can_be_native(program, arch):
        return False
    if not has_tensor_memory(arch):
        return True
    left_rows, right_rows = _operand_rows(tile, program)
    return left_rows >= _LEAST_LEFT_ROWS and right_rows >= _LEAST_RIGHT_ROWS and tile.warps >= 4


def shared_bytes(tile: TritonTile, program: Program, arch: int) -> int:
    """Returns an upper bound on the shared memory of the main loop.

    Triton waits for each MMA before it starts the next copies, and so it keeps one stage less than
    the tile has.
    """
    a_type = program.microscaled_a
    assert a_type
    a_bytes = tile.m * tile.k // a_type.codes_in_byte
    w_bytes = tile.n * tile.k // 2
    scale_bytes = (tile.m + tile.n) * tile.k // a_type.block

    extra_bytes = _SPARE_BYTES
    if not is_native(tile, program, arch):
        if has_group_mma(arch):  # which reads the right operand's bf16 copy in shared memory
            right_rows = tile.m if tile.swap_ab else tile.n
            extra_bytes += right_rows * tile.k * 2
    elif a_type.code_type == "e4m3":
        # Beside 8-bit codes, tcgen05 needs a byte of room for each 4-bit one. Triton may then also
        # keep one more stage of A.
        w_bytes *= 2
        extra_bytes += a_bytes
    return max(1, tile.stages - 1) * (a_bytes + w_bytes + scale_bytes) + extra_bytes


def _operand_rows(tile: TritonTile, program: Program) -> tuple[int, int]:
    """Returns the rows of the tensor cores' left operand, and those of the right one."""
    weight_rows = tile.n // len(program.weights)
    return (weight_rows, tile.m) if tile.swap_ab else (tile.m, weight_rows)
