"""Puts names from a checkpoint into a spec's comments."""

import re
import textwrap
from collections.abc import Iterable

_MAX_NAMES = 4  # in a short listing
_WIDTH = 118


def without_numbers(name: str) -> str:
    """The name that stands for the same tensor in every layer and expert."""
    return re.sub(r"\.\d+\b", ".*", name)


def _printable_names(names: Iterable[str]) -> list[str]:
    """A checkpoint's names can hold anything, such as a line break."""
    shortened = (without_numbers(name)[:200] for name in names)
    return [re.sub(r"[^\w.*() -]", "?", name, flags=re.A) for name in dict.fromkeys(shortened)]


def printable(clause: str) -> str:
    """Makes a clause that quotes a checkpoint fit for a comment."""
    return re.sub(r"[^\w.,() -]", "?", clause[:300], flags=re.A)


def printable_path(path: str) -> str:
    """Makes a path, or a repository's name, fit for a comment. Of a long one, the end is kept."""
    return re.sub(r"[^\w./@ -]", "?", path[-200:], flags=re.A)


def listing(names: Iterable[str]) -> str:
    """The first few names, and the count of the rest."""
    shown = _printable_names(names)
    more = len(shown) - _MAX_NAMES
    return ", ".join(shown[:_MAX_NAMES]) + (f" and {more} more" if more > 0 else "")


def full_listing(names: Iterable[str]) -> str:
    return ", ".join(_printable_names(names))


def lines(comment: str) -> list[str]:
    """No name is cut, so a search of the spec finds it. An empty comment has no lines."""
    return textwrap.wrap(
        comment, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
