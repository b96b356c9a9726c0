"""Launches the Triton kernels on the CPU, in Triton's interpreter, for kernels/interpreted_*.py.

It follows each kernel's launch description, as the C runtime does. It is also a pytest plugin,
whose fixtures fill in what the interpreter lacks. The interpreter gets bf16 wrong, so fp16 or fp32
stands in for it.
"""

import importlib
import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import triton
import triton.language as tl
from support import write_spec
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, TensorHandle
from triton.tools.tensor_descriptor import TensorDescriptor

from aotgemm.check.bounds import NUMPY_TYPES, stored
from aotgemm.ir.dtypes import bytes_of, stored_as
from aotgemm.kernels.launches import piece_type
from aotgemm.spec.resolve import read_spec

TYPES = {
    "fp16": tl.float16,
    "fp32": tl.float32,
    "int8": tl.int8,
    "int32": tl.int32,
    "int64": tl.int64,
}
GUARD = 64  # elements before and after a buffer, in which a stray write shows
SMS = 2  # so few that a persistent CTA takes several tiles


@pytest.fixture(autouse=True)
def _without_torch(monkeypatch):
    """The interpreter would copy PyTorch's tensors to the host and back. A Buffer is there."""
    monkeypatch.setattr(GridExecutor, "_init_args_hst", lambda _, args, kwargs: (args, kwargs))
    monkeypatch.setattr(GridExecutor, "_restore_args_dev", lambda *_: None)


@pytest.fixture(autouse=True)
def _with_boolean_masks(monkeypatch):
    """The interpreter turns a mask into integers if it includes a scalar condition. Undo that."""

    def with_boolean_mask(method, mask_position):
        def access(*args, **keys):
            mask = args[mask_position]
            mask.data = mask.data.astype(bool)
            return method(*args, **keys)

        return access

    for name, mask_position in (("create_masked_load", 2), ("create_masked_store", 3)):
        method = getattr(InterpreterBuilder, name)
        monkeypatch.setattr(InterpreterBuilder, name, with_boolean_mask(method, mask_position))


def _pick_bytes(first, second, picks):
    """PTX's prmt: each nibble of `picks` selects a byte, or with its top bit that byte's sign."""
    both = second.astype(np.uint64) << 32 | first
    result = 0
    for place in range(4):
        pick = picks >> 4 * place & 15
        byte = (both >> 8 * (pick & 7) & 255).astype(np.uint32)
        result |= np.where(pick & 8, 255 * (byte >> 7), byte) << 8 * place
    return result


def _fma_of_halves(*words):
    a, b, c = (word[..., None].copy().view(np.float16).astype(np.float64) for word in words)
    return (a * b + c).astype(np.float16).view(np.uint32)[..., 0]


INSTRUCTIONS = {
    "lop3.b32 $0, $1, $2, $3, 0xea;": lambda a, b, c: a & b | c,
    "prmt.b32 $0, $1, $2, $3;": _pick_bytes,
    "fma.rn.f16x2 $0, $1, $2, $3;": _fma_of_halves,
}


@pytest.fixture(autouse=True)
def _with_instructions(monkeypatch):
    """Emulates the instructions that the kernels write as inline PTX."""

    def run(_, text, constraints, values, *others):
        result = INSTRUCTIONS[text](*(value.data.astype(np.uint32) for value in values))
        return SimpleNamespace(get_result=lambda _: TensorHandle(result.astype(np.int32), tl.int32))

    monkeypatch.setattr(InterpreterBuilder, "create_inline_asm", run)


@pytest.fixture(autouse=True)
def _with_e4m3_scales(monkeypatch):
    """The interpreter's `dot_scaled` reads every scale as e8m0, and so gets NVFP4's wrong."""
    read_e8m0 = interpreter._dot_scaled_scale_to_f32

    def read(scales, compute_type):
        if scales.dtype == tl.float8e4nv:
            return scales.data.view(NUMPY_TYPES["e4m3"]).astype(np.float32)
        return read_e8m0(scales, compute_type)

    monkeypatch.setattr(interpreter, "_dot_scaled_scale_to_f32", read)


