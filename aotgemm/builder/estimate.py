"""Estimates the size of a library and the time of its build, without compiling anything.

The constants were fitted to builds of the shipped specs, on an AMD EPYC.
"""

from collections.abc import Sequence
from typing import NamedTuple

from aotgemm.compile.cache import Cache
from aotgemm.formats.compression import Compression
from aotgemm.formats.work import Work
from aotgemm.ir.archs import PTX
from aotgemm.kernels.job import Job
from aotgemm.plan.variants import Variant
from aotgemm.spec.model import Spec

# A kernel's bytes with the default compression, by its compiler. Each of the epilogue's operations
# adds to them.
_GEMM_BYTES = {"cute": 7800, "triton": 12800}
_OPERATION_BYTES = {"cute": 215, "triton": 90}
# Only the Hopper kernel grows much with these two features.
_FLEX_BYTES = 3500
_GROUPED_BYTES = 4200
# A helper's kernel, one of the user's, or the second launch of a row reduction.
_OTHER_KERNEL_BYTES = 6000

_RELATIVE_SIZE: dict[Compression, float] = {"none": 2.6, "default": 1.0, "smallest": 0.7}
_RELATIVE_SIZE_OF_PLAIN_PTX = 5.0

_RUNTIME_BYTES = 90_000
_VARIANT_BYTES = 1500  # its rows in the C tables, and in the manifest that the library embeds

_KERNEL_SECONDS = 0.8
_CONVERTING_KERNEL_SECONDS = 1.25  # one that unpacks its weights
# Planning and linking use one core, whatever is in the cache.
_FIXED_SECONDS = 3.0
_VARIANT_SECONDS = 0.02


class Estimate(NamedTuple):
    kernels: int  # the cubins and PTX files in the library
    library_bytes: float
    seconds: float  # with the cache as it is now
    seconds_without_cache: float
    processes: int

    def __str__(self) -> str:
        kernels = "1 kernel" if self.kernels == 1 else f"{self.kernels} kernels"
        return (
            f"{kernels}, about {self.library_bytes / 1e6:.1f} MB. With -j {self.processes}, the "
            f"build takes about {_duration(self.seconds)}, or "
            f"{_duration(self.seconds_without_cache)} with an empty cache."
        )


class _PlannedKernel(NamedTuple):
    """Variants share a kernel if they have the same job. A job can give both a cubin and PTX."""

    job: Job
    is_ptx: bool


def estimate(spec: Spec, variants: Sequence[Variant], processes: int) -> Estimate:
    works = _works_of_kernels(variants)
    user_kernels = sum(len(kernel.algos) * len(kernel.archs) for kernel in spec.kernels)
    variant_count = len(variants) + user_kernels

    library_bytes: float = _RUNTIME_BYTES + _VARIANT_BYTES * variant_count
    library_bytes += user_kernels * _OTHER_KERNEL_BYTES * _RELATIVE_SIZE[spec.compression]
    for kernel, work in works.items():
        library_bytes += _embedded_bytes(kernel, work, spec.compression)

    job_seconds = {kernel.job: _compile_seconds(work) for kernel, work in works.items()}
    cache = Cache()
    uncached_seconds = [seconds for job, seconds in job_seconds.items() if not cache.has(job)]
    # Only running a user's file tells whether its kernels are cached, so they count as not cached.
    user_seconds = [_KERNEL_SECONDS] * user_kernels
    serial_seconds = _FIXED_SECONDS + _VARIANT_SECONDS * variant_count

    def build_seconds(compile_seconds: list[float]) -> float:
        return serial_seconds + sum(compile_seconds + user_seconds) / processes

    return Estimate(
        kernels=len(works) + user_kernels,
        library_bytes=library_bytes,
        seconds=build_seconds(uncached_seconds),
        seconds_without_cache=build_seconds(list(job_seconds.values())),
        processes=processes,
    )


def _works_of_kernels(variants: Sequence[Variant]) -> dict[_PlannedKernel, Work | None]:
    """Returns each distinct kernel with its work. Only a GEMM, an op's first launch, has one."""
    works = {}
    for variant in variants:
        for index, (job, _launch) in enumerate(variant.recipe.launches):
            kernel = _PlannedKernel(job, is_ptx=variant.target.arch == PTX)
            works[kernel] = variant.recipe.work if index == 0 else None
    return works


def _embedded_bytes(kernel: _PlannedKernel, work: Work | None, compression: Compression) -> float:
    compressed = _gemm_bytes(kernel.job.compiler, work) if work else _OTHER_KERNEL_BYTES
    if kernel.is_ptx and compression == "none":
        return compressed * _RELATIVE_SIZE_OF_PLAIN_PTX
    return compressed * _RELATIVE_SIZE[compression]


def _gemm_bytes(compiler: str, work: Work) -> int:
    size = _GEMM_BYTES[compiler] + _OPERATION_BYTES[compiler] * work.operations
    if work.m_step:
        size += _FLEX_BYTES
    if work.grouped and compiler == "cute":
        size += _GROUPED_BYTES
    return size


def _compile_seconds(work: Work | None) -> float:
    converts = work is not None and work.conversion_instructions > 0
    return _CONVERTING_KERNEL_SECONDS if converts else _KERNEL_SECONDS


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.1f} minutes"
