"""This module checks a layer_norm helper against float64."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np

from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.helpers.call import Run
from aotgemm.check.intervals import Bounded, around
from aotgemm.check.placement import Placement
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import Shape

_EPS = 2.0**-17
_RELATIVE_ERROR = 2.0**-19

# Each has M, K and a placement. They include each variant's longest K, and ragged ones near those.
_PROBLEMS: tuple[tuple[int, int, Placement], ...] = (
    (4, 384, "packed"),
    (5, 1024, "padded"),
    (2, 1040, "packed"),
    (3, 4096, "packed"),
    (2, 8208, "padded"),
    (5, 203, "unaligned"),
    (3, 2051, "transposed"),
    (1, 1, "packed"),
)

# The problems take turns at these ways to pass the optional operands.
_OPTIONS: tuple[dict[str, str | None], ...] = (
    {"residual": None, "hidden": None},
    {"hidden": "residual", "y": "x"},  # in place
    {"bias": None},
)


def layer_norm_faults(helper: Helper, run: Run) -> Iterator[str]:
    dtype = helper.operands[0].dtype
    for (m, k, placement), options in zip(_PROBLEMS, cycle(_OPTIONS)):
        given = _random_inputs(m, k, dtype) | options
        expected = _expected_outputs(given, dtype)
        for name, values in run(Shape(m, 1, k), placement, given).items():
            if fault := first_wrong(values, expected[name], dtype):
                yield f"{helper.name} M={m} K={k} {placement}: {name} {fault}"


def _random_inputs(m: int, k: int, dtype: Dtype) -> dict[str, Any]:
    """The rows have very different magnitudes. The mean of the second is far from 0, and the third
    is all zeros."""
    random = np.random.default_rng(k)
    magnitudes = np.exp(random.uniform(-6, 3, (m, 1)))
    magnitudes[2:3] = 0
    means = np.where(np.arange(m) == 1, 100, 0.5)[:, None]
    x, residual = rounded((random.standard_normal((2, m, k)) + means) * magnitudes, dtype)
    weight, bias = rounded(random.standard_normal((2, 1, k)), dtype)
    return {"x": x, "residual": residual, "weight": weight, "bias": bias, "eps": _EPS}


def _expected_outputs(given: Mapping[str, Any], dtype: Dtype) -> dict[str, Bounded]:
    hidden = given["x"]
    if given["residual"] is not None:
        hidden = rounded(np.float32(hidden + given["residual"]), dtype)
    bias = 0 if given["bias"] is None else given["bias"]
    factors = given["weight"] / np.sqrt(hidden.var(1, keepdims=True) + _EPS)
    distances = hidden - hidden.mean(1, keepdims=True)
    # The error of the mean grows with the elements, and not with their distances from it.
    magnitudes = np.abs(distances) + np.abs(hidden).mean(1, keepdims=True)
    error = (magnitudes * np.abs(factors) + np.abs(bias)) * _RELATIVE_ERROR
    return {"hidden": around(hidden), "y": around(distances * factors + bias, error)}
