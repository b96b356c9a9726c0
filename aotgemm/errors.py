"""The errors that a user sees as a message instead of a traceback."""

import difflib
import warnings
from collections.abc import Iterable


class AotgemmError(Exception):
    """The work failed."""

    exit_status = 1


class InputError(AotgemmError):
    """A spec, tuning file, header or argument is wrong."""

    exit_status = 2


class AotgemmWarning(UserWarning):
    """The work goes on, but perhaps not as the user meant it."""


def warn(message: str) -> None:
    warnings.warn(message, AotgemmWarning, stacklevel=2)


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    """The message for a name that is not among `choices`."""
    known = list(choices)
    close = difflib.get_close_matches(name[:80].lower(), known, n=1)
    advice = f"did you mean '{close[0]}'?" if close else f"choose from: {', '.join(known)}"
    return f"unknown {what} {name[:80]!r}; {advice}"
