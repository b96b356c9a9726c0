"""The reference runs a program in float64, and bounds how far off a correct fp32 kernel can be."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from aotgemm.check import columns, tf32
from aotgemm.check.intervals import LARGEST_FP32, Array, Bounded, apply, around
from aotgemm.ir.nodes import ACROSS, REDUCTIONS, STORES, Node, NodeKind
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.program import Program

# The error of one sum, relative to its terms' magnitudes. Tensor cores truncate where fp32 would
# round.
_SUM_ERROR = 2.0**-19

_REDUCTION_OF_SPANS = {
    NodeKind.SUM_ACROSS: NodeKind.REDUCE_SUM,
    NodeKind.MAX_ACROSS: NodeKind.REDUCE_MAX,
}


@np.errstate(all="ignore")
def multiply(
    a: Array,
    w: Array,
    program: Program,
    exact: bool = False,
    a_scales: Array | float = 1.0,
    w_scales: Array | float = 1.0,
) -> Bounded:
    """Returns `a @ w.T`. The scales are the block scales of each element of `a` and of `w`.

    With `exact`, the caller knows that every accumulator holds every partial sum exactly.
    """
    product = program.product
    tie_error: Array | float = 0.0
    if product.precision == "tf32":
        a, a_radius = tf32.nearest(a)
        w, w_radius = tf32.nearest(w)
        a, w = a * a_scales, w * w_scales
        tie_error = tf32.error_from_ties(a, a_radius * a_scales, w, w_radius * w_scales)
    else:
        a, w = a * a_scales, w * w_scales
    value = a @ w.T

    if product.acc == "int32" and not program.block_scales:
        # Integer sums are exact, so the only error is that of converting them to fp32.
        skips_fp32 = program.exact or program.in_fp64
        return around(value, np.abs(value) * (0 if skips_fp32 else 2.0**-24))
    error = 0 if exact else _summing_error(a, w, value, program) + tie_error
    result = around(value, error)
    if product.precision == "tf32x3":
        # It splits each element into two terms, and for an infinity one of those is NaN.
        return replace(result, may_be_nan=~np.isfinite(value))
    return result


def _summing_error(a: Array, w: Array, value: Array, program: Program) -> Array:
    """Bounds the error of the tensor cores' sums.

    Their truncations all point the same way. So in a long sum, the error that grows with K
    outweighs the error that follows from the size of the terms.
    """
    k, product = a.shape[1], program.product
    typical_sum = np.sqrt(np.square(a) @ np.square(w).T)
    partial_sum = np.abs(value) + typical_sum  # how large the accumulator gets
    from_terms = _SUM_ERROR * typical_sum * math.sqrt(min(k, 256))
    from_truncation = k / 16 * 2.0**-23 * partial_sum
    error: Array = from_terms + from_truncation
    if program.fp8:
        # An FP8 sum keeps only 14 bits, until it is promoted to fp32.
        additions = (min(k, SCALE_BLOCK) if program.promotes else k) / 32
        error += 2.0**-8 * typical_sum + additions * 2.0**-13 * partial_sum
    elif product.acc == "fp16":
        error += math.sqrt(k) * (2.0**-11 * partial_sum + 2.0**-24)
    elif product.precision == "tf32":
        # The factors come here rounded, so this covers only the sums. An instruction adds 8 terms
        # and not 16, which doubles the truncations; the rest is a margin. Factors that were cut
        # short instead of rounded are off by about 2**-11 of `partial_sum`, which is far more.
        error *= 4
    return error


@np.errstate(all="ignore")
def evaluate(
    program: Program,
    products: list[Bounded],
    inputs: Mapping[int, Array],
    k: int,
    column_counts: Array,
) -> dict[int, Bounded]:
    """Runs the program's nodes on the products, and returns each output by slot.

    `inputs` holds 2-D arrays for the operands that are present. `column_counts` says how many
    columns of D each column here stands for, which the row reductions need to know.
    """
    values: list[Bounded] = []
    outputs = {}
    shape = products[0].value.shape
    n = shape[1]
    for node in program.nodes:
        arguments = [values[i] for i in node.inputs]
        if node.op in (*STORES, *REDUCTIONS, *ACROSS):
            arguments[0] = arguments[0].map(lambda array: np.broadcast_to(array, shape))

        if node.op in REDUCTIONS:
            outputs[node.slot] = _reduce(node.op, arguments[0], column_counts)
            value = arguments[0]
        elif node.op in STORES:
            outputs |= _store(program, node, arguments[0], inputs)
            value = arguments[0]
        elif node.op in _REDUCTION_OF_SPANS:
            value = _reduce_across(node, arguments[0])
        elif node.op in (NodeKind.BY_HEAD, NodeKind.IF_ROTATED, NodeKind.PARTNER):
            value = _evaluate_on_heads(program, node, arguments, inputs, n)
        elif node.op == NodeKind.PRODUCT:
            value = products[0]
        elif node.op == NodeKind.UP:
            value = products[1]
        elif node.op == NodeKind.IF_PRESENT:
            value = arguments[0] if node.slot in inputs else arguments[1]
        elif node.op in (NodeKind.LOAD, NodeKind.CONST, NodeKind.K):
            value = _evaluate_leaf(program, node, inputs, n, k)
        else:  # `apply` raises KeyError for a kind that is not one of its primitives
            value = apply(node.op, arguments, in_fp32=not program.in_fp64)
        values.append(value)

    # fp32 may overflow on its way to a small result. A kernel that does not is right too.
    return {
        slot: replace(x, low=np.fmin(x.low, x.value), high=np.fmax(x.high, x.value))
        for slot, x in outputs.items()
    }


def _store(
    program: Program, node: Node, x: Bounded, inputs: Mapping[int, Array]
) -> dict[int, Bounded]:
    """Returns what a store writes, by slot."""
    if program.heads and node.op == NodeKind.STORE_CACHE:
        # Each cache gets the columns of its heads. The rows stay in D's order here.
        section = columns.sections(program.heads, inputs, x.value.shape[1])
        return {
            node.slot: x.map(lambda array: array[:, section == columns.KEY]),
            node.slot + 1: x.map(lambda array: array[:, section == columns.VALUE]),
        }
    if node.op == NodeKind.STORE_MICROSCALED:
        # `microscaled_fault` checks both the codes and the scales against the unquantized values.
        return {node.slot: x}
    columns_per_value = program.operands[node.slot].axes[1].per
    return {node.slot: x.map(lambda array: array[:, ::columns_per_value])}


def _reduce_across(node: Node, x: Bounded) -> Bounded:
    """Reduces each span of `node.width` columns, and gives the result to all of its columns."""
    rows, n = x.value.shape
    width = node.width
    padded = x.map(lambda array: np.pad(array, ((0, 0), (0, -n % width))))
    spans = padded.map(lambda array: array.reshape(-1, width))
    totals = _reduce(_REDUCTION_OF_SPANS[node.op], spans, np.ones(width))
    return totals.map(lambda array: array.reshape(rows, -1).repeat(width, axis=1)[:, :n])


def _evaluate_on_heads(
    program: Program, node: Node, arguments: list[Bounded], inputs: Mapping[int, Array], n: int
) -> Bounded:
    assert program.heads
    if node.op == NodeKind.PARTNER:
        return columns.partner(program.heads, *arguments)
    if node.op == NodeKind.IF_ROTATED:
        return columns.choose(columns.is_rotated(program.heads, n), *arguments)
    in_q, in_k, in_v = arguments
    section = columns.sections(program.heads, inputs, n)
    in_k_or_v = columns.choose(section == columns.KEY, in_k, in_v)
    return columns.choose(section == columns.QUERY, in_q, in_k_or_v)


def _evaluate_leaf(
    program: Program, node: Node, inputs: Mapping[int, Array], n: int, k: int
) -> Bounded:
    """Evaluates a node that has no inputs: a load, a constant, or the problem's K."""
    kind = program.operands[node.slot].kind
    if node.op == NodeKind.LOAD and kind in ("per_head", "table"):
        value = columns.value_by_column(program, node.slot, inputs, n)
    elif node.op == NodeKind.LOAD:
        value = inputs.get(node.slot, np.zeros((1, 1)))
        if kind == "k_parts":
            return _reduce(NodeKind.REDUCE_SUM, around(value), np.ones(value.shape[1]))
    else:
        value = np.full((1, 1), k if node.op == NodeKind.K else node.number, np.float64)
    in_kernel = value if program.in_fp64 else value.astype(np.float32).astype(np.float64)
    return Bounded(
        value=value,
        low=np.minimum(value, in_kernel),
        high=np.maximum(value, in_kernel),
        may_be_nan=np.isnan(value),
    )


