"""A spec with its groups, defaults and short forms resolved."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from aotgemm.formats.signature import Constants
from aotgemm.formats.tile import Backend, TileRequest
from aotgemm.formats.tuning import Entry
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import Layout, Program


@dataclass(frozen=True)
class ListedTile:
    backend: Backend
    request: TileRequest
    where: str = field(repr=False)  # file and line


@dataclass(frozen=True)
class Op:
    name: str
    program: Program
    archs: tuple[int, ...]
    layouts: tuple[Layout, ...]
    tiles: Literal["auto", "all"] | tuple[ListedTile, ...]
    backends: tuple[Backend, ...]  # for `auto` and `all`
    shapes: tuple[Shape, ...]
    fallback: bool
    tuned: tuple[Entry, ...]
    where: str = field(repr=False)


@dataclass(frozen=True)
class HelperUse:
    name: str
    kind: str  # the name of its file in aotgemm/kernels/helpers
    options: tuple[Any, ...]  # for that file's `define`
    archs: tuple[int, ...]
    where: str = field(repr=False)
    size_name: str = ""  # of a second C function, which gives the bytes of its output

    @property
    def symbols(self) -> list[str]:
        return list(filter(None, (self.name, self.size_name)))


@dataclass(frozen=True)
class CustomKernel:
    name: str
    file: Path
    function: str
    signature: tuple[str, ...]
    grid: str
    warps: int
    stages: int
    algos: dict[str, Constants]
    archs: tuple[int, ...]
    where: str = field(repr=False)


@dataclass(frozen=True)
class Spec:
    name: str
    ops: tuple[Op, ...]
    helpers: tuple[HelperUse, ...]
    kernels: tuple[CustomKernel, ...]
    cublas: tuple[int, ...]  # the major versions to stand in for
