"""Estimates the size of a library and the time of its build, without compiling anything.

The constants were fitted to builds of the shipped specs, on an AMD EPYC.
"""

from collections.abc import Sequence
from typing import NamedTuple

from aotgemm.compile.cache import Cache
from aotgemm.formats.compression import Compression, compression_for
from aotgemm.formats.records import HelperRecord
from aotgemm.formats.work import Work
from aotgemm.ir.archs import PTX, has_fp8
from aotgemm.kernels.job import Job
from aotgemm.plan.variants import Variant
from aotgemm.spec.model import Spec

# A kernel's bytes in LZ4, by its compiler. Each of the epilogue's operations adds to them.
_GEMM_BYTES = {"cute": 7800, "triton": 12800}
_OPERATION_BYTES = {"cute": 215, "triton": 90}
_FALLBACK_BYTES = 10800  # in the place of _GEMM_BYTES, for an op's fallback
# Only the Hopper kernel grows much with these two features.
_FLEX_BYTES = 3500
_GROUPED_BYTES = 4200
# Either compiler's main loop grows if it unpacks its weights.
_UNPACKING_BYTES = {"cute": 3400, "triton": 1500}
# With fp8 activations, a kernel's main loop grows if it converts packed weights to fp8. It grows
# more on a GPU without fp8, where it converts both factors. A fallback's small tile hardly grows.
_CONVERSION_TO_FP8_BYTES = {"cute": 3500, "triton": 4500}
_CONVERSION_FROM_FP8_BYTES = 14000
_PACKER_BYTES = 24000
# Another helper's kernel, one of the user's, or the second launch of a row reduction.
_OTHER_KERNEL_BYTES = 7000

_RELATIVE_SIZE: dict[Compression, float] = {"none": 2.7, "default": 1.0, "smallest": 0.7}
_RELATIVE_SIZE_OF_PLAIN_PTX = 5.0
# The same Triton kernel is larger for these targets than for the others.
_RELATIVE_SIZE_BY_ARCH = {PTX: 1.15, 100: 1.35, 103: 1.35}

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
    arch: int


class _KernelCost(NamedTuple):
    compressed_bytes: int  # in LZ4
    seconds: float


def estimate(spec: Spec, variants: Sequence[Variant], processes: int) -> Estimate:
    costs = _costs_of_kernels(variants)
    user_kernels = sum(len(kernel.algos) * len(kernel.archs) for kernel in spec.kernels)
    variant_count = len(variants) + user_kernels

    library_bytes: float = _RUNTIME_BYTES + _VARIANT_BYTES * variant_count
    library_bytes += user_kernels * _OTHER_KERNEL_BYTES * _RELATIVE_SIZE[spec.compression]
    for kernel, cost in costs.items():
        library_bytes += cost.compressed_bytes * _relative_size(kernel, spec.compression)

    job_seconds = {kernel.job: cost.seconds for kernel, cost in costs.items()}
    cache = Cache()
    uncached_seconds = [seconds for job, seconds in job_seconds.items() if not cache.has(job)]
    # Only running a user's file tells whether its kernels are cached, so they count as not cached.
    user_seconds = [_KERNEL_SECONDS] * user_kernels
    serial_seconds = _FIXED_SECONDS + _VARIANT_SECONDS * variant_count

    def build_seconds(compile_seconds: list[float]) -> float:
        return serial_seconds + sum(compile_seconds + user_seconds) / processes

    return Estimate(
        kernels=len(costs) + user_kernels,
        library_bytes=library_bytes,
        seconds=build_seconds(uncached_seconds),
        seconds_without_cache=build_seconds(list(job_seconds.values())),
        processes=processes,
    )


def _costs_of_kernels(variants: Sequence[Variant]) -> dict[_PlannedKernel, _KernelCost]:
    """Returns each distinct kernel with its size and its time to compile."""
    costs = {}
    for variant in variants:
        for index, (job, _launch) in enumerate(variant.recipe.launches):
            kernel = _PlannedKernel(job, variant.target.arch)
            # Only a GEMM, which is an op's first launch, has a work.
            work = variant.recipe.work if index == 0 else None
            size = _compressed_bytes(variant, job.compiler, work)
            costs[kernel] = _KernelCost(size, _compile_seconds(work))
    return costs


def _relative_size(kernel: _PlannedKernel, compression: Compression) -> float:
    if kernel.arch == PTX and compression == "none":
        return _RELATIVE_SIZE_OF_PLAIN_PTX
    by_compression = _RELATIVE_SIZE[compression_for(kernel.arch, compression)]
    return by_compression * _RELATIVE_SIZE_BY_ARCH.get(kernel.arch, 1.0)


def _compressed_bytes(variant: Variant, compiler: str, work: Work | None) -> int:
    function = variant.function
    if isinstance(function, HelperRecord):
        is_packer = bool(function.checkpoints)
        return _PACKER_BYTES if is_packer else _OTHER_KERNEL_BYTES
    if work is None:
        return _OTHER_KERNEL_BYTES
    size = _gemm_bytes(compiler, work)
    if work.fallback or not work.conversion_instructions:
        return size
    size += _UNPACKING_BYTES[compiler]
    if function.program.fp8:
        if has_fp8(variant.target.arch):
            size += _CONVERSION_TO_FP8_BYTES[compiler]
        else:
            size += _CONVERSION_FROM_FP8_BYTES
    return size


def _gemm_bytes(compiler: str, work: Work) -> int:
    base = _FALLBACK_BYTES if work.fallback else _GEMM_BYTES[compiler]
    size = base + _OPERATION_BYTES[compiler] * work.operations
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
