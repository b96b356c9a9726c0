"""Converts the numbers of a Python call to what C takes, and refuses those that it cannot take."""

import operator
from collections.abc import Callable
from typing import Any

from aotgemm.errors import InputError


def as_integer(name: str, value: Any, bits: int = 64) -> int:
    """Returns a plain `int`, because arithmetic on NumPy's integers can wrap around."""
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} has to be an integer, and it is {value!r}") from None
    if not -(2 ** (bits - 1)) <= number < 2 ** (bits - 1):
        raise InputError(f"{name} is {number}, which does not fit in {bits} bits")
    return number


def as_float(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} has to be a number, and it is {value!r}") from None


# The operands that C takes by value, by their `passed_as`, with the function that converts one.
SCALAR_CONVERTERS: dict[str, Callable[[str, Any], Any]] = {"float": as_float, "integer": as_integer}
