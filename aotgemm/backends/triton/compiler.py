"""Compiles the Triton kernels with no GPU."""

from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from aotgemm.backends.job import Compiled, Job
from aotgemm.backends.triton import kernels
from aotgemm.backends.triton.arguments import arguments, constants
from aotgemm.backends.triton.launches import aligned_slots
from aotgemm.description import ARG_LAYOUTS, Arg


def compile_job(job: Job) -> Compiled:
    knobs = triton.knobs
    knobs.compilation.disable_line_info = True  # it would hold this machine's paths
    # From sm_90 up Triton prefers its CUDA 13 ptxas, whose cubins need a CUDA 13 driver.
    knobs.nvidia.ptxas_blackwell = knobs.nvidia.ptxas.path

    fixed = constants(job)
    signature = arguments(job, lambda arg: _type(job, arg)) | dict.fromkeys(fixed, "constexpr")
    source = ASTSource(getattr(kernels, job.kernel), signature, fixed, _alignment(job))
    tile = job.tile if job.kernel == "gemm" else None
    options = {
        "num_warps": tile.warps if tile else 1 if job.reduction else 4,
        "num_stages": tile.stages if tile else 1,
        "enable_fp_fusion": False,
    }
    kernel = triton.compile(source, GPUTarget("cuda", job.arch, 32), options)
    return Compiled(
        kernel.asm["cubin"],
        symbol=kernel.metadata.name,
        threads=kernel.metadata.num_warps * 32,
        shared_bytes=kernel.metadata.shared,
        toolchain=f"triton {triton.__version__}, CUDA {knobs.nvidia.ptxas.version}",
    )


def _type(job: Job, arg: Arg) -> str:
    if arg.kind == "pointer" and job.program:
        return f"*{job.program.operands[arg.value].dtype}"
    if arg.kind in ("pointer", "region"):
        return "*fp32"
    return "fp32" if arg.kind == "float" else f"i{ARG_LAYOUTS[arg.kind][0] * 8}"


def _alignment(job: Job) -> dict[tuple[int, ...], Any]:
    """The pointers that are multiples of 16, by their path in the signature."""
    if not (job.tile and job.program):
        return {}
    paths: list[tuple[int, ...]] = [(0, slot, 0) for slot in aligned_slots(job.tile, job.program)]
    if job.tile.split_k > 1:
        paths.append((1, 0))
    return {path: [["tt.divisibility", 16]] for path in paths}
