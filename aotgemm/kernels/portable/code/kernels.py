"""The Triton kernels of a GEMM. `operands` has a tuple for each slot of the program."""

import triton
import triton.language as tl

from aotgemm.kernels.common.operands import in_batch
from aotgemm.kernels.common.ordering import follow_predecessor
from aotgemm.kernels.portable.code.epilogue import run_program
from aotgemm.kernels.portable.code.product import multiply
from aotgemm.kernels.portable.code.schedule import locate


@triton.jit
def _partial_sums(base, batch, rows, tile_n, m, n, OP: tl.constexpr, TILE: tl.constexpr):
    """Split-K's workspace is [rows, tiles along N, parts, TILE.n]; this is the first part."""
    rows = rows.to(tl.int64)
    if OP.batching == "strided":
        rows += tl.cast(batch, tl.int64) * m
    starts = (rows * tl.cdiv(n, TILE.n) + tile_n) * ((2 if OP.up else 1) * TILE.split * TILE.n)
    return base + starts[:, None] + tl.arange(0, TILE.n)[None, :]


@triton.jit
def gemm(
    operands,
    partials,
    m,
    n,
    k,
    batch,
    band,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    PDL: tl.constexpr,
):
    follow_predecessor(PDL)
    index, split = tl.program_id(0) // TILE.split, tl.program_id(0) % TILE.split
    own, first, end, tile_n = locate(index, operands, m, n, batch, band, OP, TILE)
    if OP.batching == "grouped":  # noqa: SIM102, as only this test is at compile time
        if end == 0:
            return
    operands, rows = in_batch(operands, own, m, OP), first + tl.arange(0, TILE.m)
    product, up = multiply(operands, rows, tile_n, end, n, k, split, OP, TILE)
    if TILE.split == 1:
        run_program(operands, product, up, rows, tile_n, m, end, n, k, OP)
    else:
        sums = _partial_sums(partials[0], own, rows, tile_n, m, n, OP, TILE)
        tl.store(sums + split * TILE.n, product, (rows < end)[:, None])
        if OP.up:
            tl.store(sums + (TILE.split + split) * TILE.n, up, (rows < end)[:, None])


@triton.jit
def sum_splits(
    operands,
    partials,
    m,
    n,
    k,
    batch,
    band,
    OP: tl.constexpr,
    TILE: tl.constexpr,
    PDL: tl.constexpr,
):
    """Split-K's second launch: adds the partial sums in order, then runs the epilogue."""
    follow_predecessor(PDL)
    own, first, end, tile_n = locate(tl.program_id(0), operands, m, n, batch, band, OP, TILE)
    rows = first + tl.arange(0, TILE.m)
    sums = _partial_sums(partials[0], own, rows, tile_n, m, n, OP, TILE)
    product = tl.zeros((TILE.m, TILE.n), sums.dtype.element_ty)
    up = tl.zeros_like(product)
    for split in tl.static_range(TILE.split):
        product += tl.load(sums + split * TILE.n, (rows < end)[:, None], 0)
        if OP.up:
            up += tl.load(sums + (TILE.split + split) * TILE.n, (rows < end)[:, None], 0)
    run_program(in_batch(operands, own, m, OP), product, up, rows, tile_n, m, end, n, k, OP)
