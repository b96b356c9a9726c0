"""The problems for the triangular_solve helper, and their float64 answers."""

from collections.abc import Iterator
from itertools import cycle, product
from typing import NamedTuple

import numpy as np

from aotgemm.binding.calls import Strided, run_helper
from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.case import Placement, place
from aotgemm.check.gpu import gpu
from aotgemm.check.intervals import Array, Bounded, around
from aotgemm.check.matrix import Matrix, Pointers
from aotgemm.ir.operand import Shape

_PLACEMENTS: tuple[Placement, ...] = ("packed", "transposed", "unaligned")


class System(NamedTuple):
    triangle: Array  # NaN wherever the helper has no need to look
    b: Array
    x: Bounded


def system(m: int, n: int, upper: bool, unit_diagonal: bool, alpha: float, seed: int) -> System:
    """Its diagonal dominates, so that rounding errors do not grow."""
    random = np.random.default_rng(seed)
    used = np.tri(n, k=-unit_diagonal, dtype=bool)
    used = used.T if upper else used
    values = rounded(random.uniform(-1, 1, (n, n)) / n + np.diag(random.uniform(1, 2, n)), "fp32")
    b = rounded(random.standard_normal((m, n)), "fp32")
    x = np.linalg.solve(np.where(used, values, np.eye(n)), alpha * b.T).T.astype(np.float64)
    error = 2.0**-19 * np.abs(x).max(1, keepdims=True)
    return System(np.where(used, values, np.nan), b, around(x, error))


def faults(helper: Helper) -> Iterator[str]:
    shapes = (Shape(1, 1, 1, 1), Shape(5, 33, 1, 3), Shape(40, 200, 1, 2))
    cases = zip(product((False, True), (False, True), shapes), cycle((*_PLACEMENTS, "padded")))
    for number, ((upper, unit, shape), placement) in enumerate(cases):
        (m, n, _, batch), on_device = shape, number % 2
        systems = [system(m, n, upper, unit, 1.5 if on_device else 0.5, i) for i in range(batch)]
        triangles, xs = ([place((rows, n), "fp32", placement) for _ in systems] for rows in (n, m))
        for own, triangle, x in zip(systems, triangles, xs, strict=True):
            triangle.fill(own.triangle)
            x.fill(own.b)
        three = Matrix((1, 1), "fp32").fill(np.full((1, 1), 3.0))
        arrays = Pointers(triangles), Pointers(xs)
        values: list[Strided | float] = [arrays[0].strided, upper, unit, 0.5]
        values += [three.strided if on_device else Strided(), arrays[1].strided]
        helper.library.require(run_helper(helper, gpu().stream, shape, values))
        for own, x in zip(systems, xs, strict=True):
            got, rest_is_poison = x.take(x.offsets(np.arange(m)))
            fault = first_wrong(got.astype(np.float64), own.x, "fp32")
            if fault or not rest_is_poison:
                fault = fault or "has bytes written outside its elements"
                yield f"{helper.name} M={m} N={n} {upper=} {unit=} {placement}: x {fault}"
