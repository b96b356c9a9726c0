"""Fills obj/: every variant's cubins, and the header that describes them."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from aotgemm.compile.cache import Cache
from aotgemm.compile.images import image_of
from aotgemm.compile.pool import compile_all
from aotgemm.formats.directives import header_text
from aotgemm.formats.launch import ARG_LAYOUTS
from aotgemm.formats.records import Kernel, VariantRecord
from aotgemm.ir.archs import PTX
from aotgemm.kernels.job import Compiled, Job
from aotgemm.plan.variants import Variant


def write_objects(variants: Sequence[Variant], folder: Path, processes: int) -> int:
    """Returns the number of kernels that were not in the cache."""
    # The first variant that needs a job's cubin, or its PTX, gives the file its name.
    owners: dict[Job, dict[bool, Variant]] = {}
    for variant in variants:
        for job, _ in variant.recipe.launches:
            owners.setdefault(job, {}).setdefault(variant.target.arch == PTX, variant)

    cache, missing = Cache(), {}
    kernels: dict[tuple[Job, bool], Kernel] = {}

    def write(job: Job, compiled: Compiled) -> None:
        for ptx, variant in owners[job].items():
            kernels[job, ptx] = _write_image(folder, variant, job, compiled)

    for job, own in owners.items():
        if compiled := cache.get(job):
            write(job, compiled)
        else:
            missing[job] = str(next(iter(own.values())))
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not missing) as progress:
        task = progress.add_task("Compiling", total=len(missing))
        for job, compiled in compile_all(missing, processes):
            cache.put(job, compiled)
            write(job, compiled)
            progress.advance(task)

    for variant in variants:
        text = header_text(variant.function, _record(variant, kernels))
        (folder / f"{variant.stem}.h").write_text(text)
    return len(missing)


def _write_image(folder: Path, variant: Variant, job: Job, compiled: Compiled) -> Kernel:
    number = [own for own, _ in variant.recipe.launches].index(job)
    stem = f"{variant.stem}.{number}" if number else variant.stem
    parameters = [ARG_LAYOUTS[arg.kind] for arg in job.args]
    kernel, content = image_of(
        compiled, variant.target.arch, parameters, stem, f"{variant.where}: {variant}"
    )
    (folder / kernel.file).write_bytes(content)
    return kernel


def _record(variant: Variant, kernels: dict[tuple[Job, bool], Kernel]) -> VariantRecord:
    recipe, ptx = variant.recipe, variant.target.arch == PTX
    return VariantRecord(
        variant.algo,
        variant.index,
        *variant.target,
        recipe.needs,
        recipe.regions,
        tuple((kernels[job, ptx], launch) for job, launch in recipe.launches),
        recipe.work,
        recipe.sum_order,
        variant.tuned,
        variant.promising,
    )
