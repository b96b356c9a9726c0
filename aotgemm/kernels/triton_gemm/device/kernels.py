"""The entry point of the Triton GEMM.

A CTA finds its tile of D (`schedule`), sums the products over its share of K (`main_loop`), and
runs the op's program on the sums (`epilogue`). With split-K, several CTAs have the same tile, and
only the last of them to finish runs the program (`split_k`).
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from aotgemm.kernels.triton_gemm.device import split_k
from aotgemm.kernels.triton_gemm.device.epilogue import run_in_slices
from aotgemm.kernels.triton_gemm.device.main_loop import multiply
from aotgemm.kernels.triton_gemm.device.prefetch import prefetch_weights
from aotgemm.kernels.triton_gemm.device.schedule import count_tiles, locate, rows_of_tile
from aotgemm.kernels.triton_support.dependent_launch import follow_predecessor
from aotgemm.kernels.triton_support.operands import in_batch


@triton.jit
def _batch_in_maps(operands, batch, OP: tl.constexpr):
    """Returns, for each slot, the batch coordinate in its tensor map.

    The map of an operand that is broadcast over the batch has only one matrix.
    """
    coordinates = ()
    for slot in tl.static_range(len(OP.operands)):
        if OP.operands[slot].batched and OP.operands[slot].map_number:
            is_broadcast = operands[slot].batch_stride == 0
            coordinates += (tl.where(is_broadcast, 0, batch),)  # type: ignore[assignment]
        else:
            coordinates += (0,)  # type: ignore[assignment]
    return coordinates


@triton.jit
def _compute_tile(
    position,
    split,
    maps,
    operands,
    regions,
    m,
    n,
    k,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    RELEASES_NEXT_KERNEL: tl.constexpr,
):
    """Computes one tile of D, or with split-K the share of it that has the number `split`."""
    batch_in_maps = _batch_in_maps(operands, position.batch, OP)
    operands = in_batch(operands, position.batch, m, OP)
    if TILE.split_k > 1:
        counter = split_k.read_counter(regions, position, m, n, OP, TILE)
    position, rows = rows_of_tile(position, TILE)

    product, up = multiply(maps, operands, batch_in_maps, position, n, k, split, OP, TILE)
    if RELEASES_NEXT_KERNEL:
        gdc_launch_dependents()

    tile_col = position.tile_col
    end = position.end
    if TILE.split_k == 1:
        run_in_slices(operands, product, up, rows, tile_col, m, end, n, k, OP, TILE.slices)
    else:
        is_last, sums = split_k.store_sums(
            regions, counter, product, up, position, rows, split, m, n, OP, TILE
        )
        if is_last:
            # The totals need new names, as the workspace's type is wider than that of fp16 sums.
            total, up_total = split_k.add_up(counter, sums, (rows < end)[:, None], OP, TILE)
            run_in_slices(operands, total, up_total, rows, tile_col, m, end, n, k, OP, TILE.slices)


@triton.jit
def gemm(
    maps,  # the tensor maps of the factors that are read through TMA
    operands,  # a named tuple for each slot of the program; see triton_support/operands.py
    regions,  # split-K's `Workspace`, or an empty tuple
    m,
    n,
    k,
    batch,  # how many products or groups there are
    band,  # see `schedule.locate`
    OP: tl.constexpr,
    TILE: tl.constexpr,
    PDL: tl.constexpr,
):
    if PDL and TILE.prefetches:
        prefetch_weights(operands, m, n, k, batch, band, OP, TILE)
    # If the next kernel is released only after the main loop, it prefetches just when this one
    # leaves DRAM idle.
    RELEASES_LATE: tl.constexpr = PDL and TILE.prefetches and not TILE.persistent
    if RELEASES_LATE:
        gdc_wait()
    else:
        follow_predecessor(PDL)

    if TILE.persistent:
        for index in tl.range(
            tl.program_id(0),
            count_tiles(operands, m, n, batch, OP, TILE),
            tl.num_programs(0),
            flatten=TILE.overlaps_tiles,
            warp_specialize=TILE.specializes_warps,
        ):
            position = locate(index, operands, m, n, batch, band, OP, TILE)
            _compute_tile(position, 0, maps, operands, regions, m, n, k, OP, TILE, False)
    else:
        index = tl.program_id(0) // TILE.split_k
        split = tl.program_id(0) % TILE.split_k
        position = locate(index, operands, m, n, batch, band, OP, TILE)
        # The grid is sized for the worst offsets, so a CTA of a grouped op may have no tile.
        if OP.batching == "grouped":  # noqa: SIM102, as only this test is at compile time
            if position.end == 0:
                return
        _compute_tile(position, split, maps, operands, regions, m, n, k, OP, TILE, RELEASES_LATE)
