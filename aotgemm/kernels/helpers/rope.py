"""The helper that applies the heads' norm and RoPE to q and k, and writes k and v to a paged cache.

K is the size of a head. A row of x has up to three *sections*: the heads of q, of k and of v. A CTA
works on one section of one token, and each of its threads holds both columns of some *pairs*. The
columns that RoPE does not rotate are paired too, each with its neighbour, so that one tensor covers
a whole head of any even size. templates/runtime/helper_checks.c checks the arguments.
"""

import triton
import triton.language as tl

from aotgemm.formats.launch import Grid, Needs
from aotgemm.ir.dtypes import FP8, Dtype
from aotgemm.ir.helper import Helper
from aotgemm.ir.operand import Axis, Operand
from aotgemm.kernels.job import Compiled, Job, Recipe
from aotgemm.kernels.launches import single_launch
from aotgemm.kernels.triton_support.compiler import KernelCall
from aotgemm.kernels.triton_support.dependent_launch import follow_predecessor
from aotgemm.kernels.triton_support.elements import narrow
from aotgemm.kernels.triton_support.helper_calls import all_args, call_of
from aotgemm.kernels.triton_support.operands import present

_HEAD_DIM_LIMITS = (128, 256, 1024)  # there is a kernel for each
_PAIRS_AT_ONCE = 512  # a CTA takes as many heads at once as have this many pairs
_WARPS = 8

# A token has this many CTAs for q, which take turns at its heads, and then one each for k and v.
_Q_CTAS = tl.constexpr(4)
_CTAS = tl.constexpr(_Q_CTAS.value + 2)

# The values of the argument `v_mode`, other than 0, which leaves v as it is.
_V_NORMALIZED = tl.constexpr(1)
_V_FROM_K = tl.constexpr(2)


def _integers(*names: str) -> list[Operand]:
    return [Operand(name, "integer", "int64") for name in names]


def define(
    dtype: Dtype, table_dtype: Dtype | None, cache_dtype: Dtype | None, index: Dtype
) -> Helper:
    """The extents of the norms' weights and of the tables follow from a call's arguments. See
    formats/run_time_extents.py."""
    table_dtype = table_dtype or dtype
    cache_dtype = cache_dtype or dtype
    one_head = Axis(), Axis("k")
    operands = [
        Operand("x", "matrix", dtype),
        Operand("out", "matrix", dtype, output=True),
        *_integers("q_heads", "kv_heads", "q_gap"),
        Operand("q_norm", "per_head", dtype, optional=True, own_axes=one_head),
        Operand("k_norm", "per_head", dtype, optional=True, own_axes=one_head),
        Operand("eps", "scalar", "fp32"),
        *_integers("plus_one", "norm_dim", "norm_across_heads", "v_mode"),
        Operand("positions", "list", index, optional=True),
        *_integers("table_rows"),
        Operand("cos", "table", table_dtype, optional=True),
        Operand("sin", "table", table_dtype, optional=True),
        *_integers("rotary_dim", "rotary_start", "interleaved"),
        Operand("k_cache", "cache", cache_dtype, output=True, optional=True, own_axes=one_head),
        Operand("v_cache", "cache", cache_dtype, output=True, optional=True, own_axes=one_head),
        Operand("slot_mapping", "list", index, optional=True),
        *_integers("block_size", "blocks"),
    ]
    if cache_dtype in FP8:
        operands.append(Operand("k_scale", "device_scalar", "fp32", optional=True))
        operands.append(Operand("v_scale", "device_scalar", "fp32", optional=True))
    parameters = ("m", "n", "k", *(operand.name for operand in operands))
    return Helper("rope", tuple(operands), parameters)


def recipes(helper: Helper, arch: int) -> dict[str, Recipe]:
    args = all_args(helper, "n", "k")
    grid = Grid(m=1, n=0, ctas=_CTAS.value)
    by_name = {}
    for limit in _HEAD_DIM_LIMITS:
        job = Job("triton", __name__, "rope", arch, args, details=(helper, limit))
        by_name[f"triton_{limit}"] = single_launch(job, grid, Needs(max_k=limit))
    return by_name


def kernel_call(job: Job) -> KernelCall:
    helper, head_dim_limit = job.details
    pairs = head_dim_limit // 2
    has_scales = any(operand.name == "k_scale" for operand in helper.operands)
    return call_of(
        rope, job, warps=_WARPS, HEADS=_PAIRS_AT_ONCE // pairs, PAIRS=pairs, HAS_SCALES=has_scales
    )


def compile_job(job: Job) -> Compiled:
    return kernel_call(job).compile()


@triton.jit
def _int32(operand):
    return operand.value.to(tl.int32)


