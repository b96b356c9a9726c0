"""Kernels such as a user would ship beside the GEMMs."""

import triton
import triton.language as tl


@triton.jit
def rms_norm(x, weight, y, rows, width, eps, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        values = tl.load(x + row * width + start + cols, start + cols < width, 0.0).to(tl.float32)
        squares += values * values
    factor = tl.rsqrt(tl.sum(squares) / width + eps)
    for start in range(0, width, BLOCK):
        at, inside = start + cols, start + cols < width
        values = tl.load(x + row * width + at, inside).to(tl.float32) * factor
        tl.store(y + row * width + at, values * tl.load(weight + at, inside), inside)


@triton.jit
def add(x, y, out, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at * stride, at < n) + tl.load(y + at, at < n), at < n)


@triton.autotune([triton.Config({})], key=[])
@triton.jit
def constants_first(MODE: tl.constexpr, ON: tl.constexpr, SHIFT: tl.constexpr, n, stream, algo_id):
    tl.static_assert(MODE == "a,b" and ON and SHIFT == -3)
    tl.store(stream, n + SHIFT + algo_id)


@triton.jit
def scalars(
    out, flag, i8, half, i16, i32, brain, i64, u8, single, u64, double, LAST: tl.constexpr = 7
):
    values = (flag, i8, half, i16, i32, brain, i64, u8, single, u64, double, LAST)
    for index in tl.static_range(len(values)):
        tl.store(out + index, tl.cast(values[index], tl.float64))
