"""Launches the Triton kernels on the CPU as their launch descriptions say, for interpreted_*.py.
The interpreter gets bf16 wrong, so fp16 or fp32 stands in for it."""

import importlib
import json

import numpy as np
import pytest
import triton.language as tl
from support import write_spec
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

from aotgemm.check.bounds import NUMPY_TYPES, stored
from aotgemm.kernels.common.launches import piece_type
from aotgemm.spec.resolve import read_spec

TYPES = {"fp16": tl.float16, "fp32": tl.float32, "int8": tl.int8, "int32": tl.int32}
TYPES["int64"] = tl.int64
GUARD = 64


@pytest.fixture(autouse=True)
def _without_torch(monkeypatch):
    monkeypatch.setattr(GridExecutor, "_init_args_hst", lambda _, args, kwargs: (args, kwargs))
    monkeypatch.setattr(GridExecutor, "_restore_args_dev", lambda *_: None)


@pytest.fixture(autouse=True)
def _with_boolean_masks(monkeypatch):
    """The interpreter makes integers of a mask that a scalar condition is part of."""
    for name, place in (("create_masked_load", 2), ("create_masked_store", 3)):

        def access(*args, original=getattr(InterpreterBuilder, name), place=place, **keys):  # noqa: B008
            args[place].data = args[place].data.astype(bool)
            return original(*args, **keys)

        monkeypatch.setattr(InterpreterBuilder, name, access)


class Buffer:
    """A batch of strided matrices among 0xFF bytes. As on sm_80, fp8 is passed as bytes."""

    def __init__(self, shape, dtype, strides, present=True, count=1):
        self.dtype, self.name, self.present = TYPES.get(dtype, tl.uint8), dtype, present
        span = -(-(shape[0] * strides[0] + shape[1] * strides[1]) // 16) * 16
        size = np.dtype(NUMPY_TYPES[dtype]).itemsize
        self.all = np.full(span * count + 2 * GUARD, -1, f"i{size}")
        self.strides = {"row_stride": strides[0], "col_stride": strides[1], "batch_stride": span}
        in_bytes = [stride * size for stride in (span, *strides)]
        self.bits = np.lib.stride_tricks.as_strided(self.all[GUARD:], (count, *shape), in_bytes)

    def data_ptr(self):
        return self.all[GUARD:].ctypes.data if self.present else 0

    def put(self, values):
        self.bits[...] = stored(values, self.name).view(self.bits.dtype)
        return self

    def get(self, part=...):
        return self.bits[part].copy().view(NUMPY_TYPES[self.name]).astype(np.float64)

    def take(self, part=...):
        values = self.get(part)
        self.bits[part] = -1
        return values

    def is_poison(self):
        return (self.all == -1).all()


def launch(plan, shape, buffers, program=None):
    m, n, k, batch = shape
    grouped, band = program and program.grouped, plan.work and plan.work.band
    pieces = [-(-n // region.width) for region in plan.regions]
    regions = [
        Buffer(
            (1, m * (1 if grouped else batch) * count * region.piece_bytes // 4),
            "int32" if sums and program.product.acc == "int32" else piece,
            (0, 1),
            not region.only_with or buffers[region.only_with].present,
        )
        for region, count in zip(plan.regions, pieces, strict=True)
        for sums in [not region.only_with and not program.block_scales]
        for piece in [piece_type(program.reductions.get(region.only_with))]
    ]
    sizes = {"m": m, "n": n, "k": k, "batch": batch, "band": band, "null": 0}

    def value(arg):
        if arg.kind in ("region", "pieces"):
            return (regions if arg.kind == "region" else pieces)[arg.value]
        if arg.kind.endswith("stride"):
            return buffers[arg.value].strides[arg.kind]
        return sizes.get(arg.kind, buffers[arg.value])

    for job, own in plan.launches:
        if not own.only_with or buffers[own.only_with].present:
            grid, groups = own.grid, min(batch, m)
            rows = groups + (m - groups) // grid.m if grouped else -(-m // grid.m)
            rows *= batch if grid.over_batch and not grouped else 1
            width = max(k, 1) if grid.across_k else n
            call = importlib.import_module(job.module).kernel_call(job)
            ctas = rows * -(-width // (grid.n or width)) * grid.ctas
            call.kernel[(ctas,)](**call.parameters(value), **call.all_constants)
    for region in regions:
        region.take()
        assert region.is_poison()


def read_ops(tmp_path, steps, dtype, batching="none"):
    keys = {"dtypes": [dtype], "epilogues": {"e": steps}, "batching": batching}
    texts = {key: json.dumps(value).replace("bf16", "fp32") for key, value in keys.items()}
    return read_spec(write_spec(tmp_path, **texts)).ops
