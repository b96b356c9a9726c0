"""A spec with its groups, defaults and short forms resolved."""

from dataclasses import dataclass, field
from typing import Literal

from aotgemm.epilogue.program import Program
from aotgemm.spec.schema import TileEntry
from aotgemm.tuning import Entry


@dataclass(frozen=True)
class ListedTile:
    entry: TileEntry
    where: str = field(repr=False)  # file and line


@dataclass(frozen=True)
class Op:
    name: str
    index: int
    program: Program
    archs: tuple[int, ...]
    tiles: Literal["auto", "all"] | tuple[ListedTile, ...]
    shapes: tuple[tuple[int, int, int], ...]
    fallback: bool
    tuned: tuple[Entry, ...]
    where: str = field(repr=False)


@dataclass(frozen=True)
class Spec:
    name: str
    ops: tuple[Op, ...]
