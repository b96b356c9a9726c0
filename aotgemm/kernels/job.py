"""What a family or a helper says of a variant, and what a compile worker makes of that."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

from aotgemm.formats.launch import Arg, Launch, Needs, Region, Work
from aotgemm.ir.helper import Helper


@dataclass(frozen=True)
class Job:
    """All that decides a cubin, apart from the kernels' source and the compilers."""

    isolated: ClassVar[bool] = False
    compiler: Literal["triton", "cute"]
    module: str  # whose `compile_job` a worker calls
    kernel: str
    arch: int
    args: tuple[Arg, ...]
    details: tuple[Any, ...]  # for that module; a GEMM's are its tile and its program


@dataclass(frozen=True)
class Recipe:
    """A variant before it is compiled: its launches in order, each with its kernel's job."""

    launches: tuple[tuple[Job, Launch], ...]
    regions: tuple[Region, ...]
    needs: Needs
    work: Work | None = None  # a helper has none
    sum_order: str = ""  # variants of an op with the same one give the same bits; "" is like none


@dataclass(frozen=True)
class Compiled:
    cubin: bytes
    symbol: str
    threads: int
    shared_bytes: int
    toolchain: str
    ptx: str = ""  # kept only for sm_80


class HelperModule(Protocol):
    """A file in kernels/helpers. It also has the kernels, and `compile_job`."""

    def define(self, *options: Any) -> Helper: ...

    def recipes(self, helper: Helper, arch: int) -> dict[str, Recipe]:
        """By algo name. The runtime takes the first whose needs a call meets."""
