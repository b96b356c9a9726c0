"""A spec as the rest of aotgemm sees it, with its groups, defaults and short forms resolved.

Each `where` is the "file:line" that an error should point at. It is left out of the repr, because
a build's fingerprint hashes that, and moving a line should not cause a new build.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from aotgemm.formats.compression import Compression
from aotgemm.formats.signature import Constants
from aotgemm.formats.tile import Backend, TileRequest
from aotgemm.formats.tuning import TuningEntry
from aotgemm.ir.operand import Shape
from aotgemm.ir.program import Layout, Program


@dataclass(frozen=True)
class ListedTile:
    """A tile that the spec lists under `tiles`."""

    backend: Backend
    request: TileRequest
    where: str = field(repr=False)


@dataclass(frozen=True)
class Op:
    """One epilogue in one dtype, which becomes one C function."""

    name: str
    program: Program
    archs: tuple[int, ...]
    layouts: tuple[Layout, ...]
    tiles: Literal["auto", "all"] | tuple[ListedTile, ...]
    tile_budgets: dict[int, int]  # the most tiles that `auto` may take, for each arch with a limit
    backends: tuple[Backend, ...]  # those that `auto` and `all` may take tiles from
    shapes: tuple[Shape, ...]
    fallback: bool
    tuned: tuple[
        TuningEntry, ...
    ]  # the tuning file's entries for this op, its archs and its layouts
    where: str = field(repr=False)
    steps: str | None = None  # its epilogue, as step_text.py spells it
    dtype_name: str | None = None


@dataclass(frozen=True)
class HelperUse:
    """A helper that the spec asks for, or that comes with one of its dtypes."""

    name: str
    kind: str  # the name of its file in aotgemm/kernels/helpers
    options: tuple[Any, ...]  # the arguments of that file's `define`
    archs: tuple[int, ...]
    where: str = field(repr=False)
    size_name: str = ""  # the name of a second C function, which gives its output's size in bytes

    @property
    def symbols(self) -> list[str]:
        return [self.name, self.size_name] if self.size_name else [self.name]


@dataclass(frozen=True)
class UserKernel:
    """One of the user's Triton kernels, from the spec's `kernels`."""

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
    kernels: tuple[UserKernel, ...]
    cublas: tuple[int, ...]  # the major versions of cuBLAS to build a stand-in for
    compression: Compression = "default"
    version: str | None = None  # the library's own, as MAJOR.MINOR.PATCH