class Buffer:
    """A batch of `count` strided matrices. All other bytes are *poison*, which is 0xFF.

    A buffer that is not `present` is passed as a null pointer. As on sm_80, fp8 is passed as bytes.
    """

    def __init__(self, shape, dtype, strides, present=True, count=1):
        dtype = stored_as(dtype)
        self.shape = shape
        self.dtype = TYPES.get(dtype, tl.uint8)  # Triton reads this attribute
        self.name = dtype
        self.present = present
        span = 16 * triton.cdiv(shape[0] * strides[0] + shape[1] * strides[1], 16)
        size = np.dtype(NUMPY_TYPES[dtype]).itemsize
        self.all = np.full(span * count + 2 * GUARD, -1, f"i{size}")
        self.strides = {"row_stride": strides[0], "col_stride": strides[1], "batch_stride": span}
        in_bytes = [stride * size for stride in (span, *strides)]
        self.bits = np.lib.stride_tricks.as_strided(self.all[GUARD:], (count, *shape), in_bytes)

    def data_ptr(self):
        return self.all[GUARD:].ctypes.data if self.present else 0

    def tensor_map(self, block, by_columns, rounds):
        """The buffer's tensor map, as templates/runtime/maps.c encodes it."""
        order = -1 if by_columns else 1
        stride = self.strides["col_stride" if by_columns else "row_stride"]
        count = len(self.bits) if self.strides["batch_stride"] else 1
        sizes = [count, *(max(1, size) for size in self.shape[::order])][-len(block) :]
        strides = [self.strides["batch_stride"], stride, 1][-len(block) :]
        return TensorDescriptor(self, sizes, strides, list(block), round_f32_to_tf32=rounds)

    def put(self, values):
        self.bits[...] = stored(values, self.name).view(self.bits.dtype)
        return self

    def get(self, part=...):
        return self.bits[part].copy().view(NUMPY_TYPES[self.name]).astype(np.float64)

    def take(self, part=...):
        """Reads the values and puts poison in their place, so `is_poison` finds stray writes."""
        values = self.get(part)
        self.bits[part] = -1
        return values

    def is_poison(self):
        return (self.all == -1).all()


def pointers_to(buffer):
    """An array with the address of each of its matrices, as `batching: pointers` takes it."""
    array = Buffer((1, len(buffer.bits)), "int64", (0, 1), buffer.present)
    array.bits[0, 0] = [matrix.ctypes.data for matrix in buffer.bits]
    array.dtype, array.strides = buffer.dtype, buffer.strides | {"batch_stride": 16}
    return array


def region_type(region, program):
    """The type of the elements in a region of the workspace."""
    if region.only_with:
        return piece_type(program.reductions[region.only_with])
    if region.piece_bytes == 8:  # split-K's counters
        return "int64"
    return "int32" if program.product.acc == "int32" and not program.block_scales else "fp32"


def _workspace_buffer(region, shape, buffers, program):
    m, n, _, batch = shape
    rows = m if program and program.grouped else m * batch
    dtype = region_type(region, program)
    elements = rows * triton.cdiv(n, region.width) * region.piece_bytes // bytes_of(dtype)
    present = not region.only_with or buffers[region.only_with].present
    return Buffer((1, elements), dtype, (0, 1), present)


def _count_ctas(grid, shape, grouped):
    m, n, k, batch = shape
    if grouped:
        # In the worst case, each group starts a new tile with a single row.
        groups = min(batch, m)
        tile_rows = groups + (m - groups) // grid.m
    else:
        tile_rows = triton.cdiv(m, grid.m) * (batch if grid.over_batch else 1)
    width = max(k, 1) if grid.across_k else n
    ctas = tile_rows * triton.cdiv(width, grid.n or width) * grid.ctas
    return min(ctas, SMS) if grid.persistent else ctas


def launch(plan, shape, buffers, program=None):
    """Runs all of a plan's launches on `buffers`, which are by slot. A helper has no `program`."""
    m, n, k, batch = shape
    band = plan.work and plan.work.band
    sizes = {"m": m, "n": n, "k": k, "batch": batch, "band": band, "null": 0}
    workspace = [_workspace_buffer(region, shape, buffers, program) for region in plan.regions]

    def value_of(call, arg):
        if arg in call.blocks:
            rounds = program.rounds_to_tf32(arg.value)
            return buffers[arg.value].tensor_map(call.blocks[arg], arg.kind == "columns", rounds)
        if arg.kind == "region":
            return workspace[arg.value]
        if arg.kind == "pieces":
            return triton.cdiv(n, plan.regions[arg.value].width)
        if arg.kind.endswith("stride"):
            return buffers[arg.value].strides[arg.kind]
        return sizes.get(arg.kind, buffers[arg.value])

    for job, description in plan.launches:
        if description.only_with and not buffers[description.only_with].present:
            continue
        call = importlib.import_module(job.module).kernel_call(job)
        constants = dict(call.all_constants)
        if "PDL" in constants:  # the interpreter has no dependent launch
            constants["PDL"] = False
        ctas = _count_ctas(description.grid, shape, grouped=program and program.grouped)
        call.kernel[(ctas,)](**call.parameters(partial(value_of, call)), **constants)
    for buffer in workspace:
        buffer.take()
        assert buffer.is_poison()


def read_ops(tmp_path, steps, dtype, batching="none"):
    """The ops of a spec with this one epilogue and dtype, with fp32 in place of any bf16."""
    keys = {"dtypes": [dtype], "epilogues": {"e": steps}, "batching": batching}
    texts = {key: json.dumps(value).replace("bf16", "fp32") for key, value in keys.items()}
    return read_spec(write_spec(tmp_path, **texts)).ops
