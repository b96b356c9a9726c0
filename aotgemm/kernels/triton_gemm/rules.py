"""Checks which tiles the Triton GEMM can have, and fills in what a spec leaves out of a tile."""

from collections.abc import Sequence
from dataclasses import replace

from aotgemm.formats.tile import TileError, TileRequest
from aotgemm.ir.archs import ARCHS, has_fp8, has_tma
from aotgemm.ir.dtypes import HALVES
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.packing import CHUNK_K
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.triton_gemm.geometry import (
    exact_shared_bytes,
    factor_size,
    shared_bytes,
    sums_per_thread,
)
from aotgemm.kernels.triton_gemm.tile import TritonTile

MAX_STAGES = 16
MAX_SPLIT = 16


def tma_refusal(program: Program) -> str | None:
    """Returns why a program can have no TMA tile, or None. Such a tile converts no factor."""
    a = program.operands[A].dtype
    w = program.operands[W].dtype
    if program.batching == "pointers":
        return "tma takes no pointer arrays, as its tensor maps are made on the host"
    if a == w and a in HALVES:
        return None
    is_int8 = a == w == "int8" and program.product.acc == "int32"
    is_tf32 = a == w == "fp32" and program.product.precision == "tf32"
    if program.packing or not (program.fp8 or is_int8 or is_tf32):
        return "tma takes fp16, bf16, tf32 or int8 by the same type, and fp8 by fp8"
    if program.layout != "mk_nk":
        return "tma takes other layouts than mk_nk only for fp16 and bf16"
    return None


def takes_unit_scales(program: Program) -> bool:
    return program.fp8 and not program.packing


def archs_of(request: TileRequest) -> tuple[int, ...]:
    archs = [arch for arch in ARCHS if has_tma(arch) or "tma" not in request.flags]
    return tuple(arch for arch in archs if has_fp8(arch) or "unit_scales" not in request.flags)


def narrowest(program: Program) -> int:
    """Returns the least `n` that a tile of this program can have."""
    return max(16, program.span) * len(program.weights)


def check(tile: TritonTile, program: Program, arch: int) -> None:
    """Raises TileError if the tile cannot be built."""
    least_n = narrowest(program)
    least_k = CHUNK_K if program.microscaled_a else max(16, 32 // factor_size(program, arch))
    for key, size, least in (("m", tile.m, 8), ("n", tile.n, least_n), ("k", tile.k, least_k)):
        if size < least or size > 512 or size.bit_count() != 1:
            raise TileError(f"a Triton tile's {key} must be a power of two from {least} to 512")
    if tile.warps not in (1, 2, 4, 8, 16):
        raise TileError("warps must be 1, 2, 4, 8 or 16")
    if tile.tma:
        _check_tma(tile, program, arch)
    if tile.unit_scales and not (takes_unit_scales(program) and has_fp8(arch)):
        raise TileError("unit_scales needs fp8 by fp8 that is not packed, and sm_89 or later")
    has_e5m2 = "e5m2" in (program.operands[A].dtype, program.operands[W].dtype)
    if tile.unit_scales and has_e5m2 and not ARCHS[arch].has_block_scaled_mma:
        raise TileError("unit_scales takes e5m2 only on Blackwell, as its emulation loses NaN")
    if tile.cluster != (1, 1):
        _check_cluster(tile, program)
    if not 1 <= tile.stages <= MAX_STAGES or not 1 <= tile.split_k <= MAX_SPLIT:
        raise TileError(f"stages can be at most {MAX_STAGES}, and split_k at most {MAX_SPLIT}")
    if program.slots("w_blocks") and tile.n > max(SCALE_BLOCK * len(program.weights), least_n):
        raise TileError(f"with block scales for W, n can be at most {SCALE_BLOCK} a matrix")
    need = exact_shared_bytes(tile, program, arch)
    limit = ARCHS[arch].shared_bytes
    if need > limit:
        raise TileError(f"its stages take {need} bytes of shared memory, and the limit is {limit}")
    if tile.m * tile.n > 256 * 32 * tile.warps:
        raise TileError(f"its accumulators do not fit the registers of {tile.warps} warps")


def _check_tma(tile: TritonTile, program: Program, arch: int) -> None:
    if not has_tma(arch):
        raise TileError("tma needs sm_90 or later")
    if reason := tma_refusal(program):
        raise TileError(reason)
    if tile.m < 16 or tile.stages < 2 or max(tile.m, tile.n) > 256 or tile.fallback:
        raise TileError("a tma tile has 16 to 256 rows and columns, and 2 stages or more")


def _check_cluster(tile: TritonTile, program: Program) -> None:
    """Triton chooses how to divide a tile between two CTAs. Only those it cuts along M pass."""
    plain = tile.split_k == 1 and not tile.swap_ab and tile.m >= 128
    if tile.cluster != (2, 1) or not tile.tma or not plain:
        raise TileError(
            "a Triton tile's cluster needs tma, 128 rows or more, no split_k and no swap_ab, "
            "and can only be [2, 1]"
        )
    if program.grouped or program.gathers or program.reductions or program.span > 1:
        raise TileError("a Triton cluster takes no groups, no gather, and no step across columns")
    if program.layout != "mk_nk":
        raise TileError("a Triton cluster takes only mk_nk")


def default_warps(m: int, n: int, program: Program, arch: int) -> int:
    """Returns 4 warps if their 128 threads can hold the tile's sums, and otherwise 8."""
    most_sums = min(sums_per_thread(program, arch), 64 if program.gated else 128)
    return 8 if m * n > 128 * most_sums else 4


def default_k(program: Program, arch: int) -> int:
    return 128 // factor_size(program, arch)


def complete(request: TileRequest, program: Program, archs: Sequence[int]) -> TritonTile:
    """Fills in what a listed tile leaves out.

    Callers look these tiles up by name, so the defaults must not change.
    """
    newest = max(archs)
    tile = request.tile(
        TritonTile,
        k=default_k(program, newest),
        stages=4,
        warps=default_warps(request.m, request.n, program, newest),
        direct=request.m <= 32,
    )
    if not request.stages:
        while tile.stages > 2 and not _fits_all(tile, program, archs):
            tile = replace(tile, stages=tile.stages - 1)
    return tile


def _fits_all(tile: TritonTile, program: Program, archs: Sequence[int]) -> bool:
    return all(shared_bytes(tile, program, arch) <= ARCHS[arch].shared_bytes for arch in archs)


def fallback(program: Program) -> TritonTile:
    """Returns the tile that takes any strides and any alignment.

    It is the same for every architecture, so that it is one algo.
    """
    if program.microscaled_a:
        return _microscaled_fallback(program)
    n = max(64, narrowest(program))
    if n == 64:
        m = 32 if sums_per_thread(program, 80) < 128 else 64
        warps = 4
    else:
        m = 16
        warps = 8
    k = 16 if program.multiplied_as == "fp32" else 32
    return TritonTile(m=m, n=n, k=k, stages=2, warps=warps, direct=True, fallback=True)


def _microscaled_fallback(program: Program) -> TritonTile:
    """This is the smallest tile that gets the block-scaled instruction on every Blackwell."""
    return TritonTile(
        m=16,
        n=max(128 * len(program.weights), narrowest(program)),
        k=CHUNK_K,
        stages=2,
        warps=8,
        swap_ab=True,
        direct=True,
        fallback=True,
    )
