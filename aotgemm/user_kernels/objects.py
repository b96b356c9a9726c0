"""Compiles a spec's `kernels`, and writes a cubin and a header for each variant into obj/."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from aotgemm.errors import InputError
from aotgemm.formats.directives import user_kernel_header_text
from aotgemm.formats.grid import parse_grid
from aotgemm.formats.records import UserKernelRecord
from aotgemm.ir.archs import arch_name, compiled_for
from aotgemm.spec.model import Spec, UserKernel
from aotgemm.user_kernels.job import UserKernelCompiled, UserKernelJob, compile_user_kernels


@dataclass(frozen=True)
class _Variant:
    kernel: UserKernel
    kernel_index: int
    algo: str
    algo_index: int
    arch: int

    @property
    def job(self) -> UserKernelJob:
        return UserKernelJob(
            file=self.kernel.file,
            function=self.kernel.function,
            signature=self.kernel.signature,
            constants=self.kernel.algos[self.algo],
            warps=self.kernel.warps,
            stages=self.kernel.stages,
            arch=compiled_for(self.arch),
        )


def write_user_kernel_objects(spec: Spec, folder: Path, processes: int) -> int:
    """Writes the files into `folder`, and returns the number of kernels that were compiled."""
    variants = list(_variants(spec))
    job_names = {
        variant.job: f"{variant.algo} of {variant.kernel.name} ({variant.kernel.where})"
        for variant in variants
    }
    results = compile_user_kernels(job_names, processes)
    for variant in variants:
        _write_variant(folder, spec.name, variant, results[variant.job])
    return len(results)


def _variants(spec: Spec) -> Iterator[_Variant]:
    for kernel_index, kernel in enumerate(spec.kernels):
        for algo_index, algo in enumerate(kernel.algos):
            for arch in kernel.archs:
                yield _Variant(kernel, kernel_index, algo, algo_index, arch)


def _write_variant(
    folder: Path, library: str, variant: _Variant, compiled: UserKernelCompiled
) -> None:
    kernel = variant.kernel
    try:
        grid = parse_grid(kernel.grid, compiled.binding)
    except InputError as error:
        raise InputError(f"{kernel.where}: {error}") from None
    target = arch_name(variant.arch)
    stem = f"{kernel.name}.{variant.algo}.{target}"
    name_in_errors = f"{kernel.where}: {variant.algo} of {kernel.name} for {target}"
    image = compiled.image(variant.arch, stem, name_in_errors)
    (folder / image.kernel.file).write_bytes(image.content)
    record = UserKernelRecord(
        library=library,
        name=kernel.name,
        index=variant.kernel_index,
        algo=variant.algo,
        algo_index=variant.algo_index,
        arch=variant.arch,
        parameters=compiled.binding.parameters,
        grid=grid,
        kernel=image.kernel,
    )
    (folder / f"{stem}.h").write_text(user_kernel_header_text(record))
