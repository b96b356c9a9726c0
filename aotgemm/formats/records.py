"""The records that a variant's header holds as JSON. They are all that the linker knows of it.

The linker pastes their names into generated C. So each name has to match a pattern, which keeps a
header from injecting code.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from aotgemm.formats.grid import Instruction
from aotgemm.formats.launch import ARG_LAYOUTS, Launch, Needs, Region
from aotgemm.formats.signature import Parameter
from aotgemm.formats.tuning import GpuName
from aotgemm.formats.work import Work
from aotgemm.ir.archs import ARCHS
from aotgemm.ir.checkpoint import Format
from aotgemm.ir.helper import Helper
from aotgemm.ir.names import IDENTIFIER
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import Layout, Program


def _check_arch(arch: int) -> int:
    if arch not in ARCHS:
        raise ValueError(f"sm_{arch} needs a newer aotgemm")
    return arch


Arch = Annotated[int, AfterValidator(_check_arch)]
Identifier = Annotated[str, StringConstraints(pattern=IDENTIFIER, max_length=250)]
FileName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.]*$")]


def packed_revision(operands: Iterable[Operand]) -> int:
    """Returns the revision of the layout in which these operands' weights are packed.

    The layout can change between releases, so the linker has to know whether an op can read what a
    packer writes. Each weight format has its number in `WeightFormat.revision`.
    """
    revisions = [operand.packing.format.revision for operand in operands if operand.packing]
    return max(revisions, default=1)


@dataclass(frozen=True)
class OpRecord:
    library: Identifier
    name: Identifier
    index: int  # the op's position in the library
    program: Program
    shapes: tuple[Shape, ...]
    layouts: tuple[Layout, ...]
    packed_revision: int = 1  # the layout that it reads; see the function `packed_revision`
    # Its epilogue, as spec/step_text.py spells it. The objects of releases 1 and 2 lack this, and
    # they still have to link beside newer objects of the same op.
    steps: str | None = field(default=None, compare=False)
    # The name of its dtype in the spec, which those objects lack too.
    dtype_name: str | None = field(default=None, compare=False)

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.program.operands


@dataclass(frozen=True)
class HelperRecord:
    library: Identifier
    name: Identifier
    index: int
    helper: Helper
    size_name: Identifier | None = None  # a second C function, which gives its output's bytes
    packed_revision: int = 1  # the layout that it writes, if it is a packer
    # The formats that a packer's kernel can read. A later release's weight format may take more.
    checkpoints: tuple[Format, ...] = ()
    sorted_name: Identifier | None = None  # a packer's C function for act-order, if it has one

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.helper.operands


FunctionRecord = OpRecord | HelperRecord


@dataclass(frozen=True)
class Kernel:
    """One compiled kernel: a cubin or a PTX file beside the header."""

    file: FileName
    symbol: Identifier
    threads: int
    shared_bytes: int
    registers: int
    stack_bytes: int
    image_bytes: int
    toolchain: str
    sha256: str = ""  # the file's hash, which the headers of release 0.1 do not have

    @property
    def oldest_driver(self) -> int:
        """The oldest driver that loads it, as `cuDriverGetVersion` counts: 12010 is CUDA 12.1.

        A cubin needs a driver of its toolchain's major version. PTX needs the minor version too.
        """
        version = re.search(r"CUDA (\d\d)\.(\d\d?)$", self.toolchain)
        major, minor = map(int, version.groups()) if version else (12, 9)
        if self.file.endswith(".ptx"):
            return 1000 * major + 10 * minor
        return 1000 * major


@dataclass(frozen=True, order=True)
class Tuned:
    """A case in which the variant was measured to be the fastest."""

    gpu: GpuName
    m: int
    n: int
    k: int
    batch: int
    static_weights: bool
    relays: bool = False  # see `TuningEntry.relays`


@dataclass(frozen=True)
class VariantRecord:
    algo: Identifier
    index: int  # the algo's position in the op
    arch: Arch
    layout: Layout
    needs: Needs
    regions: tuple[Region, ...]
    launches: tuple[tuple[Kernel, Launch], ...]

    # A helper's variant has none of the fields below.
    work: Work | None = None
    # Variants of an op with the same `sum_order` give the same bits. "" promises nothing.
    sum_order: str = ""
    tuned: tuple[Tuned, ...] = ()
    promising: tuple[int, ...] = ()  # indexes of the op's shapes for which `tune` should time it

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for kernel, _ in self.launches]

    @property
    def oldest_driver(self) -> int:
        versions = [kernel.oldest_driver for kernel in self.kernels]
        if any(_parameter_bytes(launch) > 4096 for _, launch in self.launches):
            versions.append(12010)  # CUDA 12.1 lifted the limit of 4 KB on a kernel's parameters.
        return max(versions)


def _parameter_bytes(launch: Launch) -> int:
    layouts = [ARG_LAYOUTS[arg.kind] for arg in launch.args]
    return sum(size for size, _alignment in layouts)


@dataclass(frozen=True)
class UserKernelRecord:
    """A variant of one of the user's Triton kernels, from a spec's `kernels`."""

    library: Identifier
    name: Identifier
    index: int
    algo: Identifier
    algo_index: int
    arch: Arch
    parameters: tuple[Parameter, ...]
    grid: tuple[Instruction, ...]
    kernel: Kernel

    @property
    def kernels(self) -> list[Kernel]:
        return [self.kernel]

    @property
    def oldest_driver(self) -> int:
        return self.kernel.oldest_driver


@dataclass(frozen=True)
class LauncherRecord:
    """What Triton's line leaves out about a variant from `aotgemm compile`."""

    types: tuple[str, ...]
    constants: tuple[str, ...]
    archs: tuple[Arch, ...]
