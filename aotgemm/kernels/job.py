"""Defines the data that passes between the planner, the kernels and the compile workers.

A family or a helper describes each variant with a `Recipe`, which has a `Job` for each kernel. A
worker turns a `Job` into a `Compiled`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

from aotgemm.formats.launch import Arg, Launch, Needs, Region
from aotgemm.formats.work import Work
from aotgemm.ir.helper import Helper


@dataclass(frozen=True)
class Job:
    """Everything that decides a cubin, apart from the kernels' source and the compilers."""

    isolated: ClassVar[bool] = False  # whether it needs a worker to itself
    compiler: Literal["triton", "cute"]
    module: str  # a worker imports this module, and calls its `compile_job`
    kernel: str
    arch: int
    args: tuple[Arg, ...]
    details: tuple[Any, ...]  # only that module reads these; a GEMM's are its tile and its program


@dataclass(frozen=True)
class Recipe:
    """A variant before it is compiled: its launches in order, each with its kernel's job."""

    launches: tuple[tuple[Job, Launch], ...]
    regions: tuple[Region, ...]
    needs: Needs
    work: Work | None = None  # a helper has none
    # Variants of an op that have the same sum order give the same bits. "" matches no other.
    sum_order: str = ""


@dataclass(frozen=True)
class Compiled:
    """A compiled kernel, with what its launch has to provide."""

    cubin: bytes
    symbol: str
    threads: int
    shared_bytes: int
    toolchain: str
    ptx: str = ""  # kept only for sm_80


class HelperModule(Protocol):
    """The interface of a file in kernels/helpers, which also has its kernels and `compile_job`."""

    def define(self, *options: Any) -> Helper:
        """Returns the helper's operands and C parameters, for the options that a spec gives."""

    def recipes(self, helper: Helper, arch: int) -> dict[str, Recipe]:
        """Returns the variants by algo name. A call gets the first whose needs it meets."""
