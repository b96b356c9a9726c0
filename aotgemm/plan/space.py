"""The configuration space: every tile that `tiles: all` builds and `tiles: auto` chooses from."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

from aotgemm.archs import SMALLEST_SHARED_BYTES
from aotgemm.epilogue.program import Program
from aotgemm.plan import hopper, portable
from aotgemm.plan.tile import Tile, TileError

_COOPERATIVE = ((256, 128), (256, 160), (256, 192), (256, 208), (128, 224), (128, 256))
_PINGPONG = ((128, 128), (128, 160), (128, 192), (128, 208), (192, 128))
_PAIRS = ((1, 2), (2, 1))


def space(program: Program, arch: int) -> list[Tile]:
    tiles = list(_triton(program, arch))
    if arch == 90:
        for draft, resident in (*_prefill(program), *_middle(), *_decode(program)):
            with suppress(TileError):
                tiles.append(_fit(draft, program, resident))
    return list(dict.fromkeys(tiles))


# A draft lacks its stages and warps. It comes with the number of blocks that should share an SM:
# with two, the next kernel starts to fetch its weights while this one ends.
Draft = tuple[Tile, int]


def _cute(m: int, n: int, k: int = 64) -> Tile:
    return Tile("cute", m, n, k, stages=0, warps=0)


def _fit(draft: Tile, program: Program, resident: int) -> Tile:
    warps = hopper.default_warps(draft.m, draft.n, draft.swap_ab, draft.pingpong, program.gated)
    tile = hopper.with_most_stages(replace(draft, warps=warps), program, resident)
    geometry = hopper.Geometry(tile, program)
    geometry.check()
    if tile.stages < 3 or geometry.resident < resident:
        raise TileError("too shallow a ring to hide the memory's latency")
    return tile


def _prefill(program: Program) -> Iterator[Draft]:
    for (rows, cols), cluster in product((*_COOPERATIVE, *_PINGPONG), _PAIRS):
        tile = replace(_cute(rows, cols), cluster=cluster, pingpong=(rows, cols) in _PINGPONG)
        yield tile, 1
        if not program.gated and not program.reductions:
            yield replace(tile, m=cols, n=rows, swap_ab=True), 1
    # For outputs whose rows TMA cannot reach, such as a vocabulary of 50257.
    yield replace(_cute(128, 128), pingpong=True, swap_ab=True, direct=True), 1


def _middle() -> Iterator[Draft]:
    """Enough tiles to fill the SMs when M is in the hundreds."""
    for m, n, cluster in product((64, 128), (64, 96, 128, 192), ((1, 1), *_PAIRS)):
        for split in (1, 2):
            yield replace(_cute(m, n), cluster=cluster, split_k=split), 1


def _decode(program: Program) -> Iterator[Draft]:
    n = 64 * len(program.weights)
    for m, split in product((8, 16, 32, 64), (1, 2, 4)):
        yield replace(_cute(m, n, 64 if program.gated else 128), split_k=split, swap_ab=True, direct=True), 2


def _triton(program: Program, arch: int) -> Iterator[Tile]:
    sizes = [(128, 256, 32, 4), (256, 128, 32, 4), (128, 128, 64, 3), (64, 128, 64, 4)]
    sizes += [(64, 64, 64, 5), (32, 64, 128, 4), (16, 64, 128, 4)]
    if arch == 90:
        sizes = [(128, 256, 64, 4), (128, 128, 64, 4), (64, 64, 128, 4), (16, 64, 128, 4)]
    for m, n, k, stages in sizes:
        warps = portable.default_warps(m, n, program.gated)
        tile = Tile("triton", m, n, k, stages, warps, direct=m <= 32)
        assert arch != 80 or portable.shared_bytes(tile, program, arch) <= SMALLEST_SHARED_BYTES
        yield tile
        if m <= 64 and n == 64:
            yield replace(tile, split_k=4)
        if (m, n) == (64, 128):
            yield replace(tile, direct=True)
