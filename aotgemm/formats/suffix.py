"""The end of a variant's name, which says what it assumes: `0d3c` has its first argument
divisible by 16 and its fourth equal to 1."""

import re
from collections.abc import Sequence

_HINTS = {"": 0, "d": 16, "c": 1}


def spell_suffix(hints: Sequence[int]) -> str:
    letters = {hint: letter for letter, hint in _HINTS.items()}
    return "".join(f"{index}{letters[hint]}" for index, hint in enumerate(hints) if hint)


def parse_suffix(suffix: str, count: int) -> tuple[int, ...]:
    """A hint for each of `count` arguments. Raises ValueError."""
    hinted = _every_index(suffix, count)
    if hinted is None:
        if not re.fullmatch(r"((0|[1-9]\d{0,5})[dc])*", suffix):
            raise ValueError(f"cannot read the suffix {suffix[:80]!r}")
        hinted = [(int(index), letter) for index, letter in re.findall(r"(\d+)(\D)", suffix)]
    hints = dict(hinted)
    if len(hints) < len(hinted):
        raise ValueError(f"the suffix {suffix[:80]!r} names an argument twice")
    if max(hints, default=-1) >= count:
        raise ValueError(
            f"the suffix {suffix[:80]!r} names argument {max(hints)}, and there are only {count}"
        )
    return tuple(_HINTS[hints.get(index, "")] for index in range(count))


def _every_index(suffix: str, count: int) -> list[tuple[int, str]] | None:
    """Older releases list every index, hinted or not; some go on over the constexprs."""
    hinted, index = [], 0
    while match := re.match(rf"{index}([dc]?)", suffix):
        hinted += [(index, match[1])] if match[1] else []
        suffix, index = suffix[match.end() :], index + 1
    return hinted if not suffix and index >= count else None
