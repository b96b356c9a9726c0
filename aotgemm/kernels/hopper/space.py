"""The Hopper family's configuration space."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

from aotgemm.formats.tile import Tile, TileError
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.hopper import rules
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.hopper.geometry import SLAB_BYTES

# As wgmma sees them: rows, columns.
_COOPERATIVE = ((256, 128), (256, 160), (256, 192), (256, 208), (128, 224), (128, 256))
_PINGPONG = ((128, 128), (128, 160), (128, 192), (128, 208), (192, 128))
# With promotion, pingpong would leave the tensor cores idle, and a tile needs more registers.
_PROMOTED = ((256, 96), (256, 112), (256, 128), (128, 208), (128, 224), (128, 256))
_NARROW = {
    64: (32, 48, 64, 80, 96, 112, 128),
    128: (48, 64, 80, 96, 112, 128, 144, 160, 176, 192),
    192: (96, 128, 160),
}
_NARROW_SWAPPED = {64: (48, 80, 96, 112), 128: (80, 96, 112, 144, 176, 208)}

# Small tiles are limited by L2, and these read less of it: m, n, cluster, split_k.
_LARGE_CLUSTERS = (
    (64, 32, (1, 4), 1),
    (64, 64, (1, 4), 1),
    (64, 64, (2, 2), 1),
    (64, 64, (4, 2), 1),
    (64, 96, (4, 1), 1),
    (64, 96, (4, 2), 1),
    (64, 128, (4, 1), 1),
    (64, 128, (4, 2), 1),
    (96, 64, (2, 4), 1),
    (128, 64, (1, 4), 1),
    (128, 64, (2, 2), 1),
    (112, 128, (2, 2), 2),
    (128, 96, (2, 2), 1),
    (128, 128, (2, 2), 2),
)

_PAIRS = ((2, 1), (1, 2))

# Flex tiles, by n: their m, and their clusters with split_k.
_ALONE, _SHARING = (((1, 1), 1),), tuple((pair, 1) for pair in _PAIRS)
_FLEX = {
    64: ((64, 128, 192), (*_ALONE, *_SHARING, ((1, 4), 1), ((1, 1), 2))),
    128: ((64, 128, 192, 256), (*_ALONE, *_SHARING, ((1, 1), 2))),
    192: ((64, 128, 192), (*_ALONE, *_SHARING)),
    256: ((128, 192), _SHARING),
}
_SWIZZLE = 8

# A draft lacks its stages and mostly its warps, and counts its k in slabs. It comes with the number
# of CTAs that should fit on an SM.
Draft = tuple[Tile, int]


def space(program: Program, arch: int) -> list[Tile]:
    tiles = []
    kinds: tuple[Callable[[Program], Iterator[Draft]], ...] = (
        _prefill,
        _middle,
        _flex,
        _decode,
        _unaligned,
    )
    if program.narrow_weights:
        kinds = (_narrow_prefill, _narrow_decode)
    for draft, resident in (each for kind in (*kinds, _for_steps) for each in kind(program)):
        with suppress(TileError):
            tiles.append(_fit(draft, program, resident))
    return list(dict.fromkeys([*tiles, *_roomier(tiles, program)]))


def _roomier(tiles: list[Tile], program: Program) -> Iterator[Tile]:
    """Where K is short, buffers for all of a large tile's D are worth more than a stage."""
    for tile in tiles:
        large = tile.m * tile.n >= 128 * 160 and not (tile.pingpong or tile.swizzle or tile.direct)
        if large and tile.stages > 3 and tile.cluster != (1, 1) and not program.narrow_weights:
            shallow = replace(tile, stages=tile.stages - 1)
            now, then = (Config(each, program).smem.waiting_stores for each in (tile, shallow))
            if now > 1 and not then and not (tile.swap_ab and not tile.flex):
                yield shallow


def _cute(m: int, n: int, cluster: tuple[int, int] = (1, 1), split_k: int = 1) -> Tile:
    """A small tile takes more of K at once, or the main loop's own latency would limit it."""
    return Tile("cute", m, n, 2 if m + n <= 192 else 1, 0, 0, split_k, cluster)


