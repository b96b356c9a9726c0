"""The command `aotgemm compile`, which makes a header and a C file from a user's kernel.

The C file is a *launcher*: one variant's cubins, and a function that launches them.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from aotgemm.compile.pool import default_processes
from aotgemm.errors import InputError
from aotgemm.formats.directives import directive_lines
from aotgemm.formats.grid import parse_grid
from aotgemm.formats.records import LauncherRecord, UserKernelRecord
from aotgemm.formats.signature import Binding, as_name_part, split_signature
from aotgemm.formats.suffix import spell_suffix
from aotgemm.ir.archs import PTX, arch_name, compiled_for
from aotgemm.ir.names import check_name
from aotgemm.link.render import amalgamated, render
from aotgemm.link.tables import user_kernel_tables
from aotgemm.system.outputs import write_together
from aotgemm.user_kernels.job import UserKernelCompiled, UserKernelJob, compile_user_kernels

DEFAULT_ARCHS = (80, 90, PTX)


@dataclass(frozen=True)
class Request:
    """The command's arguments."""

    path: Path
    kernel_name: str
    signature: str
    grid: str
    archs: Sequence[int]
    num_warps: int
    num_stages: int
    out_name: str | None
    out_path: Path | None


def compile_launcher(request: Request) -> list[Path]:
    """Writes the header and the C file, and returns their paths."""
    name = request.out_name or request.kernel_name
    try:
        check_name(name.lstrip("_"), 200)
    except ValueError as error:
        raise InputError(f"--out-name: {error}") from None
    archs = sorted(set(request.archs) or DEFAULT_ARCHS)
    signature = split_signature(request.signature)
    compiled_by_arch = _compile_for_archs(request, signature, archs)
    binding = compiled_by_arch[archs[0]].binding

    # These names have the form that Triton's compile.py gives them.
    options = f"warps{request.num_warps}xstages{request.num_stages}"
    constants = "x".join(as_name_part(value) for value in binding.constants.values())
    algo_info = f"{constants}_{options}"
    digest = hashlib.sha256(repr((signature, options, archs)).encode()).hexdigest()[:8]
    hints = [parameter.hint for parameter in binding.parameters]
    name_ending = f"{digest}_{spell_suffix(hints)}"

    records = []
    images = {}
    for arch, compiled in compiled_by_arch.items():
        image = compiled.image(arch, arch_name(arch), _name_in_errors(request, arch))
        images[image.kernel.file] = image.content
        record = UserKernelRecord(
            library=name,
            name=f"{name}_{name_ending}",
            index=0,
            algo="only",
            algo_index=0,
            arch=arch,
            parameters=binding.parameters,
            # The grid may use a constant whose default depends on the target.
            grid=parse_grid(request.grid, compiled.binding),
            kernel=image.kernel,
        )
        records.append(record)

    (kernel,) = user_kernel_tables(records)
    directives = directive_lines(_launcher_record(binding, archs))
    header = render("launcher.h.j2", kernel=kernel, algo_info=algo_info, directives=directives)
    runtime = amalgamated("runtime/standalone.c")
    source = render("launcher.c.j2", kernel=kernel, images=images, runtime=runtime)
    base = request.out_path or Path(name)
    texts = {
        base.with_suffix(f".{name_ending}.h"): header,
        base.with_suffix(f".{name_ending}.c"): source,
    }
    write_together(texts)
    return list(texts)


def _compile_for_archs(
    request: Request, signature: tuple[str, ...], archs: Sequence[int]
) -> dict[int, UserKernelCompiled]:
    """Compiles the kernel for each arch, and checks that all of them take the same parameters."""
    jobs = {
        arch: UserKernelJob(
            file=request.path.resolve(),
            function=request.kernel_name,
            signature=signature,
            constants=(),
            warps=request.num_warps,
            stages=request.num_stages,
            arch=compiled_for(arch),
        )
        for arch in archs
    }
    job_names = {job: _name_in_errors(request, arch) for arch, job in jobs.items()}
    results = compile_user_kernels(job_names, default_processes())
    parameters = results[jobs[archs[0]]].binding.parameters
    if any(result.binding.parameters != parameters for result in results.values()):
        raise InputError(f"{request.kernel_name} has other parameters on other targets")
    return {arch: results[job] for arch, job in jobs.items()}


def _name_in_errors(request: Request, arch: int) -> str:
    return f"{request.kernel_name} for {arch_name(compiled_for(arch))}"


def _launcher_record(binding: Binding, archs: Sequence[int]) -> LauncherRecord:
    return LauncherRecord(
        types=tuple(parameter.type for parameter in binding.parameters),
        constants=tuple(ascii(value) for value in binding.constants.values()),
        archs=tuple(archs),
    )
