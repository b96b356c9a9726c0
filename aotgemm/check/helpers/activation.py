"""This module checks an activation helper against float64."""

import math
from collections.abc import Callable, Iterator
from itertools import cycle, product
from typing import Any

import numpy as np

from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.helpers.call import Run
from aotgemm.check.intervals import Array, around
from aotgemm.check.placement import Placement
from aotgemm.ir.operand import Shape

_RELATIVE_ERROR = 2.0**-19
_ERROR_OF_THE_FACTOR = 2.0**-21  # GELU and SiLU multiply x by a factor from 0 to 1

# In the order of the argument `function`.
_FUNCTIONS: tuple[Callable[[Array], Array], ...] = (
    lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    lambda x: np.maximum(x, 0),
    lambda x: np.maximum(x, 0) ** 2,
    lambda x: x / (1 + np.exp(-x)),
)

# Each has M, N and a placement.
_PROBLEMS: tuple[tuple[int, int, Placement], ...] = (
    (2, 1040, "padded"),
    (3, 77, "unaligned"),
    (1, 1024, "packed"),
    (2, 1027, "transposed"),
)

# The problems take turns at these ways to pass the operands. The last two are in place.
_OPTIONS: tuple[dict[str, str | None], ...] = ({}, {"up": None, "out": "x"}, {"out": "up"})


def activation_faults(helper: Helper, run: Run) -> Iterator[str]:
    dtype = helper.operands[-1].dtype
    cases = product(range(len(_FUNCTIONS)), _PROBLEMS)
    for (function, (m, n, placement)), options in zip(cases, cycle(_OPTIONS)):
        x, up = rounded(np.random.default_rng(n).standard_normal((2, m, n)) * 2, dtype)
        x[0, :4] = np.nan, 0, -96, 48
        given: dict[str, Any] = {"function": function, "x": x, "up": up, **options}
        got = run(Shape(m, n, 1), placement, given)

        multiplier = 1 if given["up"] is None else up
        expected = _FUNCTIONS[function](x) * multiplier
        error = np.abs(expected) * _RELATIVE_ERROR + np.abs(x * multiplier) * _ERROR_OF_THE_FACTOR
        if fault := first_wrong(got["out"], around(expected, error), dtype):
            yield f"{helper.name} function={function} M={m} N={n} {placement}: out {fault}"
