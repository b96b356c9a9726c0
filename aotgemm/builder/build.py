"""The command `aotgemm build`: it reads a spec, then plans, compiles, links and installs it."""

import hashlib
import importlib.metadata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from aotgemm.builder.build_folder import BuildFolder
from aotgemm.compile.cache import compiler_versions, digest_of
from aotgemm.cublas.services import find_services
from aotgemm.errors import warn
from aotgemm.ir.archs import arch_name
from aotgemm.link import fatbin
from aotgemm.plan.size import check_size
from aotgemm.spec.model import Spec
from aotgemm.spec.resolve import read_spec
from aotgemm.system.toolchain import PACKAGE, TEMPLATES, target_settings


@dataclass(frozen=True)
class Built:
    library: Path  # the shared library
    compiled: int | None  # how many kernels were not in the cache; None if nothing had changed


@dataclass(frozen=True)
class DryRun:
    lines: list[str]  # one for each variant
    summary: str  # the count of kernels, and the estimates of size and time


def build(
    spec_file: Path,
    output: Path | None = None,
    processes: int | None = None,
    max_variants: int | None = None,
) -> Built:
    spec = read_spec(spec_file)
    check_size(spec, max_variants)
    folder = BuildFolder(output or Path("build") / spec.name)
    library = folder.path / "lib" / f"lib{spec.name}.so"
    fingerprint = _fingerprint(spec)
    # The file of a user's kernel may import others, which the fingerprint does not cover.
    if not spec.kernels and folder.is_current(fingerprint):
        return Built(library, compiled=None)

    # These imports are slow. A refused spec, or a build with nothing to do, should not wait.
    from aotgemm.builder.clashes import check_clashes
    from aotgemm.compile.objects import write_objects
    from aotgemm.compile.pool import default_processes
    from aotgemm.cublas.libraries import link_cublas
    from aotgemm.link.library import link
    from aotgemm.plan.variants import plan
    from aotgemm.user_kernels.objects import write_user_kernel_objects

    check_clashes(spec)
    _warn_if_nothing_is_served(spec_file, spec)
    variants = plan(spec)
    processes = processes or default_processes()
    with folder.locked(), folder.staging() as staged:
        folder.refuse_another_library(spec.name)
        (staged / "obj").mkdir()
        compiled = write_user_kernel_objects(spec, staged / "obj", processes)
        compiled += write_objects(variants, staged / "obj", processes)
        link(staged, spec.compression, spec.version)
        if spec.cublas:
            link_cublas(staged, spec.cublas)
        folder.publish(staged, fingerprint)
    return Built(library, compiled)


def list_variants(spec_file: Path, max_variants: int | None) -> list[str]:
    """Returns a line for each variant that a build would have."""
    return dry_run(spec_file, max_variants=max_variants).lines


def dry_run(
    spec_file: Path, processes: int | None = None, max_variants: int | None = None
) -> DryRun:
    spec = read_spec(spec_file)
    check_size(spec, max_variants)
    from aotgemm.builder.clashes import check_clashes
    from aotgemm.builder.estimate import estimate
    from aotgemm.compile.pool import default_processes
    from aotgemm.plan.variants import plan

    check_clashes(spec)
    variants = plan(spec)
    lines = [
        f"{variant.function.name} {variant.index} {variant.algo} {variant.target}"
        for variant in variants
    ]
    lines += _lines_of_user_kernels(spec)
    summary = str(estimate(spec, variants, processes or default_processes()))
    return DryRun(lines, summary)


def _lines_of_user_kernels(spec: Spec) -> Iterator[str]:
    for kernel in spec.kernels:
        for index, algo in enumerate(kernel.algos):
            for arch in kernel.archs:
                yield f"{kernel.name} {index} {algo} {arch_name(arch)}"


def _warn_if_nothing_is_served(spec_file: Path, spec: Spec) -> None:
    if spec.cublas and not find_services((op.name, op.program, op.layouts) for op in spec.ops):
        warn(f"{spec_file}: cublas: none of its ops computes what a call of cuBLAS does")


def _fingerprint(spec: Spec) -> str:
    """Digests what decides a build: the spec, aotgemm itself, and the compilers and their flags."""
    templates = [path for path in TEMPLATES.rglob("*") if path.is_file()]
    sources = [*PACKAGE.rglob("*.py"), *templates]
    compilers = [compiler_versions("triton"), compiler_versions("cute")]
    compressors = [wheel.version for wheel in importlib.metadata.distributions(name=fatbin.WHEEL)]
    inputs = [spec, digest_of(sources), compilers, compressors, target_settings()]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()