@triton.jit
def _columns_of(operands, pair, k):
    """Returns the two columns of each pair within its head.

    The rotated pairs come first. The others follow them, and wrap round to the head's start.
    """
    rotated_pairs = _int32(operands.rotary_dim) // 2
    is_split = (pair < rotated_pairs) & (operands.interleaved.value == 0)
    first = _int32(operands.rotary_start) + tl.where(is_split, pair, 2 * pair)
    second = first + tl.where(is_split, rotated_pairs, 1)
    return tl.where(first < k, first, first - k), tl.where(second < k, second, second - k)


@triton.jit
def _read_table(table, position, pair, in_table):
    pointers = table.pointer + position * table.row_stride + pair.to(tl.int64) * table.col_stride
    return tl.load(pointers, in_table, float("nan")).to(tl.float32)


@triton.jit
def _cos_and_sin(operands, token, pair, is_rotated):
    """Both are NaN if the token's position lies outside the tables."""
    has_rope = operands.rotary_dim.value > 0
    position = tl.load(operands.positions.pointer + token, has_rope, -1).to(tl.int64)
    in_table = is_rotated & (position >= 0) & (position < operands.table_rows.value)
    cos = _read_table(operands.cos, position, pair, in_table)
    sin = _read_table(operands.sin, position, pair, in_table)
    return cos, sin


@triton.jit
def _slot_of(operands, token):
    """Returns the token's block, its place in that block, and whether the caches have that slot."""
    slots = operands.slot_mapping
    slot = tl.load(slots.pointer + token, present(slots), -1).to(tl.int64)
    exists = (slot >= 0) & (slot < operands.blocks.value * operands.block_size.value)
    slot = tl.where(exists, slot, 0)
    block_size = tl.maximum(operands.block_size.value, 1)
    block = slot // block_size
    return block, slot - block * block_size, exists


@triton.jit
def _cache_factors(operands, HAS_SCALES: tl.constexpr):
    """Returns what the keys and the values are multiplied by on their way to the caches."""
    if HAS_SCALES:
        k_scale = tl.load(operands.k_scale.pointer, present(operands.k_scale), 1.0)
        v_scale = tl.load(operands.v_scale.pointer, present(operands.v_scale), 1.0)
        return 1 / k_scale, 1 / v_scale
    else:
        return 1.0, 1.0


@triton.jit
def _read_pairs(row_start, stride, head_starts, columns, exists):
    """Reads both columns of each pair. `head_starts` has the first column of each head."""
    first, second = columns
    x0 = tl.load(row_start + (head_starts + first).to(tl.int64) * stride, exists[0], 0.0)
    x1 = tl.load(row_start + (head_starts + second).to(tl.int64) * stride, exists[1], 0.0)
    return x0.to(tl.float32), x1.to(tl.float32)


@triton.jit
def _write_cache(cache, FACTS: tl.constexpr, slot, head, columns, values, factor, exists):
    block, in_block, has_slot = slot
    if has_slot & present(cache):
        token_start = cache.pointer + block * cache.batch_stride + in_block * cache.row_stride
        head_starts = token_start + head.to(tl.int64) * cache.col_stride
        for side in tl.static_range(2):
            pointers = head_starts + columns[side]
            tl.store(pointers, narrow(values[side] * factor, pointers, FACTS.element), exists)


@triton.jit
def _sum_of_squares(row_start, stride, start, count, AT_ONCE: tl.constexpr):
    """Adds up the squares of `count` neighbouring columns."""
    squares = tl.zeros((AT_ONCE,), tl.float32)
    for done in range(0, count, AT_ONCE):
        cols = done + tl.arange(0, AT_ONCE)
        x = tl.load(row_start + (start + cols).to(tl.int64) * stride, cols < count, 0.0)
        squares += x.to(tl.float32) * x.to(tl.float32)
    return tl.sum(squares)


@triton.jit
def _section_of(operands, cta, n, k):
    """Returns the first column of the CTA's section, its number of heads, and their distance."""
    q_heads = _int32(operands.q_heads)
    kv_heads = _int32(operands.kv_heads)
    q_pitch = k + _int32(operands.q_gap)
    k_start = q_heads * q_pitch
    v_start = k_start + kv_heads * k
    is_q = cta < _Q_CTAS
    is_k = cta == _Q_CTAS
    start = tl.where(is_q, 0, tl.where(is_k, k_start, v_start))
    head_count = tl.where(is_q, q_heads, tl.where(is_k | (v_start < n), kv_heads, 0))
    return start, head_count, tl.where(is_q, q_pitch, k)


