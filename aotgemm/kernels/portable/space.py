"""The portable family's configuration space, and each architecture's default tiles."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

from aotgemm.formats.tile import Tile, TileError
from aotgemm.ir.archs import ARCHS, SMALLEST_SHARED_BYTES, has_tensor_memory
from aotgemm.ir.program import Program
from aotgemm.kernels.job import Ranking
from aotgemm.kernels.portable import rules

_COMPUTE_BOUND = (
    *((64, 32), (64, 64), (64, 128), (128, 32), (128, 64)),
    *((128, 128), (64, 256), (256, 64), (128, 256), (256, 128)),
)
_NEAR = 1.1  # to the best tile's time, for a split to stay in the space

# The model's rates were measured only on Hopper, so a customary set is the safer default.
# Each is m, n, the bytes of K in a stage, stages and split_k. Those up to 32 rows are direct.
_DECODE = ((16, 64, 256, 4, 1), (32, 64, 256, 4, 4))
_SMALL_SHARED = (*_DECODE, (64, 64, 128, 4, 1), (128, 128, 64, 4, 1))
_BLACKWELL = (*_DECODE, (128, 128, 128, 4, 1), (128, 256, 128, 4, 1), (256, 128, 128, 4, 1))
_DEFAULTS = {
    80: (*_DECODE, (64, 128, 128, 4, 1), (128, 128, 128, 3, 1)),
    86: _SMALL_SHARED,
    89: (*_SMALL_SHARED, (128, 256, 64, 3, 1)),
    90: (*_DECODE, (64, 128, 128, 4, 1), (128, 128, 128, 4, 1), (128, 256, 128, 4, 1)),
    100: _BLACKWELL,
    103: _BLACKWELL,
    120: (*_SMALL_SHARED, (128, 256, 64, 3, 1)),
    121: _SMALL_SHARED,
}


def default_tiles(program: Program, arch: int) -> list[Tile]:
    """A tile shrinks until this program's registers and shared memory fit."""
    tiles = []
    for m, n, k_bytes, stages, split_k in _DEFAULTS.get(arch, _SMALL_SHARED):
        for smaller in _ever_smaller(m, n, k_bytes, stages, program):
            with suppress(TileError):
                tiles.append(_tile(program, arch, *smaller, split_k))
                break
    return list(dict.fromkeys(tiles))


def _ever_smaller(
    m: int, n: int, k_bytes: int, stages: int, program: Program
) -> Iterator[tuple[int, int, int, int]]:
    """A tile that has to hold whole heads stays wide, and gives up depth instead."""
    narrowest = rules.narrowest(program) if program.span > 1 else 0
    n = max(n, narrowest)
    while min(m, n) >= 16:
        yield m, n, k_bytes, stages
        if n == narrowest:
            yield from ((m, n, less, 3) for less in (128, 64) if less <= k_bytes)
        m, n = (m // 2, n) if m > n or n == narrowest else (m, n // 2)


def space(program: Program, arch: int, ranking: Ranking) -> list[Tile]:
    """Of the tiles that differ only in their stages, the cost model keeps the best on average."""
    kept: dict[tuple[int, int, int, bool], Tile] = {}
    for tile, least_slowdown in ranking(every_tile(program, arch)):
        if tile.split_k == 1 or least_slowdown < _NEAR:
            kept.setdefault((tile.m, tile.n, tile.split_k, tile.direct), tile)
    return sorted({*default_tiles(program, arch), *kept.values()})


def every_tile(program: Program, arch: int) -> list[Tile]:
    tiles = default_tiles(program, arch)
    for draft in _drafts():
        with suppress(TileError):
            tiles.append(_tile(program, arch, *draft))
    # For outputs whose rows are not aligned.
    tiles += [replace(tile, direct=True) for tile in tiles if (tile.m, tile.n) == (64, 64)]
    return list(dict.fromkeys(tiles))


def _drafts() -> Iterator[tuple[int, int, int, int, int]]:
    for (m, n), k_bytes, stages in product(_COMPUTE_BOUND, (64, 128), (3, 4, 5)):
        yield m, n, k_bytes, stages, 1
    yield from product((16, 32), (32, 64, 128, 256), (128, 256), range(2, 7), (1, 2, 4, 8, 16))
    yield from product((64,), (64,), (128,), (4,), (2, 4))


def _tile(
    program: Program, arch: int, m: int, n: int, k_bytes: int, stages: int, split_k: int
) -> Tile:
    size = rules.factor_size(program, arch)
    k = min(k_bytes, 128) // size if size == 4 else k_bytes // size  # a deeper fp32 tile spills
    warps = rules.default_warps(m, n, program, arch)
    tile = Tile("triton", m, n, k, stages, warps, split_k, direct=m <= 32)
    rules.check(tile, program, arch)
    if m * n > 32 * warps * rules.sums_in_thread(program, arch):
        raise TileError("it would spill")
    room = ARCHS[arch].shared_bytes if arch == 90 or has_tensor_memory(arch) else None
    if rules.shared_bytes(tile, program, arch) > (room or SMALLEST_SHARED_BYTES):
        raise TileError("some GPUs that run this code have less shared memory")
    return tile
