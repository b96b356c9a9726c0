"""A user's kernel from its source to its checked cubins."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, cast

from aotgemm.compile.images import Image, image_of
from aotgemm.compile.pool import compile_all
from aotgemm.errors import warn
from aotgemm.formats.signature import Binding, Constants
from aotgemm.kernels.job import Compiled


@dataclass(frozen=True)
class CustomJob:
    """The file may import others. So these are never cached, and each has a process of its own."""

    compiler: ClassVar[str] = "triton"
    module: ClassVar[str] = "aotgemm.user_kernels.compiler"
    isolated: ClassVar[bool] = True
    file: Path
    function: str
    signature: tuple[str, ...]
    constants: Constants
    warps: int
    stages: int
    arch: int


@dataclass(frozen=True)
class CustomCompiled(Compiled):
    binding: Binding = Binding((), {})  # noqa: RUF009, as it is frozen
    reassembled: bool = False  # by the newer ptxas

    def image(self, arch: int, stem: str, what: str) -> Image:
        sizes = [each.size for each in self.binding.parameters if each.hint != 1]
        hidden = (8, 8)  # Triton appends two pointers
        return image_of(self, arch, [(size, size) for size in (*sizes, *hidden)], stem, what)


def compile_custom(
    jobs: Mapping[CustomJob, str], processes: int
) -> dict[CustomJob, CustomCompiled]:
    """`jobs` maps each job to its name in an error."""
    results = {job: cast(CustomCompiled, result) for job, result in compile_all(jobs, processes)}
    for job, name in jobs.items():
        if results[job].reassembled:
            warn(
                f"{name} needs a driver for CUDA 13 (580 or later): ptxas 12.9 let it overwrite "
                f"registers that a running wgmma reads, so it was built with "
                f"{results[job].toolchain}"
            )
    return results
