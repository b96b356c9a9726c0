"""Gathers the projections of all layers into a spec's ops and groups."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from aotgemm.starter.fusing import Steps
from aotgemm.starter.model.projection import Projection
from aotgemm.starter.sharding import Split
from aotgemm.starter.weights.formats import Format

_TOKENS = (1, 16, 64, 256, 1024, 4096)
_HEAD_TOKENS = (1, 16, 64, 256)
_MAX_SHAPES = 100  # for one op; they only say what to be fastest at
_MAX_MODULES = 4  # in a comment


class Settings(NamedTuple):
    """What the ops of one group have in common."""

    format: Format
    transposed: bool
    grouped: bool


@dataclass
class Op:
    name: str
    steps: Steps
    remark: str
    shapes: dict[str, list[str]] = field(default_factory=dict)  # each with its modules, if plain


def numbered_name(name: str, taken: Iterable[str]) -> str:
    names = set(taken)
    return next(
        own for i in range(1, len(names) + 2) if (own := name + f"_{i}" * (i > 1)) not in names
    )


def listing(modules: Iterable[str]) -> str:
    """For a comment. A checkpoint's names can hold anything, such as a line break."""
    names = [re.sub(r"[^\w.*() -]", "?", name[:100], flags=re.A) for name in dict.fromkeys(modules)]
    more = len(names) - _MAX_MODULES
    return ", ".join(names[:_MAX_MODULES]) + f" and {more} more" * (more > 0)


def group_ops(
    projections: Iterable[tuple[Projection, Steps]], split: Split
) -> dict[Settings, list[Op]]:
    groups: dict[Settings, dict[tuple[str, Steps], Op]] = {}
    for each, steps in projections:
        first = each.parts[0]
        ops = groups.setdefault(Settings(first.format, first.transposed, first.experts > 0), {})
        if (each.name, steps) not in ops:
            # Ops of one dtype need their own names, whichever group they are in.
            same = (own for key, own in groups.items() if key.format == first.format)
            name = numbered_name(each.name, (op.name for own in same for op in own.values()))
            ops[each.name, steps] = Op(name, steps, each.remark)
        shapes = ops[each.name, steps].shapes
        if len(shapes) < _MAX_SHAPES:
            modules = shapes.setdefault(", ".join(_shape(each, split)), [])
            modules += first.names if not each.remark else ()
    return {settings: list(ops.values()) for settings, ops in groups.items()}


def _shape(projection: Projection, split: Split) -> Iterator[str]:
    n, k, experts = split.sizes(projection)
    yield f"n: {n}, k: {k}"
    if experts:  # of the tokens that this GPU shares with others, its experts get only their part
        rows = {-(-tokens * projection.active // min(split)) for tokens in _TOKENS}
        yield f"batch: {experts}, m: {sorted(rows)}"
    elif projection.name == "head":
        yield f"m: {list(_HEAD_TOKENS)}"
