"""Runs a program in float64, with bounds on how far a right fp32 kernel can be from it."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from aotgemm.check.intervals import LARGEST_FP32, Array, Bounded, apply, around
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.program import REDUCTIONS, Node, Program

_ONE_SUM = 2.0**-19  # of the terms' magnitudes; tensor cores truncate where fp32 would round


@np.errstate(all="ignore")
def multiply(a: Array, w: Array, program: Program, exact: bool = False) -> Bounded:
    """With `exact`, the caller knows that every accumulator holds every partial sum."""
    value, product = a @ w.T, program.product
    if product.acc == "int32" and not program.block_scales:
        as_integers = program.exact or program.in_fp64
        return around(value, np.abs(value) * (0 if as_integers else 2.0**-24))
    result = around(value, 0 if exact else _summing_error(a, w, value, program))
    if product.precision == "tf32x3":  # it splits an infinity into two parts, of which one is NaN
        return replace(result, may_be_nan=~np.isfinite(value))
    return result


def _summing_error(a: Array, w: Array, value: Array, program: Program) -> Array:
    """The truncations all point one way, so in a long sum they outgrow the terms' own share."""
    k, product = a.shape[1], program.product
    typical = np.sqrt(np.square(a) @ np.square(w).T)
    size = np.abs(value) + typical
    error: Array = _ONE_SUM * typical * math.sqrt(min(k, 256)) + k / 16 * 2.0**-23 * size
    if program.fp8:  # a sum keeps 14 bits, until it is promoted
        additions = (min(k, SCALE_BLOCK) if program.promotes else k) / 32
        error += 2.0**-8 * typical + additions * 2.0**-13 * size
    elif product.acc == "fp16":
        error += math.sqrt(k) * (2.0**-11 * size + 2.0**-24)
    elif product.precision == "tf32":  # the factors are cut to 11 bits
        error += 2.0**-8 * typical + 2.0**-9 * size
    return error


@np.errstate(all="ignore")
def evaluate(
    program: Program,
    products: list[Bounded],
    inputs: Mapping[int, Array],
    k: int,
    column_counts: Array,
) -> dict[int, Bounded]:
    """Each output by slot. `inputs` holds 2-D arrays for the operands that are present, and
    `column_counts` says how many columns of D each column here stands for."""
    values: list[Bounded] = []
    outputs = {}
    shape = products[0].value.shape
    for node in program.nodes:
        arguments = [values[i] for i in node.inputs]
        if node.op == "store" or node.op in REDUCTIONS:
            x = Bounded(*(np.broadcast_to(part, shape) for part in vars(arguments[0]).values()))
            outputs[node.slot] = x if node.op == "store" else _reduce(node.op, x, column_counts)
            values.append(x)
        elif node.op in ("product", "up"):
            values.append(products[node.op == "up"])
        elif node.op == "if_present":
            values.append(arguments[node.slot not in inputs])
        elif arguments:
            values.append(apply(node.op, arguments, in_fp32=not program.in_fp64))
        else:
            values.append(_given(node, inputs, k, program.in_fp64))
    # fp32 may overflow on its way to a small result. A kernel that does not is right too.
    return {
        slot: replace(x, low=np.fmin(x.low, x.value), high=np.fmax(x.high, x.value))
        for slot, x in outputs.items()
    }


def _given(node: Node, inputs: Mapping[int, Array], k: int, in_fp64: bool) -> Bounded:
    if node.op == "load":
        value = inputs.get(node.slot, np.zeros((1, 1)))
    else:
        value = np.full((1, 1), k if node.op == "k" else node.number, np.float64)
    held = value if in_fp64 else value.astype(np.float32).astype(np.float64)
    return Bounded(value, np.minimum(value, held), np.maximum(value, held), np.isnan(value))


def _reduce(kind: str, x: Bounded, counts: Array) -> Bounded:
    """Each reduction grows with its terms, so its ends come from theirs."""

    def over_rows(terms: Array) -> Array:
        if kind == "reduce_sum":
            return np.asarray((terms * counts).sum(axis=1, keepdims=True))
        if kind == "reduce_max":
            return np.asarray(terms.max(axis=1, keepdims=True))
        return np.asarray(np.logaddexp.reduce(terms + np.log(counts), axis=1, keepdims=True))

    ends = over_rows(x.low), over_rows(x.high)
    low, high = np.fmin(*ends), np.fmax(*ends)
    may_be_nan = np.isnan(ends[0]) | np.isnan(ends[1]) | x.may_be_nan.any(axis=1, keepdims=True)
    error: Array | float = 0.0
    if kind == "reduce_sum":
        sizes = np.maximum(np.abs(x.low), np.abs(x.high))
        total = over_rows(np.where(np.isfinite(sizes), sizes, 0.0))
        error = np.where(total > LARGEST_FP32, np.inf, 2 * _ONE_SUM * total)
        may_be_nan |= (total > LARGEST_FP32) | ((low == -np.inf) & (high == np.inf))
    elif kind == "reduce_lse":
        error = 4 * _ONE_SUM * (1 + np.abs(np.where(np.isfinite(high), high, low)))
    return Bounded(over_rows(x.value), around(low, error).low, around(high, error).high, may_be_nan)
