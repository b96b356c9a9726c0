"""The reference for the nodes that work on heads or on parts of a row, and for the argmax."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotgemm.check.intervals import Array, Bounded
from aotgemm.ir.program import Heads, Program


def choose(condition: NDArray[np.bool_], yes: Bounded, no: Bounded) -> Bounded:
    pairs = zip(vars(yes).values(), vars(no).values(), strict=True)
    return Bounded(*(np.where(condition, *pair) for pair in pairs))


def sections(heads: Heads, inputs: Mapping[int, Array], n: int) -> NDArray[Any]:
    """For each column: 0 in q, 1 in k and 2 in v."""
    q, kv = (inputs[heads.counts + i].item() for i in (0, 1))
    return np.searchsorted([q, q + kv], np.arange(n) // heads.dim, "right")


def is_turned(heads: Heads, n: int) -> NDArray[np.bool_]:
    return np.arange(n) % heads.dim < heads.rotary_dim


def partner(heads: Heads, x: Bounded) -> Bounded:
    cols = np.arange(x.value.shape[1])
    is_first = cols % heads.dim // heads.distance % 2 == 0
    others = cols + is_turned(heads, len(cols)) * np.where(is_first, 1, -1) * heads.distance
    theirs = x.moved(lambda part: part[:, others])
    negated = Bounded(-theirs.value, -theirs.high, -theirs.low, theirs.may_be_nan)
    return choose(is_first, negated, theirs)


def spread_over_n(program: Program, slot: int, inputs: Mapping[int, Array], n: int) -> Array:
    """A per_head operand's or a table's value for each column of D."""
    heads, operand, given = program.heads, program.operands[slot], inputs[slot]
    assert heads
    in_head = np.arange(n) % heads.dim
    if not operand.index:
        return given[:, in_head]
    positions = inputs[operand.index][0].astype(int)
    rows = np.where((positions >= 0) & (positions < len(given)), positions, -1)
    pairs = in_head // (2 if heads.interleaved else 1) % given.shape[1]
    return np.vstack([given, np.full(given.shape[1], np.nan)])[rows][:, pairs]


def argmax(x: Bounded) -> Bounded:
    """From the first column that may win to the last. A NaN beats infinity."""

    def ranked(values: Array) -> Array:
        return np.nan_to_num(values, nan=1e308, posinf=1e307)

    low, high = ranked(x.low), np.where(x.may_be_nan, 1e308, ranked(x.high))
    may_win = high >= low.max(axis=1, keepdims=True)
    may_win[:, 1:] &= high[:, 1:] > np.maximum.accumulate(low, axis=1)[:, :-1]
    last = may_win.shape[1] - 1 - may_win[:, ::-1].argmax(axis=1)
    ends = ranked(x.value).argmax(axis=1), may_win.argmax(axis=1), last
    value, first, final = (each[:, None].astype(np.float64) for each in ends)
    return Bounded(value, first, final, np.zeros(value.shape, bool))
