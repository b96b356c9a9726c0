"""What a variant's header says. The patterns keep a header's text from becoming C code."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from aotgemm.archs import ARCHS
from aotgemm.custom.grid import GridStep
from aotgemm.custom.signature import Parameter
from aotgemm.description import Launch, Needs, Region, Work
from aotgemm.epilogue.program import Layout, Program, Shape
from aotgemm.names import IDENTIFIER
from aotgemm.tuning import GPU_NAME


def _known(arch: int) -> int:
    if arch not in ARCHS:
        raise ValueError(f"sm_{arch} needs a newer aotgemm")
    return arch


Arch = Annotated[int, AfterValidator(_known)]
Identifier = Annotated[str, StringConstraints(pattern=IDENTIFIER, max_length=250)]
FileName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.]*$")]
GpuName = Annotated[str, StringConstraints(pattern=GPU_NAME)]


@dataclass(frozen=True)
class OpRecord:
    library: Identifier
    name: Identifier
    index: int  # its place in the library
    program: Program
    shapes: tuple[Shape, ...]
    layouts: tuple[Layout, ...]
    quantizes: bool = False


@dataclass(frozen=True)
class Kernel:
    file: FileName
    symbol: Identifier
    threads: int
    shared_bytes: int
    registers: int
    stack_bytes: int
    image_bytes: int
    toolchain: str


@dataclass(frozen=True, order=True)
class Tuned:
    """A case in which the variant was measured to be the fastest."""

    gpu: GpuName
    m: int
    n: int
    k: int
    batch: int
    static_weights: bool


@dataclass(frozen=True)
class VariantRecord:
    algo: Identifier
    index: int  # the algo's place in the op
    arch: Arch
    layout: Layout
    needs: Needs
    work: Work
    regions: tuple[Region, ...]
    launches: tuple[tuple[Kernel, Launch], ...]
    tuned: tuple[Tuned, ...]
    promising: tuple[int, ...]  # indexes of the op's shapes for which `tune` should time it

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for kernel, _ in self.launches]


@dataclass(frozen=True)
class CustomRecord:
    """A variant of one of a spec's `kernels`."""

    library: Identifier
    name: Identifier
    index: int
    algo: Identifier
    algo_index: int
    arch: Arch
    parameters: tuple[Parameter, ...]
    grid: tuple[GridStep, ...]
    kernel: Kernel

    @property
    def kernels(self) -> list[Kernel]:
        return [self.kernel]


@dataclass(frozen=True)
class LauncherRecord:
    """What Triton's line leaves out about a variant from `aotgemm compile`."""

    types: tuple[str, ...]
    constants: tuple[str, ...]
    archs: tuple[Arch, ...]
