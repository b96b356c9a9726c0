"""A user's kernel from its source to its checked cubins."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, cast

from aotgemm.backends.job import Compiled
from aotgemm.compile.images import Image, image_of
from aotgemm.compile.pool import compile_all
from aotgemm.custom.signature import Binding, Constant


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

    def image(self, arch: int, stem: str, what: str) -> Image:
        sizes = [each.size for each in self.binding.parameters if each.hint != 1]
        hidden = (8, 8)  # Triton appends two pointers
        return image_of(self, arch, [(size, size) for size in (*sizes, *hidden)], stem, what)


def compile_custom(
    jobs: Mapping[CustomJob, str], processes: int
) -> dict[CustomJob, CustomCompiled]:
    """`jobs` maps each job to its name in an error."""
    return {job: cast(CustomCompiled, result) for job, result in compile_all(jobs, processes)}
