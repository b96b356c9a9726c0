"""`aotgemm compile`: one variant of a user's kernel, as a header and a C file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from aotgemm.compile.pool import default_processes
from aotgemm.errors import InputError
from aotgemm.formats.directives import directive_lines
from aotgemm.formats.grid import parse_grid
from aotgemm.formats.records import CustomRecord, LauncherRecord
from aotgemm.formats.signature import spelled, split_signature
from aotgemm.formats.suffix import spell_suffix
from aotgemm.ir.archs import PTX, arch_name, compiled_for
from aotgemm.ir.names import check_name
from aotgemm.link.render import amalgamated, render
from aotgemm.link.tables import custom_tables
from aotgemm.system.outputs import write_together
from aotgemm.user_kernels.job import CustomJob, compile_custom

DEFAULT_ARCHS = (80, 90, PTX)


@dataclass(frozen=True)
class Request:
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
    name, archs = request.out_name or request.kernel_name, sorted({*request.archs} or DEFAULT_ARCHS)
    try:
        check_name(name.lstrip("_"), 200)
    except ValueError as error:
        raise InputError(f"--out-name: {error}") from None
    items = split_signature(request.signature)
    source = (request.path.resolve(), request.kernel_name, items, ())
    options = (request.num_warps, request.num_stages)
    jobs = {arch: CustomJob(*source, *options, compiled_for(arch)) for arch in archs}
    names = {job: f"{request.kernel_name} for {arch_name(job.arch)}" for job in jobs.values()}
    results = compile_custom(names, default_processes())
    binding = results[jobs[archs[0]]].binding
    parameters = binding.parameters
    if any(result.binding.parameters != parameters for result in results.values()):
        raise InputError(f"{request.kernel_name} has other parameters on other targets")

    # The algo's name is the one that Triton's own tool gives it.
    meta = "warps{}xstages{}".format(*options)
    algo = f"{'x'.join(map(spelled, binding.constants.values()))}_{meta}"
    digest = hashlib.sha256(repr((items, meta, archs)).encode()).hexdigest()[:8]
    ending = f"{digest}_{spell_suffix([each.hint for each in parameters])}"
    symbol, records, images = f"{name}_{ending}", [], {}
    for arch, job in jobs.items():
        kernel, content = results[job].image(arch, arch_name(arch), names[job])
        grid = parse_grid(request.grid, results[job].binding)  # a default may follow the target
        records.append(CustomRecord(name, symbol, 0, "only", 0, arch, parameters, grid, kernel))
        images[kernel.file] = content
    types = tuple(each.type for each in parameters)
    values = {
        "kernel": custom_tables(records)[0],
        "algo": algo,
        "images": images,
        "directives": directive_lines(
            LauncherRecord(types, tuple(map(ascii, binding.constants.values())), tuple(archs))
        ),
        "runtime": amalgamated("runtime/standalone.c"),
    }
    base = request.out_path or Path(name)
    texts = {
        base.with_suffix(f".{ending}.{kind}"): render(f"launcher.{kind}.j2", **values)
        for kind in "hc"
    }
    write_together(texts)
    return list(texts)
