"""Which tiles the Triton kernel can have."""

from aotgemm.archs import ARCHS
from aotgemm.epilogue.program import A, Program
from aotgemm.plan.tile import Tile, TileError

MAX_STAGES = 16
MAX_SPLIT = 16


def shared_bytes(tile: Tile, program: Program, arch: int) -> int:
    """What Triton's pipeline takes. Without wgmma, one of the stages lives in registers."""
    wgmma = arch == 90 and tile.m >= 64 and tile.warps % 4 == 0
    buffers = tile.stages if wgmma else max(1, tile.stages - 1)
    return buffers * (tile.m + tile.n) * tile.k * program.operands[A].size


def check(tile: Tile, program: Program, arch: int) -> None:
    least_n = 16 * len(program.weights)
    for key, size, least in (("m", tile.m, 16), ("n", tile.n, least_n), ("k", tile.k, 16)):
        if size < least or size > 512 or size.bit_count() != 1:
            raise TileError(f"a Triton tile's {key} must be a power of two from {least} to 512")
    if tile.warps not in (1, 2, 4, 8, 16):
        raise TileError("warps must be 1, 2, 4, 8 or 16")
    if tile.cluster != (1, 1) or tile.pingpong or tile.swap_ab:
        raise TileError("cluster, pingpong and swap_ab need 'backend: cute'")
    if not 1 <= tile.stages <= MAX_STAGES or not 1 <= tile.split_k <= MAX_SPLIT:
        raise TileError(f"stages can be at most {MAX_STAGES}, and split_k at most {MAX_SPLIT}")
    need, limit = shared_bytes(tile, program, arch), ARCHS[arch].shared_bytes
    if need > limit:
        raise TileError(f"its stages take {need} bytes of shared memory, and the limit is {limit}")
    if tile.m * tile.n > 256 * 32 * tile.warps:
        raise TileError(f"its accumulators do not fit the registers of {tile.warps} warps")


def default_warps(m: int, n: int, gated: bool) -> int:
    return 8 if m * n > (8192 if gated else 16384) else 4


def fallback() -> Tile:
    return Tile("triton", 64, 64, 32, stages=2, warps=4, direct=True, fallback=True)
