"""Compiles the Hopper kernel with no GPU."""

import importlib.metadata
import tempfile
from typing import Any

import cutlass
import cutlass.cute as cute
import cutlass.experimental.cuda as tma
from cutlass import BFloat16, Constexpr, Float32, GridConstant, Int32, Int64

from aotgemm.kernels.hopper.code.cta import Block
from aotgemm.kernels.hopper.code.kernel import gemm
from aotgemm.kernels.job import Compiled, Job
from aotgemm.formats.launch import ARG_LAYOUTS, MAP_KINDS, Arg
from aotgemm.kernels.hopper.geometry import Geometry


@cute.kernel(preprocess=False)
def _entry(maps: GridConstant[tuple], values: tuple, geometry: Constexpr, args: Constexpr) -> None:  # type: ignore[type-arg]
    addresses = [Int64(tensor_map.get_ptr().toint()) for tensor_map in maps]
    gemm(Block(geometry, args, [*addresses, *values]))


_entry.set_name_prefix("gemm", remove_cutlass_symbol=True, keep_mangled_name=False)


@cute.jit(preprocess=False)
def _host(values: tuple, address: Int64, grid: Int32, geometry: Constexpr, args: Constexpr) -> None:  # type: ignore[type-arg]
    """Exists only to be traced; the C runtime encodes the maps and launches.

    The DSL folds what it sees here into the kernel: a constant grid would make the block index a
    constant, and two equal maps would become one parameter.
    """
    maps = tuple(
        tma.create_tensor_map_tiled(address, BFloat16, [4096, 4096], [512], [64, 1 + index])
        for index in range(len(args) - len(values))
    )
    _entry(maps, values, geometry, args).launch(
        grid=(grid, 1, 1),
        block=(geometry.threads, 1, 1),
        cluster=(geometry.cluster_size, 1, 1) if geometry.cluster_size > 1 else None,
        min_blocks_per_mp=geometry.resident,
    )


def _placeholder(arg: Arg) -> Any:
    if arg.kind == "float":
        return Float32(1)
    return Int64(1) if ARG_LAYOUTS[arg.kind][0] == 8 else Int32(1)


def compile_job(job: Job) -> Compiled:
    assert job.tile and job.program
    geometry = Geometry(job.tile, job.program)
    values = tuple(_placeholder(arg) for arg in job.args if arg.kind not in MAP_KINDS)
    with tempfile.TemporaryDirectory() as dump:
        options = f"--gpu-arch sm_90a --divmod-semantics=legacy --keep-cubin --dump-dir {dump}"
        compiled = cute.compile(
            _host, values, Int64(0), Int32(1), geometry, job.args, options=options
        )
        cubin = compiled.__cubin__
    version, cuda = importlib.metadata.version("nvidia-cutlass-dsl"), cutlass.CUDA_VERSION
    return Compiled(
        cubin,
        symbol=next(iter(compiled.kernel_info)),
        threads=geometry.threads,
        shared_bytes=geometry.shared_bytes,
        toolchain=f"nvidia-cutlass-dsl {version}, CUDA {cuda.major}.{cuda.minor}",
    )
