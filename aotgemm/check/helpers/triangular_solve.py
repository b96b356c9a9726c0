"""This module checks the triangular_solve helper against float64."""

from collections.abc import Iterator
from itertools import cycle, product
from typing import NamedTuple

import numpy as np

from aotgemm.binding.calls import Strided, run_helper
from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.gpu import gpu
from aotgemm.check.intervals import Array, Bounded, around
from aotgemm.check.matrix import STRAY_WRITE, Matrix, Pointers
from aotgemm.check.placement import Placement, place
from aotgemm.ir.operand import Shape

_SHAPES = (Shape(1, 1, 1, 1), Shape(5, 33, 1, 3), Shape(40, 200, 1, 2))
_PLACEMENTS: tuple[Placement, ...] = ("packed", "transposed", "unaligned", "padded")

# The helper multiplies its alpha from the host by the one on the device, if it gets that too.
_HOST_ALPHA = 0.5
_DEVICE_ALPHA = 3.0


class System(NamedTuple):
    """The equations `x @ triangle.T = alpha * b`, with their solution."""

    triangle: Array  # it is NaN wherever the helper has no need to look
    b: Array
    x: Bounded


def random_system(
    m: int, n: int, upper: bool, unit_diagonal: bool, alpha: float, seed: int
) -> System:
    """Returns a system whose diagonal dominates, so that rounding errors do not grow."""
    random = np.random.default_rng(seed)
    lower_triangle = np.tri(n, k=-1 if unit_diagonal else 0, dtype=bool)
    is_read = lower_triangle.T if upper else lower_triangle
    values = rounded(random.uniform(-1, 1, (n, n)) / n + np.diag(random.uniform(1, 2, n)), "fp32")
    b = rounded(random.standard_normal((m, n)), "fp32")
    x = np.linalg.solve(np.where(is_read, values, np.eye(n)), alpha * b.T).T.astype(np.float64)
    error = 2.0**-19 * np.abs(x).max(1, keepdims=True)
    return System(triangle=np.where(is_read, values, np.nan), b=b, x=around(x, error))


def triangular_solve_faults(helper: Helper) -> Iterator[str]:
    problems = product((False, True), (False, True), _SHAPES)
    for number, ((upper, unit, shape), placement) in enumerate(zip(problems, cycle(_PLACEMENTS))):
        m, n, _, batch = shape
        has_device_alpha = number % 2 == 1
        alpha = _HOST_ALPHA * _DEVICE_ALPHA if has_device_alpha else _HOST_ALPHA
        systems = [random_system(m, n, upper, unit, alpha, seed) for seed in range(batch)]

        triangles, xs = (
            [place((n, n), "fp32", placement) for _ in systems],
            [place((m, n), "fp32", placement) for _ in systems],
        )
        for system, triangle, x in zip(systems, triangles, xs, strict=True):
            triangle.fill(system.triangle)
            x.fill(system.b)  # the helper solves in place
        device_alpha = Matrix((1, 1), "fp32").fill(np.full((1, 1), _DEVICE_ALPHA))
        triangle_pointers, x_pointers = Pointers(triangles), Pointers(xs)
        arguments: list[Strided | float] = [
            triangle_pointers.strided,
            upper,
            unit,
            _HOST_ALPHA,
            device_alpha.strided if has_device_alpha else Strided(),
            x_pointers.strided,
        ]
        helper.library.raise_on_error(run_helper(helper, gpu().stream, shape, arguments))

        for system, x in zip(systems, xs, strict=True):
            if fault := _solution_fault(x, system):
                yield f"{helper.name} M={m} N={n} {upper=} {unit=} {placement}: x {fault}"


def _solution_fault(x: Matrix, system: System) -> str | None:
    got, rest_is_poison = x.take(x.offsets(np.arange(x.shape[0])))
    if fault := first_wrong(got, system.x, "fp32"):
        return fault
    return None if rest_is_poison else STRAY_WRITE
