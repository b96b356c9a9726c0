"""Runs a built library's Triton kernels with no GPU, so that `verify`'s own cases can check them.

The library's real C makes each launch on the stand-in driver, which records its arguments. Triton's
interpreter then runs the kernel's source on those. Device memory is host memory, and NumPy does the
work of check/support.ptx. So this tests the C, the kernels' source and the checker together. It
says nothing about what the compiler makes of that source.

The library has to be built for sm_90 alone, with no tensor maps, and no bf16 or plain FP8 operands.
"""

import ctypes
import importlib
import struct
import sys
from types import SimpleNamespace

import numpy as np
from interpreter_launches import TYPES

from aotgemm.check import gpu as real
from aotgemm.formats.manifest import read_manifest
from aotgemm.ir.dtypes import stored_as
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec


def _array_at(address, shape, byte_strides, dtype):
    first = np.ctypeslib.as_array((ctypes.c_uint8 * 8).from_address(address)).view(dtype)
    return np.lib.stride_tricks.as_strided(first, shape, byte_strides)


class HostMemory(real.Memory):
    def __init__(self, size):
        self.size = size
        allocation = np.zeros(size + 256, np.uint8)
        start = -allocation.ctypes.data % 256
        self.bytes = allocation[start : start + size]
        self.address = allocation.ctypes.data + start

    def fill(self, byte, offset=0, size=None):
        self.bytes[offset:][:size] = byte

    def upload(self, array, offset=0):
        self.bytes[offset : offset + array.nbytes] = np.frombuffer(array.tobytes(), np.uint8)

    def download(self, offset, size):
        return self.bytes[offset : offset + size].copy()


def _visit(
    address,
    rows,
    cols,
    row_bytes,
    col_bytes,
    size,
    mask,
    pattern,
    pattern_rows,
    pattern_cols,
    counters,
):
    """Fills a matrix with a pattern. With `counters`, it compares the matrix with a pattern of
    bounds instead, and poisons the elements that are right."""
    matrix = _array_at(address, (rows, cols), (row_bytes, col_bytes), f"i{size}")
    words = 4 if counters else 1
    strides = (4 * words * pattern_cols, 4 * words, 4)
    period = _array_at(pattern, (pattern_rows, pattern_cols, words), strides, np.int32)
    repeated = period[np.ix_(np.arange(rows) % pattern_rows, np.arange(cols) % pattern_cols)]
    if not counters:
        matrix[...] = repeated[..., 0]
        return

    low, high, least_nan, _ = np.moveaxis(repeated, 2, 0)
    got = matrix.astype(np.int64)
    ordered = np.where(got < 0, -(got & mask), got) if mask else got
    is_poison = got == -1
    is_right_nan = (least_nan > 0) & (got & mask >= least_nan) & ~is_poison
    is_right = (low <= ordered) & (ordered <= high) | is_right_nan
    matrix[is_right] = -1
    if not is_right.all():
        report = _array_at(counters, (2,), (8,), np.uint64)
        report[0] = (~is_right).sum()
        report[1] = 2**64 - 1 - int(is_right.argmin())


def _count_touched(address, chunks, counters):
    touched = (_array_at(address, (16 * chunks,), (1,), np.uint8) != 0xFF).sum()
    _array_at(counters, (1,), (8,), np.uint64)[0] = touched


def _jobs_by_cubin(spec_path, folder):
    manifest = read_manifest(folder)
    files = {
        (function.name, algo.name): [cubin.file for cubin in algo.variants[0].cubins]
        for function in (*manifest.ops, *manifest.helpers)
        for algo in function.algos
    }
    jobs = {}
    for variant in plan(read_spec(spec_path)):
        cubins = files[variant.function.name, variant.algo]
        for file, (job, _) in zip(cubins, variant.recipe.launches, strict=True):
            jobs[(folder / "obj" / file).read_bytes()] = job
    return jobs


def _interpret(job, ctas, recorded_args):
    call = importlib.import_module(job.module).kernel_call(job)
    recorded = dict(zip(job.args, recorded_args, strict=True))

    def value_of(arg):
        if arg.kind == "float":
            return struct.unpack("f", recorded[arg])[0]
        number = int.from_bytes(recorded[arg], "little", signed=True)
        if arg not in call.elements:
            return number
        return SimpleNamespace(data_ptr=lambda: number, dtype=TYPES[stored_as(call.elements[arg])])

    constants = dict(call.all_constants)
    if "PDL" in constants:  # the interpreter has no dependent launch
        constants["PDL"] = False
    call.kernel[(ctas,)](**call.parameters(value_of), **constants)


def simulated_library(spec_path, folder, driver, monkeypatch):
    """Opens the build in `folder`, and puts the simulated GPU in the place of the real one in all
    of `aotgemm.check`."""
    library = driver.open(folder)
    jobs = _jobs_by_cubin(spec_path, folder)
    launches_done = 0

    def run_launches(status):
        nonlocal launches_done
        assert status == 0, library.last_error()
        launches = driver.calls("cuLaunchKernelEx")
        for back in reversed(range(launches - launches_done)):
            launch = driver.launch(back)
            cubin = bytes(driver.ffi.buffer(launch.image, launch.unpacked_bytes))
            _interpret(jobs[cubin], launch.blocks, driver.args(back))
        launches_done = launches

    # The checker calls this after each call of the library.
    library.raise_on_error = run_launches
    gpu = SimpleNamespace(
        arch=90,
        stream=int(driver.ffi.cast("uintptr_t", driver.stream())),
        synchronise=lambda: None,
        launch=lambda kernel, grid, threads, *args: kernel(*args),
    )
    replacements = {
        "gpu": lambda: gpu,
        "Memory": HostMemory,
        "support_kernel": {"visit": _visit, "count_touched": _count_touched}.get,
    }
    originals = {name: getattr(real, name) for name in replacements}
    checker = [module for name, module in sys.modules.items() if name.startswith("aotgemm.check.")]
    for module in checker:
        for name, replacement in replacements.items():
            if getattr(module, name, None) is originals[name]:
                monkeypatch.setattr(module, name, replacement)
    return library
