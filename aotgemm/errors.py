"""Defines the errors and warnings that a user sees as a message, without a traceback."""

import difflib
import warnings
from collections.abc import Iterable

_MAX_QUOTED_LENGTH = 80  # a message quotes no more of a name than this


class AotgemmError(Exception):
    """A command or a call failed. The command line prints the message and exits."""

    exit_status = 1


class InputError(AotgemmError):
    """It failed because a spec, a tuning file, a header or an argument is wrong."""

    exit_status = 2


class AotgemmWarning(UserWarning):
    """A command or a call goes on, but may not do what the user meant."""


def warn(message: str) -> None:
    warnings.warn(message, AotgemmWarning, stacklevel=2)


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    """Returns the message for a name that is not among `choices`.

    `what` says what kind of name it is, as in "unknown step 'rleu'; did you mean 'relu'?". If no
    choice is similar to the name, the message lists them all.
    """
    known = list(choices)
    quoted = name[:_MAX_QUOTED_LENGTH]
    similar = difflib.get_close_matches(quoted.lower(), known, n=1)
    advice = f"did you mean '{similar[0]}'?" if similar else f"choose from: {', '.join(known)}"
    return f"unknown {what} {quoted!r}; {advice}"
