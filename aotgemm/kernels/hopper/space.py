"""Lists the Hopper tiles from which the planner chooses an op's algos.

Each generator below proposes sketches of tiles for one kind of problem. `_finish` completes each
sketch, and `space` drops those that the rules refuse or that are known to be slow.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from aotgemm.formats.tile import TileError
from aotgemm.ir.program import A, Program, W
from aotgemm.kernels.hopper import rules
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.hopper.geometry import SLAB_BYTES
from aotgemm.kernels.hopper.tile import HopperTile

# The sizes of the tiles for prefill, as wgmma's rows and columns.
_COOPERATIVE = ((256, 128), (256, 160), (256, 192), (256, 208), (128, 224), (128, 256))
_PINGPONG = ((128, 128), (128, 160), (128, 192), (128, 208), (192, 128))
# With promotion, pingpong would leave the tensor cores idle, and a tile needs more registers.
_PROMOTED = ((256, 96), (256, 112), (256, 128), (128, 208), (128, 224), (128, 256))

# The sizes of the tiles between prefill and decode: for each number of rows, those of columns.
_MIDDLE = {
    64: (32, 48, 64, 80, 96, 112, 128),
    128: (48, 64, 80, 96, 112, 128, 144, 160, 176, 192),
    192: (96, 128, 160),
}
_MIDDLE_SWAPPED = {64: (48, 80, 96, 112), 128: (80, 96, 112, 144, 176, 208)}

# Small tiles are limited by L2, and large clusters read less from it: m, n, cluster, split_k.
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

_PAIRS = ((2, 1), (1, 2))  # the clusters of two CTAs
_UP_TO_PAIRS = ((1, 1), *_PAIRS)

# For each n of a flex tile: its values of m, and its combinations of a cluster and split_k.
_ALONE = (((1, 1), 1),)
_SHARING = tuple((pair, 1) for pair in _PAIRS)
_FLEX = {
    64: ((64, 128, 192), (*_ALONE, *_SHARING, ((1, 4), 1), ((1, 1), 2))),
    128: ((64, 128, 192, 256), (*_ALONE, *_SHARING, ((1, 1), 2))),
    192: ((64, 128, 192), (*_ALONE, *_SHARING)),
    256: ((128, 192), _SHARING),
}
# With a few hundred rows, one tile for each SM is so small that shared memory and L2 limit it. The
# clusters of these flex tiles split K, or share more of their copies: m, n, cluster, split_k.
_FLEX_IN_LARGE_CLUSTERS = (
    (128, 128, (2, 1), 2),
    (128, 128, (1, 2), 2),
    (128, 128, (2, 2), 1),
    (128, 128, (1, 4), 1),
    (128, 128, (4, 1), 1),
    (128, 128, (4, 2), 1),
    (128, 192, (2, 1), 2),
    (128, 192, (2, 1), 4),
    (160, 192, (2, 1), 2),
    (192, 64, (1, 2), 2),
    (192, 128, (1, 1), 3),
)
# These flex tiles have many small stages, so that more of the ring is being filled at any time.
_FLEX_WITH_DEEP_RINGS = ((96, 128, (2, 1)), (128, 64, (1, 4)), (128, 64, (2, 2)), (160, 64, (1, 4)))
# These are the tiles that split K if the weights are converted: m, n, split_k.
_CONVERTING_SPLIT = (
    (96, 128, 4),
    (112, 128, 2),
    (128, 128, 4),
    (128, 192, 4),
    (160, 128, 2),
    (192, 128, 2),
)
_SWIZZLE = 8


class _Sketch(NamedTuple):
    """An unfinished tile. Its `k` counts slabs, its `stages` is 0, and so is its `warps` unless
    that differs from the default."""

    tile: HopperTile
    resident: int = 1  # the number of CTAs that should fit on an SM


def space(program: Program, arch: int) -> list[HopperTile]:
    generators: list[Callable[[Program], Iterator[_Sketch]]]
    if program.narrow_weights and program.fp8:
        generators = [_converting_fp8_prefill, _converting_fp8_decode, _for_whole_spans]
    elif program.narrow_weights:
        generators = [_converting_prefill, _converting_decode, _for_whole_spans]
    else:
        generators = [_prefill, _middle, _flex, _decode, _unaligned, _for_whole_spans]
    tiles = []
    for generator in generators:
        for sketch in generator(program):
            with suppress(TileError):
                tiles.append(_finish(sketch, program))
    return list(dict.fromkeys([*tiles, *_with_a_stage_less(tiles, program)]))


def candidates(program: Program, arch: int) -> list[HopperTile]:
    """The tiles that `tiles: auto` chooses from. It leaves out those that are slow for a reason
    that the cost model knows nothing of."""
    configs = [Config(tile, program) for tile in space(program, arch)]
    return [
        config.tile
        for config in configs
        if not config.registers.epilogue_spills and not _starts_late_in_a_layer(config)
    ]


def _starts_late_in_a_layer(config: Config) -> bool:
    """Whether this is a decode tile for an MLP's gated product that needs a whole SM.

    That product follows the attention's output projection. If a CTA of each kernel fits on an SM,
    the product can fetch its first weights while the projection runs. The cost model misses this,
    because its samples time each kernel after itself. The rule covers only where the loss was
    measured: with quantized weights and up to 16 rows, where a whole layer took 5% longer.
    """
    program = config.program
    is_quantized_mlp = program.gated and program.narrow_weights and program.batching == "none"
    return is_quantized_mlp and config.tile.m <= 16 and config.resident == 1


def _with_a_stage_less(tiles: list[HopperTile], program: Program) -> Iterator[HopperTile]:
    """Where K is short, output buffers for all of a large tile's D are worth more than a stage.
    This yields the tiles for which giving up one stage makes room for those buffers."""
    if program.narrow_weights:
        return
    for tile in tiles:
        if tile.m * tile.n < 128 * 160 or tile.stages <= 3 or tile.cluster == (1, 1):
            continue
        if tile.pingpong or tile.swizzle or tile.direct or (tile.swap_ab and not tile.flex):
            continue
        shallow = replace(tile, stages=tile.stages - 1)
        waiting_before = Config(tile, program).smem.waiting_stores
        waiting_after = Config(shallow, program).smem.waiting_stores
        if waiting_before > 1 and waiting_after == 0:
            yield shallow


def _plain(m: int, n: int, cluster: tuple[int, int] = (1, 1), split_k: int = 1) -> HopperTile:
    """The tile of a sketch, with no flag set. A small tile takes two slabs of K at once, or the
    latency of the main loop itself would limit it."""
    slabs = 2 if m + n <= 192 else 1
    return HopperTile(m, n, k=slabs, stages=0, warps=0, split_k=split_k, cluster=cluster)


def _converting(m: int, n: int, split_k: int = 1) -> HopperTile:
    """The same for weights of 3 to 8 bits. They are always wgmma's rows, and a stage holds whole
    chunks of them."""
    return replace(_plain(m, n, split_k=split_k), k=2, swap_ab=True)


def _finish(sketch: _Sketch, program: Program) -> HopperTile:
    """Gives the tile its k, warps and stages. Raises a TileError if it is invalid or slow."""
    tile = sketch.tile
    default_warps = rules.default_warps(tile.m, tile.n, tile.swap_ab, tile.pingpong, program.gated)
    k = tile.k * SLAB_BYTES // program.operands[A].size
    tile = replace(tile, k=k, warps=tile.warps or default_warps)
    if program.scatters and tile.m * tile.n <= 128 * 128:  # larger ones would spill
        tile = replace(tile, direct=True)
    tile = rules.with_most_stages(tile, program, sketch.resident)
    rules.check(tile, program)
    config = Config(tile, program)
    if tile.stages < 3 or config.resident < sketch.resident:
        raise TileError("too shallow a ring to hide the memory's latency")
    if config.registers.spills:
        raise TileError("it would spill, as finding a group takes registers too")
    if program.grouped and tile.n < 64:
        raise TileError("it would spend its time on rows of A that belong to other groups")
    if any(config.geometry.factor_box(slot).cols < 32 for slot in (A, W)):
        raise TileError("copies this narrow waste L2's time")
    return tile


def _worth_swapping(program: Program) -> bool:
    """In a swapped tile, a gated op needs twice the rows, and a row reduction leaves many more
    partial results."""
    return not program.gated and not program.reductions


def _prefill(program: Program) -> Iterator[_Sketch]:
    sizes = _PROMOTED if program.promotes else _COOPERATIVE + _PINGPONG
    swizzles = (0,) if program.batching != "none" else (0, _SWIZZLE)
    clusters = ((1, 1), (2, 1)) if program.gathers else _PAIRS
    for (rows, cols), cluster, swizzle in product(sizes, clusters, swizzles):
        pingpong = (rows, cols) in _PINGPONG and not program.promotes
        tile = replace(_plain(rows, cols, cluster), pingpong=pingpong, swizzle=swizzle)
        yield _Sketch(tile)
        if _worth_swapping(program):
            yield _Sketch(replace(tile, m=cols, n=rows, swap_ab=True))
    for n in (224, 256):
        yield _Sketch(_plain(128, n))
    # A direct tile is for outputs whose rows TMA cannot store, such as a vocabulary of 50257.
    if len(program.slots("matrix")) < 3:
        tile = replace(_plain(128, 128), pingpong=not program.promotes)
    else:  # with so many matrices, the larger tile would spill
        tile = _plain(128, 64)
    yield _Sketch(replace(tile, swap_ab=_worth_swapping(program), direct=True))


def _middle(program: Program) -> Iterator[_Sketch]:
    """Closely spaced sizes, so that some tile fills the SMs in one wave."""
    for cluster in _UP_TO_PAIRS:
        yield from _middle_sizes(program, cluster)
    if program.promotes:
        # With two slabs in a stage, one is promoted while the other is multiplied.
        for n, cluster in product((96, 112, 128), _UP_TO_PAIRS):
            yield _Sketch(replace(_plain(128, n, cluster), k=2))
        # With one slab in a stage, more of the ring is being filled at any time.
        for (m, n), cluster in product(((128, 64), (64, 128)), _UP_TO_PAIRS):
            yield _Sketch(replace(_plain(m, n, cluster), k=1))
    for m, n, cluster, split in _LARGE_CLUSTERS:
        swap = m % 64 != 0
        if _worth_swapping(program) or not swap:
            yield _Sketch(replace(_plain(m, n, cluster, split), swap_ab=swap))
    splits = (((1, 1), 2), ((1, 1), 3), ((1, 1), 4), ((2, 1), 2))
    for m, n, (cluster, split) in product((64, 128), (32, 64, 96, 128), splits):
        yield _Sketch(_plain(m, n, cluster, split))


def _middle_sizes(program: Program, cluster: tuple[int, int]) -> Iterator[_Sketch]:
    for m, widths in _MIDDLE.items():
        for n in widths:
            if m + n > 128 or cluster != (1, 2):
                yield _Sketch(_plain(m, n, cluster))
    if _worth_swapping(program) and cluster != (1, 2):
        for n, heights in _MIDDLE_SWAPPED.items():
            for m in heights:
                yield _Sketch(replace(_plain(m, n, cluster), swap_ab=True))


def _flex(program: Program) -> Iterator[_Sketch]:
    if not program.reductions:
        for n, (heights, clusters) in _FLEX.items():
            for m, (cluster, split) in product(heights, clusters):
                yield _Sketch(replace(_plain(m, n, cluster, split), swap_ab=True, flex=True))
        for m, n, cluster, split in _FLEX_IN_LARGE_CLUSTERS:
            yield _Sketch(replace(_plain(m, n, cluster, split), swap_ab=True, flex=True))
        for m, n, cluster in _FLEX_WITH_DEEP_RINGS:
            yield _Sketch(replace(_plain(m, n, cluster), k=1, swap_ab=True, flex=True))
    if _worth_swapping(program):
        for m, cluster in product((192, 128), _PAIRS):
            tile = _plain(m, 128, cluster)
            yield _Sketch(replace(tile, swap_ab=True, flex=True, pingpong=True))


def _least_swapped_n(program: Program) -> int:
    """The smallest n that gives each weight matrix a whole atom, and a whole head or part."""
    return max(64, program.span) * len(program.weights)


def _unaligned(program: Program) -> Iterator[_Sketch]:
    for m, split in product((8, 16, 32, 64), (1, 2, 4)):
        tile = _plain(m, _least_swapped_n(program), split_k=split)
        yield _Sketch(replace(tile, swap_ab=True, direct=True, unaligned=True))
    for m, n in product((64, 128), (32, 64, 128, 192, 256)):
        yield _Sketch(replace(_plain(m, n), unaligned=True))
    for m, n in product((64, 128), (64, 128)):
        yield _Sketch(replace(_plain(m, n, split_k=2), unaligned=True))
    swap = _worth_swapping(program)
    yield _Sketch(replace(_plain(128, 128), swap_ab=swap, direct=True, unaligned=True))


def _decode(program: Program) -> Iterator[_Sketch]:
    """Swapped tiles, in which the weights fill wgmma's rows. A CTA that takes only half an SM
    leaves the next kernel room to start early."""
    n = _least_swapped_n(program)
    # With heads or parts, CTAs that share an SM were a fifth slower unless K was split four ways.
    least_split = 2 if program.span == 1 else 4
    for m, split in product((8, 16, 32, 64), (1, 2, 3, 4)):
        tile = replace(_plain(m, n, split_k=split), swap_ab=True, direct=True)
        yield _Sketch(tile)
        if m <= 16 and split >= least_split:
            yield _Sketch(replace(tile, k=1) if n > 64 else tile, resident=2)


def _for_whole_spans(program: Program) -> Iterator[_Sketch]:
    """The narrowest tiles that hold whole heads or parts, where the usual small ones do not."""
    n = program.span * len(program.weights)
    if n < 128:
        return
    for m, split in product((64, 128), (1, 2, 4)):
        tile = _converting(m, n, split) if program.narrow_weights else _plain(m, n, split_k=split)
        yield _Sketch(tile)
        if (m, split) == (64, 1):
            yield _Sketch(replace(tile, direct=True))


def _converting_decode(program: Program) -> Iterator[_Sketch]:
    """Converting the weights limits these tiles. So most of them put more warps to work on it: they
    have two warpgroups, or they share their SM."""
    warps_and_panels = ((8, 1), (4, 1), (8, 2))
    for m, (warps, panels), split, resident in product(
        (8, 16, 32, 64), warps_and_panels, (1, 2, 4), (1, 2)
    ):
        if split < 4 or (panels == 1 and (resident == 2 or m == 64)):
            n = _least_swapped_n(program) * panels
            tile = replace(_converting(m, n, split), k=4, warps=warps, direct=True)
            yield _Sketch(tile, resident)
            if resident == 2 and (m > 16 or not program.packing or program.packing.bits >= 6):
                yield _Sketch(replace(tile, k=2), resident)
    for m in (32, 64):
        yield _Sketch(replace(_converting(m, 256), k=4, direct=True))


def _converting_prefill(program: Program) -> Iterator[_Sketch]:
    for m, n, split in product((96, 128), (64, 128, 192), (1, 2)):
        yield _Sketch(_converting(m, n, split))
    for m, n in ((96, 64), (128, 64), (96, 128)):
        yield _Sketch(replace(_converting(m, n), k=4, warps=8))
    sizes = [(128, 128), (128, 192), (96, 256), (128, 256)]
    sizes += [(160, 128), (160, 192), (192, 128), (256, 128)]
    if not program.grouped:  # in a grouped op it would spill
        sizes.append((160, 256))
    for (m, n), cluster in product(sizes, ((1, 1), (1, 2))):
        yield _Sketch(replace(_converting(m, n), cluster=cluster))
    yield _Sketch(replace(_converting(128, 128), direct=True))
    if not program.grouped:  # with groups, the host cannot know which of these would fit best
        for m, n, split in (*_CONVERTING_SPLIT, (112, 128, 1), (112, 256, 1), (144, 256, 1)):
            yield _Sketch(_converting(m, n, split))
        yield _Sketch(replace(_converting(64, 256, split_k=4), direct=True))


def _converting_fp8_decode(program: Program) -> Iterator[_Sketch]:
    """As `_converting_decode`. In FP8 a slab is a whole chunk, so a stage can have up to four."""
    for sketch in _converting_decode(program):
        tile = sketch.tile
        yield sketch._replace(tile=replace(tile, k=tile.k // 2))
        if tile.k == 4 and tile.n <= 128:
            yield sketch


def _converting_fp8_prefill(program: Program) -> Iterator[_Sketch]:
    """FP8's tensor cores leave half as much time to convert a weight. So the tiles that have many
    rows of A for each weight matter more than with 16-bit activations."""
    for m, n, split, slabs in product((96, 128), (64, 128, 192), (1, 2), (1, 2)):
        yield _Sketch(replace(_converting(m, n, split), k=slabs))
    for m in (96, 128):
        yield _Sketch(replace(_converting(m, 64), k=2, warps=8))
    sizes = [(m, 128) for m in (128, 160, 176, 192, 208, 224, 256)]
    sizes += [(128, 192), (160, 192), (192, 192), (96, 256), (128, 256), (160, 256)]
    for (m, n), cluster, slabs in product(sizes, ((1, 1), (1, 2)), (1, 2)):
        yield _Sketch(replace(_converting(m, n), k=slabs, cluster=cluster))
    yield _Sketch(replace(_converting(128, 128), k=1, direct=True))
