"""This module checks a convert helper, whose results have to be exactly those of a cast."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from aotgemm.binding.library import Helper
from aotgemm.check.bounds import NUMPY_TYPES, rounded
from aotgemm.check.helpers.call import Run
from aotgemm.check.intervals import Array
from aotgemm.check.placement import Placement
from aotgemm.ir.dtypes import Dtype, bytes_of
from aotgemm.ir.operand import Shape


class _Problem(NamedTuple):
    m: int
    n: int  # the result's columns
    k: int  # x's columns
    placement: Placement


# Each variant gets a problem that ends inside its last tile, and one whose N is not its K.
_PROBLEMS = (
    _Problem(m=1, n=4096, k=4096, placement="packed"),
    _Problem(m=3, n=520, k=1040, placement="padded"),
    _Problem(m=2, n=32, k=16, placement="padded"),
    _Problem(m=67, n=576, k=576, placement="packed"),
    _Problem(m=65, n=1032, k=264, placement="padded"),
    _Problem(m=65, n=4104, k=4112, placement="padded"),
    _Problem(m=5, n=203, k=203, placement="packed"),
    _Problem(m=3, n=1027, k=2051, placement="unaligned"),
    _Problem(m=4, n=77, k=64, placement="transposed"),
    _Problem(m=1, n=1, k=1, placement="packed"),
)


def convert_faults(helper: Helper, run: Run) -> Iterator[str]:
    types = {operand.name: operand.dtype for operand in helper.operands}
    random = np.random.default_rng(0)
    for m, n, k, placement in _PROBLEMS:
        x = _random_x(m, k, types["x"], types["out"], random)
        orders = {"no order": None, "an order": _random_order(n, k, random)}
        for description, order in orders.items():
            got = run(Shape(m, n, k), placement, {"x": x, "order": order})["out"]
            source_cols = np.arange(n) if order is None else order
            expected = rounded(_columns_of(x, source_cols), types["out"])
            if fault := _first_difference(got, expected):
                yield f"{helper.name} M={m} N={n} K={k} {placement}, {description}: out {fault}"


def _edge_values(target: Dtype) -> Array:
    """Returns the values on which a wrong way of rounding to `target` shows."""
    limits = ml_dtypes.finfo(NUMPY_TYPES[target])
    step = float(limits.eps)
    largest = float(limits.max)
    smallest = float(limits.smallest_subnormal)
    ties = [1 + step / 2, 1 + 3 * step / 2, smallest / 2, 3 * smallest / 2]
    extremes = [0, smallest, largest, largest * (1 + step / 2), np.inf, np.nan]
    magnitudes = np.array(ties + extremes)
    return np.concatenate([magnitudes, -magnitudes])


def _random_x(m: int, k: int, source: Dtype, target: Dtype, random: np.random.Generator) -> Array:
    """Mixes ordinary values with the edges of the rounding, and with random bits."""
    ordinary = random.standard_normal((m, k))
    edges = random.choice(_edge_values(target), (m, k))
    random_bits = np.frombuffer(random.bytes(m * k * bytes_of(source)), NUMPY_TYPES[source])
    with np.errstate(invalid="ignore"):  # some are signalling NaNs
        any_values = random_bits.astype(np.float64).reshape(m, k)
    kinds = random.integers(0, 3, (m, k))
    return rounded(np.choose(kinds, [ordinary, edges, any_values]), source)


def _random_order(n: int, k: int, random: np.random.Generator) -> NDArray[Any]:
    """Every seventh entry is out of range. Columns repeat if the result has more than x."""
    order = np.resize(random.permutation(k), n)
    out_of_range = [-1, k, -(2**31), 2**31 - 1]
    order[6::7] = np.resize(out_of_range, n // 7)
    return order


def _columns_of(x: Array, source_cols: NDArray[Any]) -> Array:
    """Returns these columns of x, with zeros for those that it does not have."""
    k = x.shape[1]
    exists = (source_cols >= 0) & (source_cols < k)
    return np.where(exists, x[:, source_cols % k], 0.0)


def _first_difference(got: Array, expected: Array) -> str | None:
    """Unlike `bounds.first_wrong`, this tells 0 from -0. Any NaN matches any other."""
    is_same_number = (got == expected) & (np.signbit(got) == np.signbit(expected))
    wrong = ~(is_same_number | (np.isnan(got) & np.isnan(expected)))
    if not wrong.any():
        return None
    index = np.argwhere(wrong)[0].tolist()
    return f"has {wrong.sum()} wrong elements; {index} is {got[*index]}, not {expected[*index]}"
