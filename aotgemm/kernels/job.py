"""What a compile worker is asked for, and what it answers."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from aotgemm.formats.launch import Arg, Launch, Needs, Region
from aotgemm.ir.program import Program
from aotgemm.formats.tile import Backend, Tile


@dataclass(frozen=True)
class Job:
    """All that decides a cubin, apart from the kernels' source and the compilers."""

    isolated: ClassVar[bool] = False
    backend: Backend
    kernel: Literal["gemm", "sum_splits", "finish_rows", "quantize_rows", "quantize_blocks"]
    arch: int
    args: tuple[Arg, ...]
    tile: Tile | None = None
    program: Program | None = None
    reduction: tuple[str, int, int] | None = None  # its kind, and a block's rows and pieces


@dataclass(frozen=True)
class Recipe:
    """A variant before it is compiled: its launches in order, each with its kernel's job."""

    steps: tuple[tuple[Job, Launch], ...]
    regions: tuple[Region, ...]
    needs: Needs


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    symbol: str
    threads: int
    shared_bytes: int
    toolchain: str
    ptx: str = ""  # kept only for sm_80