def _reduce(kind: NodeKind, x: Bounded, counts: Array) -> Bounded:
    """Reduces each row, in which each column counts as often as `counts` says."""
    if kind == NodeKind.REDUCE_ARGMAX:
        return columns.argmax(x)

    def reduce_rows(terms: Array) -> Array:
        if kind == NodeKind.REDUCE_SUM:
            return np.asarray((terms * counts).sum(axis=1, keepdims=True))
        if kind == NodeKind.REDUCE_MAX:
            return np.asarray(terms.max(axis=1, keepdims=True))
        assert kind == NodeKind.REDUCE_LSE, kind
        return np.asarray(np.logaddexp.reduce(terms + np.log(counts), axis=1, keepdims=True))

    # Each of these reductions grows with its terms, so its bounds come from their bounds.
    from_lows, from_highs = reduce_rows(x.low), reduce_rows(x.high)
    low, high = np.fmin(from_lows, from_highs), np.fmax(from_lows, from_highs)
    has_nan_term = x.may_be_nan.any(axis=1, keepdims=True)
    may_be_nan = np.isnan(from_lows) | np.isnan(from_highs) | has_nan_term

    error: Array | float = 0.0
    if kind == NodeKind.REDUCE_SUM:
        magnitudes = np.maximum(np.abs(x.low), np.abs(x.high))
        total = reduce_rows(np.where(np.isfinite(magnitudes), magnitudes, 0.0))
        may_overflow = total > LARGEST_FP32
        error = np.where(may_overflow, np.inf, 2 * _SUM_ERROR * total)
        may_be_nan |= may_overflow | ((low == -np.inf) & (high == np.inf))
    elif kind == NodeKind.REDUCE_LSE:
        error = 4 * _SUM_ERROR * (1 + np.abs(np.where(np.isfinite(high), high, low)))
    return Bounded(
        value=reduce_rows(x.value),
        low=around(low, error).low,
        high=around(high, error).high,
        may_be_nan=may_be_nan,
    )
