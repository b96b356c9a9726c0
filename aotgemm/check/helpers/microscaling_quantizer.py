"""This module checks a quantizer to a microscaled type. Its bytes have to be the reference's."""

from collections.abc import Iterator

import numpy as np

from aotgemm.binding.library import Helper
from aotgemm.check import microscaling
from aotgemm.check.bounds import rounded
from aotgemm.check.helpers.call import Run
from aotgemm.check.intervals import Array, around
from aotgemm.check.placement import Placement
from aotgemm.ir.microscaling import MICROSCALINGS
from aotgemm.ir.operand import Shape

# Each has M, K and a placement. They end inside a tile, a word of scales, a block and a byte.
_PROBLEMS: tuple[tuple[int, int, Placement], ...] = (
    (1, 4096, "packed"),
    (37, 1056, "padded"),
    (19, 2880, "packed"),
    (11, 144, "padded"),
    (9, 203, "unaligned"),
    (10, 77, "transposed"),
    (3, 0, "packed"),
)
_GLOBAL_SCALES = (1.0, 0.0123, 37.7)
# A block's values are scaled by one of these. The last ones overflow fp16, which gives infinities.
_MAGNITUDES = (1, 1, 1, 0.03, 40, 0, 1e-7, 1e-37, 1e-39, 3e4, 1e37)


def microscaling_quantizer_faults(helper: Helper, run: Run) -> Iterator[str]:
    types = {operand.name: operand.dtype for operand in helper.operands}
    kind = MICROSCALINGS[types["a"]]
    random = np.random.default_rng(0)
    for number, (m, k, placement) in enumerate(_PROBLEMS):
        x = rounded(_random_x(m, k, random), types["x"])
        global_scale = 1.0
        if kind.has_global_scale:
            global_scale = _GLOBAL_SCALES[number % len(_GLOBAL_SCALES)]
        got = run(Shape(m, 1, k), placement, {"x": x, "a_global_scale": global_scale})
        codes = microscaling.from_bytes(got["a"], k, kind)
        scales = microscaling.from_words(got["a_scale"])
        if fault := microscaling.quantizing_fault(codes, scales, around(x), kind, global_scale):
            yield f"{helper.name} M={m} K={k} {placement}: a or a_scale {fault}"


def _random_x(m: int, k: int, random: np.random.Generator) -> Array:
    """Returns runs of 32 with very different magnitudes. Every third row has few digits, so that
    many of its values lie halfway between two codes. A few values are NaN."""
    x = random.standard_normal((m, k))
    x[::3] = np.rint(x[::3] * 8) / 8
    x *= random.choice(_MAGNITUDES, (m, -(-k // 32))).repeat(32, axis=1)[:, :k]
    x[2::5, 40::300] = np.nan
    return x
