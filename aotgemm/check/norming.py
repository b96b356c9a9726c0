"""The problems for an rms_norm helper, and their float64 answers."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np

from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.case import Placement
from aotgemm.check.helper_call import Run
from aotgemm.check.intervals import Array, around
from aotgemm.ir.dtypes import LARGEST
from aotgemm.ir.operand import SCALE_BLOCK, Shape

_EPS, _ERROR = 2.0**-17, 2.0**-19

# Each variant's longest K, and ragged ones around those.
_PROBLEMS: tuple[tuple[int, int, Placement], ...] = (
    *((3, 16, "packed"), (5, 1024, "padded"), (2, 1040, "packed"), (9, 4096, "packed")),
    *((3, 4112, "padded"), (2, 8208, "packed"), (7, 203, "unaligned"), (4, 2051, "transposed")),
    (1, 1, "packed"),
)
_USES: tuple[dict[str, str | None], ...] = (
    {"residual": None, "hidden": None},
    {},
    {"hidden": "residual"},
    {"hidden": None},
)


def faults(helper: Helper, run: Run) -> Iterator[str]:
    types = {operand.name: operand.dtype for operand in helper.operands}
    for (m, k, placement), use in zip(_PROBLEMS, cycle(_USES)):
        random = np.random.default_rng(k)
        sizes = np.exp(random.uniform(-4, 4, (m, 1))) * (np.arange(m)[:, None] != 2)
        x, residual = rounded(random.standard_normal((2, m, k)) * sizes, types["x"])
        weight = rounded(random.standard_normal((1, k)), types["x"])
        given: dict[str, Any] = {"x": x, "residual": residual, "weight": weight, "eps": _EPS}
        given |= {"y_scale": np.array(2.0**-7 * 1.25), **use}
        hidden = x if given["residual"] is None else rounded(np.float32(x + residual), types["x"])
        y = hidden / np.sqrt(np.mean(hidden**2, 1, keepdims=True) + _EPS)
        y *= weight + helper.settings["plus_one"]

        got = run(Shape(m, 1, k), placement, given)
        wanted = {"hidden": around(hidden)}
        if "y_scale" in got:
            width = k if helper.operands[-1].kind == "per_row" else SCALE_BLOCK
            scales = _largest(y, width) / LARGEST[types["y"]]
            wanted["y_scale"] = around(np.where(scales == 0, 1, scales), scales * _ERROR)
            y /= got["y_scale"][:, np.arange(k) // width]
        elif "y_scale" in types:
            y /= given["y_scale"]
        wanted["y"] = around(y, np.abs(y) * _ERROR)
        for name, values in got.items():
            if fault := first_wrong(values, wanted[name], types[name]):
                yield f"{helper.name} M={m} K={k} {placement}: {name} {fault}"


def _largest(values: Array, width: int) -> Array:
    return np.maximum.reduceat(np.abs(values), np.arange(0, values.shape[1], width), axis=1)