def _fit(draft: Tile, program: Program, resident: int) -> Tile:
    warps = rules.default_warps(draft.m, draft.n, draft.swap_ab, draft.pingpong, program.gated)
    k = draft.k * SLAB_BYTES // program.operands[A].size
    if program.scatters and draft.m * draft.n <= 128 * 128:  # larger ones would spill
        draft = replace(draft, direct=True)
    tile = rules.with_most_stages(
        replace(draft, k=k, warps=draft.warps or warps), program, resident
    )
    rules.check(tile, program)
    config = Config(tile, program)
    if tile.stages < 3 or config.resident < resident:
        raise TileError("too shallow a ring to hide the memory's latency")
    if config.registers.spills:
        raise TileError("it would spill, as finding a group takes registers too")
    if program.grouped and tile.n < 64:
        raise TileError("it would spend its time on rows of A that belong to other groups")
    if any(config.geometry.factor_box(slot).cols < 32 for slot in (A, W)):
        raise TileError("copies this narrow waste L2's time")
    return tile


def _swaps(program: Program) -> bool:
    """Swapped, a gate needs twice the rows, and a row reduction many more pieces."""
    return not program.gated and not program.reductions


def _prefill(program: Program) -> Iterator[Draft]:
    sizes = _PROMOTED if program.promotes else _COOPERATIVE + _PINGPONG
    swizzles = (0,) if program.batching != "none" else (0, _SWIZZLE)
    clusters = ((1, 1), (2, 1)) if program.gathers else _PAIRS
    for (rows, cols), cluster, swizzle in product(sizes, clusters, swizzles):
        pingpong = (rows, cols) in _PINGPONG and not program.promotes
        tile = replace(_cute(rows, cols, cluster), pingpong=pingpong, swizzle=swizzle)
        yield tile, 1
        if _swaps(program):
            yield replace(tile, m=cols, n=rows, swap_ab=True), 1
    for n in (224, 256):
        yield _cute(128, n), 1
    # For outputs whose rows TMA cannot reach, such as those of a vocabulary of 50257.
    roomy = len(program.slots("matrix")) < 3  # or it would spill
    tile = replace(_cute(128, 128 if roomy else 64), pingpong=roomy and not program.promotes)
    yield replace(tile, swap_ab=_swaps(program), direct=True), 1


def _middle(program: Program) -> Iterator[Draft]:
    """Closely spaced sizes, so that some tile fills the SMs in one wave."""
    for cluster in ((1, 1), *_PAIRS):
        for m, widths in _NARROW.items():
            yield from (
                (_cute(m, n, cluster), 1) for n in widths if m + n > 128 or cluster != (1, 2)
            )
        for n, heights in _NARROW_SWAPPED.items():
            if _swaps(program) and cluster != (1, 2):
                yield from ((replace(_cute(m, n, cluster), swap_ab=True), 1) for m in heights)
    if program.promotes:  # with two slabs in a stage, one is promoted while the other is multiplied
        for n, cluster in product((96, 112, 128), ((1, 1), *_PAIRS)):
            yield replace(_cute(128, n, cluster), k=2), 1
        for (m, n), cluster in product(((128, 64), (64, 128)), ((1, 1), *_PAIRS)):
            yield replace(_cute(m, n, cluster), k=1), 1  # with one, more of the ring is in flight
    for m, n, cluster, split in _LARGE_CLUSTERS:
        swap = m % 64 != 0
        if _swaps(program) or not swap:
            yield replace(_cute(m, n, cluster, split), swap_ab=swap), 1
    splits = (((1, 1), 2), ((1, 1), 3), ((1, 1), 4), ((2, 1), 2))
    for m, n, (cluster, split) in product((64, 128), (32, 64, 96, 128), splits):
        yield _cute(m, n, cluster, split), 1


