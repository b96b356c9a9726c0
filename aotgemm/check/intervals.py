"""float64 values, each with the range of results that a right fp32 kernel may get for it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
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
# The others are monotonic, so their extremes lie at the ends of their arguments' ranges.
_TURN_AT_ZERO = ("mul", "div", "abs", "log", "sqrt", "rsqrt", "rcp")

# Relative errors. The approximate instructions are a few ulp off.
_ROUNDING = dict.fromkeys(("min", "max", "abs"), 0.0)
_ROUNDING |= dict.fromkeys(("add", "sub", "mul", "fma"), 2.0**-24)
_APPROXIMATION = 2.0**-19
LARGEST_FP32, _LEAST_NORMAL = float(np.finfo(np.float32).max), 2.0**-126


@dataclass(frozen=True)
class Bounded:
    value: Array
    low: Array  # both ends are NaN where only NaN is right
    high: Array
    may_be_nan: NDArray[np.bool_]

    def moved(self, move: Callable[[NDArray[Any]], NDArray[Any]]) -> "Bounded":
        """With its elements picked or reordered."""
        return Bounded(*map(move, vars(self).values()))


def around(value: Array, error: Array | float = 0.0) -> Bounded:
    error = np.where(np.isfinite(value), error, 0.0)
    return Bounded(value, value - error, value + error, np.isnan(value))


def apply(op: str, arguments: Sequence[Bounded], in_fp32: bool = True) -> Bounded:
    """One of a program's primitives."""
    if op == "mul_or_0":
        factor, other = arguments
        kept = other.moved(lambda part: np.where(factor.value == 0, part.dtype.type(0), part))
        return apply("mul", [factor, kept], in_fp32)
    if op == "fma":
        result = _exactly("add", [_exactly("mul", arguments[:2]), arguments[2]])
    else:
        result = _exactly(op, arguments)
    return _rounded(result, _ROUNDING.get(op, _APPROXIMATION)) if in_fp32 else result


def _exactly(op: str, arguments: Sequence[Bounded]) -> Bounded:
    function = _FUNCTIONS[op]
    points = [[argument.low, argument.high] for argument in arguments]
    for own, argument in zip(points, arguments, strict=True):
        if op in _TURN_AT_ZERO and (has_zero := (argument.low <= 0) & (argument.high >= 0)).any():
            own += [np.where(has_zero, zero, argument.low) for zero in (-0.0, 0.0)]
    results = [function(*corner) for corner in product(*points)]
    nans = [*map(np.isnan, results), *(argument.may_be_nan for argument in arguments)]
    return Bounded(
        function(*(argument.value for argument in arguments)),
        reduce(np.fmin, results),
        reduce(np.fmax, results),
        reduce(np.logical_or, nans),
    )


def _rounded(x: Bounded, relative: float) -> Bounded:
    return Bounded(x.value, -_upwards(-x.low, relative), _upwards(x.high, relative), x.may_be_nan)


def _upwards(end: Array, relative: float) -> Array:
    """The most that fp32 may make of a value: by rounding, flushing a subnormal, or overflowing."""
    end = end * np.where(end > 0, 1 + relative, 1 - relative)
    subnormal = np.where(end > 0, end + 2.0**-148, 0.0)
    end = np.where(np.abs(end) < _LEAST_NORMAL, subnormal, end)
    return np.where(np.abs(end) > LARGEST_FP32, np.sign(end) * np.inf, end)
