"""Lists the Triton GEMM's tiles for `tiles: all`, and those that `tiles: auto` chooses from."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

from aotgemm.formats.tile import TileError
from aotgemm.ir.archs import (
    ARCHS,
    compiled_for,
    has_fp8,
    has_group_mma,
    has_tensor_memory,
    has_tma,
    smallest_runner,
)
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.packing import CHUNK_K, PANEL_ROWS
from aotgemm.ir.program import Program
from aotgemm.kernels.triton_gemm import geometry, microscaled, rules
from aotgemm.kernels.triton_gemm.tile import TritonTile


class _Outline(NamedTuple):
    """A tile before it is fitted to a program's types and to a GPU's shared memory."""

    m: int
    n: int
    k_bytes: int  # the tile's k, times the size of an element
    most_stages: int
    splits: tuple[int, ...] = (1,)  # it gives one tile for each of these values of split_k
    swap_ab: bool = False


# These read the factors through pointers.
_POINTER_OUTLINES = (
    _Outline(m=16, n=16, k_bytes=512, most_stages=5),
    _Outline(m=16, n=32, k_bytes=256, most_stages=6, splits=(1, 2, 4, 8)),
    _Outline(m=16, n=32, k_bytes=512, most_stages=5),
    _Outline(m=16, n=64, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8, 16)),
    _Outline(m=16, n=64, k_bytes=512, most_stages=4),
    _Outline(m=16, n=128, k_bytes=256, most_stages=4, splits=(1, 4)),
    _Outline(m=16, n=256, k_bytes=128, most_stages=4),
    _Outline(m=32, n=16, k_bytes=512, most_stages=5),
    _Outline(m=32, n=32, k_bytes=256, most_stages=6, splits=(1, 2, 4, 8)),
    _Outline(m=32, n=32, k_bytes=512, most_stages=5),
    _Outline(m=32, n=64, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8, 16)),
    _Outline(m=32, n=64, k_bytes=256, most_stages=7),
    _Outline(m=32, n=64, k_bytes=512, most_stages=4),
    _Outline(m=32, n=128, k_bytes=256, most_stages=4, splits=(1, 4)),
    _Outline(m=32, n=256, k_bytes=128, most_stages=4),
    _Outline(m=64, n=32, k_bytes=256, most_stages=7),
    _Outline(m=64, n=64, k_bytes=128, most_stages=5, splits=(1, 2, 4)),
    _Outline(m=64, n=64, k_bytes=256, most_stages=6),
    _Outline(m=64, n=128, k_bytes=128, most_stages=4, splits=(1, 2, 4)),
    _Outline(m=64, n=128, k_bytes=256, most_stages=4, splits=(1, 4)),
    _Outline(m=64, n=256, k_bytes=128, most_stages=4),
    _Outline(m=128, n=32, k_bytes=128, most_stages=5),
    _Outline(m=128, n=64, k_bytes=128, most_stages=4, splits=(1, 2)),
    _Outline(m=128, n=128, k_bytes=64, most_stages=4),
    _Outline(m=128, n=128, k_bytes=128, most_stages=3),
    _Outline(m=128, n=256, k_bytes=128, most_stages=3),
    _Outline(m=256, n=64, k_bytes=128, most_stages=3),
    _Outline(m=256, n=128, k_bytes=128, most_stages=3),
)

# These replace them for weights of 3 to 8 bits, which are converted in the registers of the left
# operand. With swap_ab and up to 32 rows, a gated op has this n for each of its two weights.
_NARROW_WEIGHT_OUTLINES = (
    _Outline(m=8, n=64, k_bytes=256, most_stages=4, splits=(1, 2, 4, 8, 16), swap_ab=True),
    _Outline(m=8, n=64, k_bytes=512, most_stages=4, splits=(1, 4), swap_ab=True),
    _Outline(m=16, n=64, k_bytes=256, most_stages=4, splits=(1, 2, 4, 8, 16), swap_ab=True),
    _Outline(m=16, n=64, k_bytes=512, most_stages=4, splits=(1, 4), swap_ab=True),
    _Outline(m=16, n=128, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8), swap_ab=True),
    _Outline(m=32, n=32, k_bytes=256, most_stages=4, splits=(1, 4), swap_ab=True),
    _Outline(m=32, n=128, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8), swap_ab=True),
    _Outline(m=64, n=64, k_bytes=128, most_stages=4, splits=(1, 4), swap_ab=True),
    _Outline(m=64, n=128, k_bytes=128, most_stages=4, splits=(1, 2, 4), swap_ab=True),
    _Outline(m=64, n=256, k_bytes=128, most_stages=4, swap_ab=True),
    _Outline(m=128, n=64, k_bytes=128, most_stages=4, splits=(1, 2), swap_ab=True),
    _Outline(m=128, n=128, k_bytes=128, most_stages=3, swap_ab=True),
)

# These replace them for microscaled factors, whose k_bytes is simply their k. As above, a gated op
# has the n of a swapped tile of up to 32 rows for each of its two weights.
_MICROSCALED_OUTLINES = (
    _Outline(m=16, n=64, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8), swap_ab=True),
    _Outline(m=16, n=128, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8), swap_ab=True),
    _Outline(m=32, n=64, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8), swap_ab=True),
    _Outline(m=32, n=128, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8), swap_ab=True),
    _Outline(m=64, n=64, k_bytes=256, most_stages=4, splits=(1, 4)),
    _Outline(m=64, n=128, k_bytes=256, most_stages=4, splits=(1, 2, 4), swap_ab=True),
    _Outline(m=128, n=64, k_bytes=256, most_stages=4, splits=(1, 2)),
    _Outline(m=128, n=128, k_bytes=256, most_stages=4),
)

# These are more of them for tcgen05. They would spill where the factors pass through registers.
_WIDE_MICROSCALED_OUTLINES = (
    _Outline(m=64, n=256, k_bytes=256, most_stages=4, swap_ab=True),
    _Outline(m=128, n=256, k_bytes=256, most_stages=4),
)

# These replace them for a product that no tensor core can do.
_SCALAR_OUTLINES = (
    _Outline(m=8, n=64, k_bytes=256, most_stages=4, splits=(1, 4, 16)),
    _Outline(m=8, n=128, k_bytes=128, most_stages=4, splits=(1, 8)),
    _Outline(m=16, n=64, k_bytes=128, most_stages=4, splits=(1, 8)),
    _Outline(m=32, n=64, k_bytes=128, most_stages=4, splits=(1, 4, 16)),
    _Outline(m=32, n=128, k_bytes=128, most_stages=3, splits=(1, 2, 4, 8)),
    _Outline(m=64, n=64, k_bytes=128, most_stages=3, splits=(1, 4)),
    _Outline(m=64, n=128, k_bytes=128, most_stages=3, splits=(1, 2, 4)),
    _Outline(m=128, n=64, k_bytes=128, most_stages=3),
    _Outline(m=128, n=128, k_bytes=128, most_stages=3),
)

_TMA_OUTLINES = (
    _Outline(m=16, n=32, k_bytes=512, most_stages=4, splits=(1, 4)),
    _Outline(m=16, n=64, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8), swap_ab=True),
    _Outline(m=16, n=64, k_bytes=512, most_stages=5, splits=(1, 2), swap_ab=True),
    _Outline(m=16, n=128, k_bytes=256, most_stages=4, splits=(1, 4), swap_ab=True),
    _Outline(m=32, n=64, k_bytes=256, most_stages=5, splits=(1, 2, 4, 8), swap_ab=True),
    _Outline(m=32, n=64, k_bytes=512, most_stages=5, splits=(1, 2), swap_ab=True),
    _Outline(m=32, n=128, k_bytes=256, most_stages=4, splits=(1, 4), swap_ab=True),
    _Outline(m=64, n=32, k_bytes=512, most_stages=4),
    _Outline(m=64, n=64, k_bytes=256, most_stages=6, splits=(1, 2, 4)),
    _Outline(m=64, n=128, k_bytes=256, most_stages=4, splits=(1, 2)),
    _Outline(m=64, n=256, k_bytes=128, most_stages=5),
    _Outline(m=128, n=32, k_bytes=256, most_stages=5),
    _Outline(m=128, n=64, k_bytes=256, most_stages=4, splits=(1, 2)),
    _Outline(m=128, n=128, k_bytes=128, most_stages=6, splits=(1, 2)),
    _Outline(m=128, n=256, k_bytes=128, most_stages=4),
    _Outline(m=256, n=128, k_bytes=128, most_stages=4),
)

# These are more TMA tiles, for the GPUs that keep their sums in tensor memory.
_TENSOR_MEMORY_OUTLINES = (
    _Outline(m=64, n=128, k_bytes=128, most_stages=8, swap_ab=True),
    _Outline(m=64, n=256, k_bytes=128, most_stages=8, swap_ab=True),
    _Outline(m=128, n=64, k_bytes=128, most_stages=8),
    _Outline(m=128, n=128, k_bytes=128, most_stages=8),
    _Outline(m=128, n=128, k_bytes=128, most_stages=8, swap_ab=True),
    _Outline(m=128, n=256, k_bytes=128, most_stages=8),
    _Outline(m=128, n=256, k_bytes=128, most_stages=8, swap_ab=True),
    _Outline(m=256, n=64, k_bytes=128, most_stages=8),
    _Outline(m=256, n=128, k_bytes=128, most_stages=8, swap_ab=True),
    _Outline(m=256, n=128, k_bytes=128, most_stages=8),
    _Outline(m=256, n=256, k_bytes=128, most_stages=8),
    _Outline(m=256, n=256, k_bytes=128, most_stages=8, swap_ab=True),
)


def space(program: Program, arch: int) -> list[TritonTile]:
    """Returns the Triton tiles of `tiles: all`."""
    # The code for `arch` may also run on a GPU that has less shared memory.
    limits = {ARCHS[arch].shared_bytes, ARCHS[smallest_runner(arch)].shared_bytes}
    target = compiled_for(arch)
    tiles = []
    for limit in limits:
        for outline in _pointer_outlines(program, arch):
            tiles += _fitted(outline, program, target, limit, tma=False)
        for outline in _tma_outlines(program, arch):
            tiles += _fitted(outline, program, target, limit, tma=True)

    # Direct tiles serve the outputs whose rows are not aligned.
    tiles += [replace(tile, direct=True) for tile in tiles if _suits_direct(tile, program, arch)]
    if microscaled.can_be_native(program, arch):
        tiles = [tile for tile in tiles if microscaled.is_native(tile, program, arch)]
    if ARCHS[arch].has_half_rate_fp8 and rules.takes_unit_scales(program):
        suitable = [tile for tile in tiles if _suits_unit_scales(tile, program, arch)]
        tiles += [replace(tile, unit_scales=True) for tile in suitable]
    if has_tensor_memory(arch):
        clustered = [replace(tile, cluster=(2, 1)) for tile in tiles]
        tiles += [tile for tile in clustered if _is_valid(tile, program, arch)]
    return sorted(set(tiles))


def candidates(program: Program, arch: int) -> list[TritonTile]:
    """Returns the tiles that `tiles: auto` chooses from.

    Four kinds are left out, as only tuning can show that they are worth having. The CTAs of a
    cluster share no copies. Sums that fill tensor memory keep an epilogue from running beside the
    next main loop. No tile with `unit_scales` has been timed on a GPU that gains by them. And
    a TMA tile of 128 rows that splits K seldom wins, but can be far slower than the model expects.
    """
    wants_tma = takes_tma(program, arch)
    return [
        tile
        for tile in space(program, arch)
        if tile.tma == wants_tma
        and tile.cluster == (1, 1)
        and tile.m * tile.n < 256 * 256
        and not tile.unit_scales
        and not (tile.tma and tile.split_k > 1 and tile.m >= 128)
    ]


def _pointer_outlines(program: Program, arch: int) -> tuple[_Outline, ...]:
    if geometry.uses_scalar_fmas(program):
        return _SCALAR_OUTLINES
    if program.microscaled_a and has_tensor_memory(arch):
        return _MICROSCALED_OUTLINES + _WIDE_MICROSCALED_OUTLINES
    if program.microscaled_a:
        return _MICROSCALED_OUTLINES
    return _NARROW_WEIGHT_OUTLINES if program.narrow_weights else _POINTER_OUTLINES


def _tma_outlines(program: Program, arch: int) -> tuple[_Outline, ...]:
    if not takes_tma(program, arch):
        return ()
    if has_tensor_memory(arch):
        return _TMA_OUTLINES + _TENSOR_MEMORY_OUTLINES
    return _TMA_OUTLINES


def takes_tma(program: Program, arch: int) -> bool:
    return has_tma(arch) and not rules.tma_refusal(program)


def _is_valid(tile: TritonTile, program: Program, arch: int) -> bool:
    try:
        rules.check(tile, program, arch)
    except TileError:
        return False
    return True


def _suits_direct(tile: TritonTile, program: Program, arch: int) -> bool:
    if tile.m != 64 or tile.split_k > 1 or tile.n > max(128, rules.narrowest(program)):
        return False
    # A direct epilogue has an address for each element of each matrix. With three matrices, those
    # spill beside a deep stage of factors that mma.sync takes from registers.
    factors_in_registers = not geometry.uses_group_mma(tile, program, arch)
    is_deep = tile.k * geometry.factor_size(program, arch) > 128
    return not (factors_in_registers and is_deep and len(program.slots("matrix")) >= 3)


def _suits_unit_scales(tile: TritonTile, program: Program, arch: int) -> bool:
    """With fewer rows a tile waits for the weights, and gains nothing from faster tensor cores."""
    return tile.m >= 64 and not tile.direct and tile.tma == takes_tma(program, arch)


def _fitted(
    outline: _Outline, program: Program, arch: int, shared_limit: int, tma: bool
) -> list[TritonTile]:
    """Returns the outline's tile with each of its splits, or nothing if it does not suit.

    The tile has as many stages as fit in `shared_limit` bytes. If those would be fewer than three,
    it has a smaller k.
    """
    has_few_rows = outline.m <= 32
    n = outline.n
    if outline.swap_ab and has_few_rows:
        n *= len(program.weights)
    if program.span > 1 or has_few_rows:
        n = max(n, rules.narrowest(program))
    base = TritonTile(
        m=outline.m,
        n=n,
        k=0,  # this and the next two are chosen below
        stages=0,
        warps=0,
        swap_ab=outline.swap_ab,
        direct=has_few_rows,
        tma=tma,
    )
    warps = _fewest_warps(base, program, arch)
    if warps is None:
        return []

    stage_counts = range(outline.most_stages, 2, -1)
    for k, stages in product(_depths(outline, program, arch, tma), stage_counts):
        tile = replace(base, k=k, stages=stages, warps=warps)
        if _fits(tile, program, arch, shared_limit):
            if not _is_valid(tile, program, arch):
                return []
            return [replace(tile, split_k=split) for split in outline.splits]
    return []


def _depths(outline: _Outline, program: Program, arch: int, tma: bool) -> list[int]:
    """Returns the values of k to try, from the largest down."""
    size = geometry.factor_size(program, arch)
    most_bytes = outline.k_bytes
    # A deeper tile than each of these allows would spill.
    if program.microscaled_a and not _has_room_for_two_chunks(outline, program, arch):
        most_bytes = CHUNK_K
    if size == 4 and not tma and not geometry.uses_scalar_fmas(program):
        most_bytes = min(most_bytes, 128)
    is_large = outline.m * outline.n >= 64 * 128 and outline.m >= 64
    if program.gated and is_large and not (tma or has_group_mma(arch) or program.microscaled_a):
        most_bytes = min(most_bytes, 128)
    if geometry.promotes(program, arch) and not tma and outline.m >= 64:
        most_bytes = min(most_bytes, SCALE_BLOCK * size)
    return [k_bytes // size for k_bytes in (512, 256, 128, 64) if k_bytes <= most_bytes]


def _has_room_for_two_chunks(outline: _Outline, program: Program, arch: int) -> bool:
    """Whether a microscaled tile's k can be 256, and not only 128, without spilling.

    The factors take many registers if Triton widens them, and still some for mma.sync.
    """
    if not microscaled.can_be_native(program, arch):
        return False
    return has_tensor_memory(arch) or outline.m * outline.n < 128 * 128


def _scale_bytes(tile: TritonTile, program: Program) -> int:
    """Returns what packed weights take beyond the one byte each that `shared_bytes` allows them.

    That matters for 8-bit codes, whose scales pass through the stages too. `shared_bytes` leaves
    this out, because the names of the tiles that a spec lists depend on it.
    """
    if not program.packing:
        return 0
    chunk_weights = PANEL_ROWS * CHUNK_K
    extra_in_chunk = max(0, program.packing.chunk_bytes - chunk_weights)
    return tile.stages * tile.n * tile.k * extra_in_chunk // chunk_weights


def _fits(tile: TritonTile, program: Program, arch: int, shared_limit: int) -> bool:
    ring_bytes = geometry.shared_bytes(tile, program, arch) + _scale_bytes(tile, program)
    return (
        ring_bytes <= shared_limit
        and geometry.specialized_bytes(tile, program, arch) <= shared_limit
    )


def _fewest_warps(tile: TritonTile, program: Program, arch: int) -> int | None:
    """Returns the fewest warps whose registers hold the tile's sums, or None if 8 are too few."""
    per_thread = geometry.sums_per_thread(program, arch)
    if has_tensor_memory(arch) and geometry.is_persistent(tile) and not program.promotes:
        # The sums are in tensor memory, and only the epilogue's slice has to fit the registers.
        slice_sums = tile.m * geometry.slice_width(tile, program)
        return 8 if slice_sums <= 8 * 32 * per_thread else None

    if tile.swap_ab and _converts_in_few_registers(program, arch):
        per_thread *= 2  # more warps would each convert the same weights again
    if program.gated and microscaled.can_be_native(program, arch):
        per_thread *= 2  # such an op needs its registers in the epilogue, after the gate has run
    is_lopsided = max(tile.m, tile.n) >= 4 * min(tile.m, tile.n)
    factors_in_registers = not geometry.uses_group_mma(replace(tile, warps=4), program, arch)
    if (
        factors_in_registers
        and program.microscaled_a
        and not microscaled.can_be_native(program, arch)
    ):
        per_thread = min(per_thread, 32)  # both factors are widened in registers
    if factors_in_registers and (program.gated or is_lopsided or tile.tma):
        per_thread = min(per_thread, 64)  # the factors crowd the sums out

    for warps in (2, 4, 8):
        if warps >= _least_warps(tile, program) and tile.m * tile.n <= 32 * warps * per_thread:
            return warps
    return None


def _converts_in_few_registers(program: Program, arch: int) -> bool:
    """In FP8 that does not hold on a GPU without FP8, or beside two sets of promoted sums."""
    if not program.packing or program.packing.zero_points != "none" or program.microscaled_a:
        return False
    if not program.fp8:
        return True
    return has_fp8(arch) and not (program.gated and geometry.promotes(program, arch))


def _least_warps(tile: TritonTile, program: Program) -> int:
    """Returns how many warps a tile gets even if fewer could hold its sums."""
    if geometry.uses_scalar_fmas(program):
        sums = tile.m * tile.n
        if sums >= 64 * 128:
            return 8
        return 4 if sums >= 64 * 64 or tile.m == 8 else 2
    if program.microscaled_a and tile.m * tile.n >= 64 * 128:
        return 8
    cols = tile.n // len(program.weights)
    return 2 if cols < (64 if tile.swap_ab else 32) else 4