def _flex(program: Program) -> Iterator[Draft]:
    for n, (heights, clusters) in _FLEX.items() if not program.reductions else ():
        for m, (cluster, split) in product(heights, clusters):
            yield replace(_cute(m, n, cluster, split), swap_ab=True, flex=True), 1
    for cluster in _PAIRS if _swaps(program) else ():
        yield replace(_cute(192, 128, cluster), swap_ab=True, flex=True, pingpong=True), 1


def _unaligned(program: Program) -> Iterator[Draft]:
    n = max(64, program.span) * len(program.weights)
    for m, split in product((8, 16, 32, 64), (1, 2, 4)):
        yield replace(_cute(m, n, split_k=split), swap_ab=True, direct=True, unaligned=True), 1
    for m, n in product((64, 128), (32, 64, 128, 192, 256)):
        yield replace(_cute(m, n), unaligned=True), 1
    for m, n in product((64, 128), (64, 128)):
        yield replace(_cute(m, n, split_k=2), unaligned=True), 1
    yield replace(_cute(128, 128), swap_ab=_swaps(program), direct=True, unaligned=True), 1


def _decode(program: Program) -> Iterator[Draft]:
    """Weights fill wgmma's rows. Half an SM leaves the next kernel room to start early."""
    n = max(64, program.span) * len(program.weights)
    least_split = 2 if program.span == 1 else 4  # with fewer, such tiles were a fifth slower
    for m, split, resident in product((8, 16, 32, 64), (1, 2, 3, 4), (1, 2)):
        if resident == 1 or (m <= 16 and split >= least_split):
            tile = replace(_cute(m, n, split_k=split), swap_ab=True, direct=True)
            yield replace(tile, k=1) if n > 64 and resident > 1 else tile, resident


def _for_steps(program: Program) -> Iterator[Draft]:
    """The narrowest tiles that hold whole heads or blocks, where the usual ones do not."""
    n = program.span * len(program.weights)
    for m, split in product((64, 128), (1, 2, 4)) if n >= 128 else ():
        tile = _swapped(m, n, split) if program.narrow_weights else _cute(m, n, split_k=split)
        yield tile, 1
        if (m, split) == (64, 1):
            yield replace(tile, direct=True), 1


def _narrow_decode(program: Program) -> Iterator[Draft]:
    """Converting limits these, so most have two warpgroups for it, or share their SM."""
    for m, (warps, panels), split, resident in product(
        (8, 16, 32, 64), ((8, 1), (4, 1), (8, 2)), (1, 2, 4), (1, 2)
    ):
        if split < 4 or (panels == 1 and (resident == 2 or m == 64)):
            n = max(64, program.span) * panels * len(program.weights)
            tile = replace(_swapped(m, n, split), k=4, warps=warps, direct=True)
            yield tile, resident
            if resident == 2 and (m > 16 or not program.packing or program.packing.bits == 8):
                yield replace(tile, k=2), resident
    for m in (32, 64):
        yield replace(_swapped(m, 256), k=4, direct=True), 1


def _narrow_prefill(program: Program) -> Iterator[Draft]:
    for m, n, split in product((96, 128), (64, 128, 192), (1, 2)):
        yield _swapped(m, n, split), 1
    for m, n in ((96, 64), (128, 64), (96, 128)):
        yield replace(_swapped(m, n), k=4, warps=8), 1
    sizes = ((96, 256), (128, 256), (160, 128), (160, 192), (192, 128), (256, 128))
    largest = () if program.grouped else ((160, 256),)  # it would spill
    for (m, n), cluster in product(((128, 128), (128, 192), *sizes, *largest), ((1, 1), (1, 2))):
        yield replace(_swapped(m, n), cluster=cluster), 1
    yield replace(_swapped(128, 128), direct=True), 1


def _swapped(m: int, n: int, split_k: int = 1) -> Tile:
    """4-bit and 8-bit weights always take wgmma's rows, and a stage has whole chunks of them."""
    return replace(_cute(m, n, split_k=split_k), k=2, swap_ab=True)
