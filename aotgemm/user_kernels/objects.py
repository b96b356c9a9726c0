"""Adds a spec's `kernels` to obj/."""

from itertools import product
from pathlib import Path

from aotgemm.errors import InputError
from aotgemm.formats.directives import custom_header_text
from aotgemm.formats.grid import parse_grid
from aotgemm.formats.records import CustomRecord
from aotgemm.ir.archs import arch_name, compiled_for
from aotgemm.spec.model import CustomKernel, Spec
from aotgemm.user_kernels.job import CustomJob, compile_custom


def _job(kernel: CustomKernel, algo: str, arch: int) -> CustomJob:
    source = (kernel.file, kernel.function, kernel.signature, kernel.algos[algo])
    return CustomJob(*source, kernel.warps, kernel.stages, compiled_for(arch))


def write_custom_objects(spec: Spec, folder: Path, processes: int) -> int:
    """Returns the number of kernels that were compiled."""
    variants = [
        (index, kernel, algo, arch)
        for index, kernel in enumerate(spec.kernels)
        for algo, arch in product(kernel.algos, kernel.archs)
    ]
    names = {
        _job(kernel, algo, arch): f"{algo} of {kernel.name} ({kernel.where})"
        for _, kernel, algo, arch in variants
    }
    results = compile_custom(names, processes)
    for index, kernel, algo, arch in variants:
        compiled = results[_job(kernel, algo, arch)]
        try:
            grid = parse_grid(kernel.grid, compiled.binding)
        except InputError as error:
            raise InputError(f"{kernel.where}: {error}") from None
        stem = f"{kernel.name}.{algo}.{arch_name(arch)}"
        image = compiled.image(
            arch, stem, f"{kernel.where}: {algo} of {kernel.name} for {arch_name(arch)}"
        )
        (folder / image.kernel.file).write_bytes(image.content)
        record = CustomRecord(
            *(spec.name, kernel.name, index, algo, list(kernel.algos).index(algo), arch),
            *(compiled.binding.parameters, grid, image.kernel),
        )
        (folder / f"{stem}.h").write_text(custom_header_text(record))
    return len(results)
