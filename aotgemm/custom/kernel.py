"""A user's kernel from its source to its checked cubins."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from aotgemm.archs import ARCHS, arch_name
from aotgemm.backends.job import Compiled
from aotgemm.compile.cubin import packed, read_cubin
from aotgemm.compile.pool import compile_all
from aotgemm.custom.signature import Binding, Constant
from aotgemm.errors import AotgemmError
from aotgemm.link.records import Kernel


@dataclass(frozen=True)
class CustomJob:
    """These are never cached: the file may import others."""

    backend: ClassVar[str] = "custom"
    file: Path
    function: str
    signature: tuple[str, ...]
    constants: tuple[tuple[str, Constant], ...]
    warps: int
    stages: int
    arch: int


@dataclass(frozen=True)
class CustomCompiled(Compiled):
    binding: Binding = Binding((), {})  # noqa: RUF009, as it is frozen

    def kernel(self, file: str) -> Kernel:
        facts = read_cubin(self.cubin, self.symbol)
        sizes = self.threads, self.shared_bytes, facts.registers, facts.stack_bytes
        return Kernel(file, self.symbol, *sizes, self.toolchain)


def compile_custom(
    jobs: Mapping[CustomJob, str], processes: int
) -> dict[CustomJob, CustomCompiled]:
    """`jobs` maps each job to its name in an error."""
    results = {}
    for job, compiled in compile_all(jobs, processes):
        assert isinstance(compiled, CustomCompiled)
        limit = ARCHS[job.arch].shared_bytes
        if compiled.shared_bytes > limit:
            raise AotgemmError(
                f"{jobs[job]} takes {compiled.shared_bytes} bytes of shared memory; "
                f"{arch_name(job.arch)}'s limit is {limit}"
            )
        sizes = [each.size for each in compiled.binding.parameters if each.hint != 1]
        passed = packed([(size, size) for size in (*sizes, 8, 8)])  # and two hidden pointers
        if passed != read_cubin(compiled.cubin, compiled.symbol).parameters:
            raise AotgemmError(f"{jobs[job]}: its cubin takes other parameters than its signature")
        results[job] = compiled
    return results
