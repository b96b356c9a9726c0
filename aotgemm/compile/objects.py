"""Fills obj/: every variant's cubins, and the header that describes them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from aotgemm.archs import ARCHS, PTX
from aotgemm.backends.job import Compiled, Job
from aotgemm.compile.cache import Cache
from aotgemm.compile.cubin import parameter_layout, read_cubin
from aotgemm.compile.pool import compile_all
from aotgemm.errors import AotgemmError
from aotgemm.link.directives import header_text
from aotgemm.link.records import Kernel, OpRecord, VariantRecord
from aotgemm.plan.variants import Variant


def write_objects(library: str, variants: Sequence[Variant], folder: Path, processes: int) -> int:
    """Returns the number of kernels that were not in the cache."""
    # The first variant that needs a job's cubin, or its PTX, gives the file its name.
    owners: dict[Job, dict[bool, Variant]] = {}
    for variant in variants:
        for job, _ in variant.recipe.steps:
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
        op, record = _records(library, variant, kernels)
        digest = hashlib.sha256((folder / record.launches[0][0].file).read_bytes())
        (folder / f"{variant.stem}.h").write_text(header_text(op, record, digest.hexdigest()))
    return len(missing)


def _write_image(folder: Path, variant: Variant, job: Job, compiled: Compiled) -> Kernel:
    limit = ARCHS[job.arch].shared_bytes
    if compiled.shared_bytes > limit:
        raise AotgemmError(
            f"{variant} takes {compiled.shared_bytes} bytes of shared memory; the limit is {limit}"
        )
    facts = read_cubin(compiled.cubin, compiled.symbol)
    if facts.parameters != parameter_layout(job.args):
        raise AotgemmError(
            f"{variant}: its cubin's parameters are {facts.parameters} (offset, size), but its "
            f"launch would pass {parameter_layout(job.args)}"
        )
    step = [own for own, _ in variant.recipe.steps].index(job)
    ptx = variant.target.arch == PTX
    name = variant.stem + (f".{step}" if step else "") + (".ptx" if ptx else ".cubin")
    (folder / name).write_bytes(compiled.ptx.encode() if ptx else compiled.cubin)
    return Kernel(
        name,
        compiled.symbol,
        compiled.threads,
        compiled.shared_bytes,
        facts.registers,
        facts.stack_bytes,
        compiled.toolchain,
    )


def _records(
    library: str, variant: Variant, kernels: dict[tuple[Job, bool], Kernel]
) -> tuple[OpRecord, VariantRecord]:
    op, recipe, ptx = variant.op, variant.recipe, variant.target.arch == PTX
    return (
        OpRecord(library, op.name, op.index, op.program, op.shapes, op.layouts, op.quantizes),
        VariantRecord(
            variant.tile.name,
            variant.index,
            *variant.target,
            recipe.needs,
            variant.work,
            recipe.regions,
            tuple((kernels[job, ptx], launch) for job, launch in recipe.steps),
            variant.tuned,
            variant.promising,
        ),
    )