@triton.jit
def rope(
    operands,
    n,
    k,
    FACTS: tl.constexpr,
    HEADS: tl.constexpr,
    PAIRS: tl.constexpr,
    HAS_SCALES: tl.constexpr,
    PDL: tl.constexpr,
):
    """Its tensors have a row for each of HEADS heads, and a column for each pair."""
    token = (tl.program_id(0) // _CTAS).to(tl.int64)
    cta = tl.program_id(0) % _CTAS
    is_q = cta < _Q_CTAS
    is_k = cta == _Q_CTAS
    is_v = cta > _Q_CTAS
    section_start, head_count, pitch = _section_of(operands, cta, n, k)

    # A norm across all heads has to read them all before any is written, so one CTA takes them.
    across_heads = operands.norm_across_heads.value != 0
    first_head = tl.where(is_q, cta * HEADS, 0)
    head_step = tl.where(is_q & ~across_heads, _Q_CTAS * HEADS, HEADS)
    follow_predecessor(PDL)
    if (first_head >= head_count) | (across_heads & (first_head > 0)):
        return

    pair = tl.arange(0, PAIRS)[None, :]
    columns = _columns_of(operands, pair, k)
    is_rotated = (2 * pair < _int32(operands.rotary_dim)) & ~is_v
    cos, sin = _cos_and_sin(operands, token, pair, is_rotated)
    slot = _slot_of(operands, token)
    k_factor, v_factor = _cache_factors(operands, HAS_SCALES)

    # Only the columns before `norm_dim` have a norm. That of v has no weights.
    norm = tl.where(is_q, operands.q_norm.pointer, operands.k_norm.pointer)
    norm_stride = tl.where(is_q, operands.q_norm.col_stride, operands.k_norm.col_stride)
    has_weights = (norm.to(tl.int64) != 0) & ~is_v
    has_norm = has_weights | (is_v & (operands.v_mode.value == _V_NORMALIZED))
    norm_dim = tl.where(operands.norm_dim.value > 0, _int32(operands.norm_dim), k)
    in_norm = (has_norm & (columns[0] < norm_dim), has_norm & (columns[1] < norm_dim))
    weight_offset = tl.where(has_weights, operands.plus_one.value.to(tl.float32), 1.0)

    x = operands.x
    x_row = x.pointer + token * x.row_stride
    out = operands.out
    out_row = out.pointer + token * out.row_stride
    section_mean_square = 0.0
    if across_heads & has_norm:
        width = head_count * k
        section_mean_square = _sum_of_squares(x_row, x.col_stride, section_start, width, 1024)
        section_mean_square /= width

    for start in range(first_head, head_count, head_step):
        head = start + tl.arange(0, HEADS)[:, None]
        exists = (head < head_count) & (2 * pair < k)
        head_starts = section_start + head * pitch
        x0, x1 = _read_pairs(x_row, x.col_stride, head_starts, columns, (exists, exists))
        weight_exists = (exists & has_weights & in_norm[0], exists & has_weights & in_norm[1])
        weight_starts = tl.where(across_heads, head * k, 0)
        weight0, weight1 = _read_pairs(norm, norm_stride, weight_starts, columns, weight_exists)

        if has_norm:
            squares = tl.where(in_norm[0], x0 * x0, 0.0) + tl.where(in_norm[1], x1 * x1, 0.0)
            head_mean_square = tl.sum(squares, 1, keep_dims=True) / norm_dim
            mean_square = tl.where(across_heads, section_mean_square, head_mean_square)
            inverse_rms = tl.rsqrt(mean_square + operands.eps.value)
            x0 = tl.where(in_norm[0], x0 * inverse_rms, x0)
            x1 = tl.where(in_norm[1], x1 * inverse_rms, x1)
        weighted0 = tl.where(in_norm[0], x0 * (weight0 + weight_offset), x0)
        weighted1 = tl.where(in_norm[1], x1 * (weight1 + weight_offset), x1)
        y0 = tl.where(is_rotated, tl.fma(weighted0, cos, -weighted1 * sin), weighted0)
        y1 = tl.where(is_rotated, tl.fma(weighted1, cos, weighted0 * sin), weighted1)

        # `out` may be the same memory as x, which other threads may still be reading.
        tl.debug_barrier()
        tl.store(out_row + (head_starts + columns[0]).to(tl.int64) * out.col_stride, y0, exists)
        tl.store(out_row + (head_starts + columns[1]).to(tl.int64) * out.col_stride, y1, exists)
        if is_k:
            k_cache = operands.k_cache
            _write_cache(k_cache, FACTS.k_cache, slot, head, columns, (y0, y1), k_factor, exists)
        # The values have neither weights nor RoPE, whichever section they come from.
        if is_v | (is_k & (operands.v_mode.value == _V_FROM_K)):
            v_cache = operands.v_cache
            _write_cache(v_cache, FACTS.v_cache, slot, head, columns, (x0, x1), v_factor, exists)
