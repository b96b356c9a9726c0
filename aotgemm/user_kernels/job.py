"""Has worker processes compile users' kernels, and checks the cubins that come back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, cast

from aotgemm.compile.images import Image, image_of
from aotgemm.compile.pool import compile_all
from aotgemm.errors import warn
from aotgemm.formats.signature import Binding, Constants
from aotgemm.kernels.job import Compiled

# The sizes of the two pointers that Triton appends to every kernel's parameters.
_APPENDED_PARAMETER_SIZES = (8, 8)


@dataclass(frozen=True)
class UserKernelJob:
    """One variant of a user's kernel to compile.

    The user's file may import others. So a job is never cached, and runs in a new process.
    """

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
class UserKernelCompiled(Compiled):
    binding: Binding = Binding((), {})  # noqa: RUF009, as it is frozen
    reassembled: bool = False  # whether it needed the newer ptxas

    def image(self, arch: int, stem: str, what: str) -> Image:
        """Checks the cubin against the parameters that the runtime will pass, and returns it.

        `stem` starts the file's name, and `what` names the variant in an error.
        """
        # A parameter with the hint 1 has become a constant.
        sizes = [parameter.size for parameter in self.binding.parameters if parameter.hint != 1]
        sizes += _APPENDED_PARAMETER_SIZES
        sizes_and_alignments = [(size, size) for size in sizes]
        return image_of(self, arch, sizes_and_alignments, stem, what)


def compile_user_kernels(
    jobs: Mapping[UserKernelJob, str], processes: int
) -> dict[UserKernelJob, UserKernelCompiled]:
    """Compiles the jobs. `jobs` maps each one to the name that errors and warnings call it by."""
    results = {
        job: cast(UserKernelCompiled, result) for job, result in compile_all(jobs, processes)
    }
    for job, name in jobs.items():
        if results[job].reassembled:
            warn(
                f"{name} needs a driver for CUDA 13 (580 or later): ptxas 12.9 let it overwrite "
                f"registers that a running wgmma reads, so it was built with "
                f"{results[job].toolchain}"
            )
    return results
