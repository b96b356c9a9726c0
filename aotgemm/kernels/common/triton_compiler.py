"""Compiles the Triton kernels with no GPU."""

from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from aotgemm.ir.archs import has_fp8
from aotgemm.kernels.job import Compiled, Job
from aotgemm.kernels.portable.code import kernels
from aotgemm.kernels.helpers import quantize
from aotgemm.kernels.portable.code.calls import arguments, constants
from aotgemm.kernels.portable.launches import aligned_slots
from aotgemm.formats.launch import ARG_LAYOUTS, Arg
from aotgemm.ir.dtypes import FP8
from aotgemm.ir.program import OFFSETS
from aotgemm.errors import AotgemmError

_TYPES = {"int8": "i8", "int32": "i32", "e4m3": "fp8e4nv", "e5m2": "fp8e5"}
_MOST_REGISTERS = 255
_NEWER_PTXAS = triton.knobs.nvidia.ptxas_blackwell


def compile_job(job: Job) -> Compiled:
    fixed = constants(job)
    signature = arguments(job, lambda arg: _type(job, arg)) | dict.fromkeys(fixed, "constexpr")
    module = quantize if job.kernel.startswith("quantize") else kernels
    source = ASTSource(getattr(module, job.kernel), signature, fixed, _alignment(job))
    tile = None if job.kernel == "sum_splits" else job.tile
    warps = tile.warps if tile else 1 if job.reduction else 4
    options = {
        "num_warps": warps,
        "num_stages": tile.stages if tile and job.kernel == "gemm" else 1,
        "enable_fp_fusion": False,
    }
    if job.kernel == "gemm":  # left to itself, ptxas may spill to fit one more block on an SM
        options["maxnreg"] = min(_MOST_REGISTERS, 2048 // warps)
    return compile_source(source, job.arch, options)


def compile_source(
    source: ASTSource, arch: int, options: dict[str, Any], newer_ptxas: bool = False
) -> Compiled:
    knobs = triton.knobs
    ptxas = _NEWER_PTXAS if newer_ptxas else knobs.nvidia.ptxas
    knobs.compilation.always_compile = True  # its cache does not tell the two assemblers apart
    knobs.compilation.disable_line_info = True  # it would hold this machine's paths
    # From sm_90 up Triton prefers its CUDA 13 ptxas, whose cubins need a CUDA 13 driver.
    knobs.nvidia.ptxas_blackwell = ptxas.path
    kernel = triton.compile(source, GPUTarget("cuda", arch, 32), options)
    if kernel.metadata.global_scratch_size or kernel.metadata.profile_scratch_size:
        raise AotgemmError("it needs scratch memory, as for descriptors made on the device")
    return Compiled(
        kernel.asm["cubin"],
        symbol=kernel.metadata.name,
        threads=kernel.metadata.num_warps * 32,
        shared_bytes=kernel.metadata.shared,
        toolchain=f"triton {triton.__version__}, CUDA {ptxas.version}",
        ptx=kernel.asm["ptx"] if arch == 80 else "",
    )


def _type(job: Job, arg: Arg) -> str:
    program = job.program
    if arg.kind == "pointer" and program:
        dtype = program.operands[arg.value].dtype
        return "*u8" if dtype in FP8 and not has_fp8(job.arch) else f"*{_TYPES.get(dtype, dtype)}"
    if arg == Arg("pointer", OFFSETS) and Arg("batch") in job.args:  # of finish_rows
        return "*i32"
    if program and arg == Arg("region", len(program.reductions)):  # split-K's sums
        return "*i32" if program.product.acc == "int32" and not program.block_scales else "*fp32"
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
