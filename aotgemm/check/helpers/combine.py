"""This module checks a combine helper, which adds up the experts' weighted rows for each token."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.helpers.call import Run
from aotgemm.check.intervals import Bounded, around
from aotgemm.check.placement import PLACEMENTS
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import Shape

_RELATIVE_ERROR = 2.0**-18

# Each has M and N. The last two run without weights, if the helper allows that.
_SHAPES = ((1, 512), (9, 1040), (5, 77), (3, 530), (37, 8), (2, 2048))
_UNWEIGHTED_SHAPES = _SHAPES[-2:]

# The shapes take turns at these ways to pass the optional operands.
_OPTIONS: tuple[dict[str, str | None], ...] = (
    {"shared": None, "shared_gate": None, "residual": None},
    {"out": "residual"},  # in place
    {"shared_gate": None},
)


def combine_faults(
    helper: Helper, run: Run, shapes: tuple[tuple[int, int], ...] = _SHAPES
) -> Iterator[str]:
    dtype = helper.operands[0].dtype
    weights_are_optional = helper.operands[2].optional
    for (m, n), placement, options in zip(shapes, cycle(PLACEMENTS), cycle(_OPTIONS)):
        given = _random_inputs(m, n, helper.settings["top_k"], dtype) | options
        if weights_are_optional and (m, n) in _UNWEIGHTED_SHAPES:
            given["weights"] = None
        got = run(Shape(m, n, 1), placement, given)
        if fault := first_wrong(got["out"], _expected_output(given), dtype):
            yield f"{helper.name} M={m} N={n} {placement}: out {fault}"


def _is_in_range(places: NDArray[Any]) -> NDArray[np.bool_]:
    """Returns whether each place names a row of `y`, which has as many rows as there are places."""
    return (places >= 0) & (places < places.size)


def _random_inputs(m: int, n: int, top_k: int, dtype: Dtype) -> dict[str, Any]:
    """Some places repeat, and some are out of range and have to be skipped.

    What the helper must not use is NaN: the rows that no place names, and skipped places' weights.
    """
    random = np.random.default_rng(n)
    places = random.integers(-1, m * top_k, (m, top_k), endpoint=True)
    y = rounded(random.standard_normal((m * top_k, n)), dtype)
    y[~np.isin(np.arange(len(y)), places)] = np.nan
    shared, residual = rounded(random.standard_normal((2, m, n)), dtype)
    weights = rounded(random.random((m, top_k)), "fp32")
    return {
        "y": y,
        "places": places,
        "weights": np.where(_is_in_range(places), weights, np.nan),
        "shared": shared,
        "shared_gate": shared[:, :1] * 2,
        "residual": residual,
    }


def _expected_output(given: Mapping[str, Any]) -> Bounded:
    y, places = given["y"], given["places"]
    rows = y[places % len(y)]  # its axes are the token, the choice and the column
    if given["weights"] is not None:
        rows = given["weights"][:, :, None] * rows
    terms = np.where(_is_in_range(places)[:, :, None], rows, 0)

    if given["shared"] is not None:
        shared = given["shared"]
        if given["shared_gate"] is not None:
            sigmoid = 1 / (1 + np.exp(-given["shared_gate"]))
            shared = shared * sigmoid
        terms = np.concatenate([terms, shared[:, None], given["residual"][:, None]], axis=1)
    return around(terms.sum(1), np.abs(terms).sum(1) * _RELATIVE_ERROR)
