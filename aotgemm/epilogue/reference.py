"""Runs a program in float64, with a bound on how far a right fp32 kernel can be from it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from aotgemm.epilogue.program import REDUCTIONS, SCALE_BLOCK, Node, Program

Array = NDArray[np.float64]

_PRIMITIVES: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": lambda x, y, z: x * y + z,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "exp2": np.exp2,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp": np.reciprocal,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
}

_ONE_OPERATION = 2.0**-20  # relative; the approximate instructions are a few ulp off
_FLUSHED = 1e-36  # denormals
_ONE_SUM = 2.0**-19  # of the terms' magnitudes; tensor cores truncate where fp32 would round


@dataclass(frozen=True)
class Bounded:
    value: Array
    error: Array


def multiply(a: Array, w: Array, program: Program) -> Bounded:
    """The truncations all point one way, so in a long sum they outgrow the terms' own share."""
    value, k, product = a @ w.T, a.shape[1], program.product
    typical = np.sqrt(np.square(a) @ np.square(w).T)
    size = np.abs(value) + typical
    if product.acc == "int32" and not program.block_scales:
        return Bounded(value, np.abs(value) * (0 if program.exact else 2.0**-24))
    error = _ONE_SUM * typical * math.sqrt(min(k, 256)) + k / 16 * 2.0**-23 * size
    if program.fp8:  # a sum keeps 14 bits, until it is promoted
        steps = (min(k, SCALE_BLOCK) if program.promotes else k) / 32
        error += 2.0**-8 * typical + steps * 2.0**-13 * size
    elif product.acc == "fp16":
        error += math.sqrt(k) * 2.0**-11 * size
    elif product.precision == "tf32":  # the factors are cut to 11 bits
        error += 2.0**-8 * typical + 2.0**-9 * size
    return Bounded(value, error)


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
    with np.errstate(all="ignore"):
        for node in program.nodes:
            arguments = [values[i] for i in node.inputs]
            if node.op == "store" or node.op in REDUCTIONS:
                x = arguments[0]
                x = Bounded(np.broadcast_to(x.value, shape), np.broadcast_to(x.error, shape))
                outputs[node.slot] = x if node.op == "store" else _reduce(node.op, x, column_counts)
                values.append(x)
            elif node.op in _PRIMITIVES:
                values.append(_apply(_PRIMITIVES[node.op], arguments))
            elif node.op in ("product", "up"):
                values.append(products[node.op == "up"])
            elif node.op == "if_present":
                values.append(arguments[node.slot not in inputs])
            else:
                values.append(_given(node, inputs, k))
    return outputs


def _given(node: Node, inputs: Mapping[int, Array], k: int) -> Bounded:
    if node.op == "load":
        return Bounded(inputs.get(node.slot, np.zeros((1, 1))), np.zeros((1, 1)))
    value = np.full((1, 1), k if node.op == "k" else node.number, np.float64)
    return Bounded(value, np.abs(value - value.astype(np.float32)))


def _apply(function: Callable[..., Array], arguments: list[Bounded]) -> Bounded:
    exact = [argument.value for argument in arguments]
    value = function(*exact)
    error = np.abs(value) * _ONE_OPERATION + _FLUSHED
    for i, argument in enumerate(arguments):
        moved = [
            function(*exact[:i], argument.value + sign * argument.error, *exact[i + 1 :])
            for sign in (-1, 1)
        ]
        error = error + np.maximum(np.abs(moved[0] - value), np.abs(moved[1] - value))
    return Bounded(value, np.where(np.isinf(value), 0.0, error))


def _reduce(kind: str, x: Bounded, counts: Array) -> Bounded:
    if kind == "reduce_sum":
        value = x.value @ counts
        error = x.error @ counts + _ONE_SUM * (np.abs(x.value) @ counts)
    elif kind == "reduce_max":
        value, error = x.value.max(axis=1), x.error.max(axis=1)
    else:
        value = np.logaddexp.reduce(x.value + np.log(counts), axis=1)
        error = x.error.max(axis=1) + 4 * _ONE_SUM * (1 + np.abs(np.nan_to_num(value)))
    return Bounded(value[:, None], np.where(np.isinf(value), 0.0, error)[:, None])
