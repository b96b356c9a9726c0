"""A spec with its groups, defaults and short forms resolved."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from aotgemm.formats.signature import Constants
from aotgemm.ir.program import Layout, Program, Shape
from aotgemm.spec.schema import TileEntry
from aotgemm.formats.tuning import Entry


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
    layouts: tuple[Layout, ...]
    tiles: Literal["auto", "all"] | tuple[ListedTile, ...]
    shapes: tuple[Shape, ...]
    fallback: bool
    tuned: tuple[Entry, ...]
    where: str = field(repr=False)
    quantizes: bool = False  # it is NAME_quantize_DTYPE, and no GEMM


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
    kernels: tuple[CustomKernel, ...]
