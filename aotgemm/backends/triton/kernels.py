"""The Triton kernels.

`operands` has a tuple for each slot of the program: (value,) for a scalar, (workspace, pieces) for
a row reduction, and (pointer, row stride, column stride) for the rest. `FACTS` has the matching
(kind, nullable, vector), where `vector` is the elements in 16 bytes if its rows are aligned and
whole, and 0 if not.
"""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from aotgemm.backends.triton.epilogue import addresses, reduce_rows, run_program, whole


@triton.jit
def _follow_predecessor(PDL: tl.constexpr):
    if PDL:
        gdc_launch_dependents()
        gdc_wait()


@triton.jit
def _locate(index, m, n, band, BM: tl.constexpr, BN: tl.constexpr):
    """Walks down a band of rows before it moves along N, so that neighbours share L2 lines."""
    tiles_m, tiles_n = tl.cdiv(m, BM), tl.cdiv(n, BN)
    band = tl.minimum(band, tiles_m)
    first = index // (band * tiles_n) * band
    height, place = tl.minimum(tiles_m - first, band), index % (band * tiles_n)
    return first + place % height, place // height


@triton.jit
def _partial_sums(base, rows, tile_n, tiles_n, BN: tl.constexpr, PARTS: tl.constexpr):
    """Split-K's workspace is [M, tiles along N, PARTS, BN]; this points at the first part."""
    starts = (rows.to(tl.int64) * tiles_n + tile_n) * (PARTS * BN)
    return base + starts[:, None] + tl.arange(0, BN)[None, :]


@triton.jit
def gemm(
    operands,
    partials,
    m,
    n,
    k,
    band,
    FACTS: tl.constexpr,
    NODES: tl.constexpr,
    UP: tl.constexpr,  # the up weights' slot, or 0
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SPLIT: tl.constexpr,
    PDL: tl.constexpr,
):
    tile_m, tile_n = _locate(tl.program_id(0) // SPLIT, m, n, band, BM, BN)
    split = tl.program_id(0) % SPLIT
    rows, cols = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN)
    k_tiles = tl.cdiv(k, BK)
    first, last = k_tiles * split // SPLIT, k_tiles * (split + 1) // SPLIT

    # Rows past the end wrap around, which spares the loop their masks.
    depth = first * BK + tl.arange(0, BK)
    a, a_step = addresses(operands[0], FACTS[0][2], (rows % m)[:, None], depth[None, :])
    w, w_step = addresses(operands[1], FACTS[1][2], (cols % n)[None, :], depth[:, None])
    if UP:
        u, u_step = addresses(operands[UP], FACTS[UP][2], (cols % n)[None, :], depth[:, None])
    product, up = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    _follow_predecessor(PDL)
    for k_tile in range(first, last):
        inside = tl.arange(0, BK) < whole(k, FACTS[0][2]) - k_tile * BK
        activations = tl.load(a, inside[None, :], 0.0)
        product = tl.dot(activations, tl.load(w, inside[:, None], 0.0), product)
        a += a_step * BK
        w += w_step * BK
        if UP:
            up = tl.dot(activations, tl.load(u, inside[:, None], 0.0), up)
            u += u_step * BK

    if SPLIT == 1:
        run_program(operands, product, up, rows, cols, tile_n, m, n, k, FACTS, NODES)
    else:
        PRODUCTS: tl.constexpr = 2 if UP else 1
        sums = _partial_sums(partials[0], rows, tile_n, tl.cdiv(n, BN), BN, PRODUCTS * SPLIT)
        tl.store(sums + split * BN, product, (rows < m)[:, None])
        if UP:
            tl.store(sums + (SPLIT + split) * BN, up, (rows < m)[:, None])


@triton.jit
def sum_splits(
    operands,
    partials,
    m,
    n,
    k,
    band,
    FACTS: tl.constexpr,
    NODES: tl.constexpr,
    UP: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SPLIT: tl.constexpr,
    PDL: tl.constexpr,
):
    """Split-K's second launch: adds the partial sums in order, then runs the epilogue."""
    tile_m, tile_n = _locate(tl.program_id(0), m, n, band, BM, BN)
    rows, cols = tile_m * BM + tl.arange(0, BM), tile_n * BN + tl.arange(0, BN)
    PRODUCTS: tl.constexpr = 2 if UP else 1
    sums = _partial_sums(partials[0], rows, tile_n, tl.cdiv(n, BN), BN, PRODUCTS * SPLIT)
    product, up = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    _follow_predecessor(PDL)
    for split in tl.static_range(SPLIT):
        product += tl.load(sums + split * BN, (rows < m)[:, None], 0.0)
        if UP:
            up += tl.load(sums + (SPLIT + split) * BN, (rows < m)[:, None], 0.0)
    run_program(operands, product, up, rows, cols, tile_n, m, n, k, FACTS, NODES)


@triton.jit
def finish_rows(
    out,
    out_stride,
    workspace,
    pieces,
    m,
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    PIECES: tl.constexpr,
    PDL: tl.constexpr,
):
    """A row reduction's second launch, for both back ends: from each row's pieces to its value."""
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    NEUTRAL: tl.constexpr = 0.0 if KIND == "reduce_sum" else float("-inf")
    total = tl.full((ROWS,), NEUTRAL, tl.float32)
    _follow_predecessor(PDL)
    for first in range(0, pieces, PIECES):
        piece = first + tl.arange(0, PIECES)
        inside = (rows < m)[:, None] & (piece < pieces)[None, :]
        values = tl.load(workspace + rows[:, None] * pieces + piece[None, :], inside, NEUTRAL)
        total = reduce_rows(KIND, tl.join(total, reduce_rows(KIND, values)))
    tl.store(out + rows * out_stride, total, rows < m)
