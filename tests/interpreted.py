"""Launches the Triton kernels on the CPU as their launch descriptions say. test_interpreter.py
runs this file. The interpreter gets bf16 wrong, so everything here is fp16 or fp32."""

import json

import independent
import numpy as np
import pytest
import triton.language as tl
from support import write_spec
from triton.runtime.interpreter import GridExecutor

from aotgemm.backends.triton import kernels
from aotgemm.backends.triton.arguments import arguments, constants
from aotgemm.backends.triton.launches import recipe
from aotgemm.device.case import extent
from aotgemm.plan.tile import parse_name
from aotgemm.spec.resolve import read_spec

TYPES = {"fp16": (np.float16, tl.float16), "fp32": (np.float32, tl.float32)}
GUARD = 64


@pytest.fixture(autouse=True)
def _without_torch(monkeypatch):
    monkeypatch.setattr(GridExecutor, "_init_args_hst", lambda _, args, kwargs: (args, kwargs))
    monkeypatch.setattr(GridExecutor, "_restore_args_dev", lambda *_: None)


class Buffer:
    """A strided matrix among NaNs."""

    def __init__(self, shape, dtype, strides, present=True):
        numpy_type, self.dtype = TYPES[dtype]
        span = shape[0] * strides[0] + shape[1] * strides[1]
        self.all = np.full(span + 2 * GUARD, np.nan, numpy_type)
        self.strides, self.present = strides, present
        in_bytes = [stride * self.all.itemsize for stride in strides]
        self.matrix = np.lib.stride_tricks.as_strided(self.all[GUARD:], shape, in_bytes)

    def data_ptr(self):
        return self.all[GUARD:].ctypes.data if self.present else 0

    def take(self):
        """Its elements, having checked that nothing around them was written."""
        values = self.matrix.astype(np.float64)
        self.matrix[...] = np.nan
        assert np.isnan(self.all).all()
        return values


def launch(tile, program, shape, buffers):
    (m, n, k), plan = shape, recipe(tile, program, 80)
    pieces = [-(-n // region.width) for region in plan.regions]
    regions = [
        Buffer(
            (1, m * count * r.piece_bytes // 4),
            "fp32",
            (0, 1),
            not r.only_with or buffers[r.only_with].present,
        )
        for r, count in zip(plan.regions, pieces, strict=True)
    ]

    def value(arg):
        if arg.kind in ("region", "pieces"):
            return (regions if arg.kind == "region" else pieces)[arg.value]
        if arg.kind.endswith("stride"):
            return buffers[arg.value].strides[arg.kind == "col_stride"]
        return {"m": m, "n": n, "k": k, "band": tile.band, "null": 0}.get(
            arg.kind, buffers[arg.value]
        )

    for job, step in plan.steps:
        if not step.only_with or buffers[step.only_with].present:
            grid = step.grid
            blocks = -(-m // grid.m) * -(-n // (grid.n or n)) * grid.blocks
            getattr(kernels, job.kernel)[(blocks,)](**arguments(job, value), **constants(job))
    for region in regions:
        region.take()


def check(tmp_path, steps, algo, shape, transposed=False, absent=()):
    steps = json.loads(json.dumps(steps).replace("bf16", "fp32"))
    spec = write_spec(tmp_path, dtypes="[fp16]", epilogues=json.dumps({"e": steps}))
    program, random = read_spec(spec).ops[0].program, np.random.default_rng(0)
    values, buffers = {}, []
    optional = [operand.name for operand in program.operands if operand.optional]
    for operand in program.operands:
        rows, cols = size = extent(operand, *shape)
        strides = (2, 2 * rows + 1) if transposed else (cols + 8, 1)
        present = operand.name not in [optional[i] for i in absent if i < len(optional)]
        buffer = Buffer(size, operand.dtype, strides, present)
        if present and not operand.output:
            signed = operand.kind in ("activation", "weight", "matrix", "per_col")
            data = random.standard_normal(size) if signed else random.uniform(0.5, 1.5, size)
            buffer.matrix[...] = data / max(1, shape[2]) ** (0.5 * (operand.kind == "weight"))
            values[operand.name] = buffer.matrix.astype(np.float64)
        buffers.append(float(buffer.matrix[0, 0]) if operand.kind == "scalar" else buffer)
    launch(parse_name(algo), program, shape, buffers)
    outputs = [pair for pair in zip(program.operands, buffers, strict=True) if pair[0].output]
    results = {operand.name: buffer.take() for operand, buffer in outputs if buffer.present}
    independent.assert_close(steps, values, results, {o.name: o.dtype for o, _ in outputs})


ALGOS = (
    "triton_16x32x16_s2_w4_z2",
    "triton_16x32x16_s2_w4_k3_direct",
    "triton_32x32x16_s2_w4_fallback",
)


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("shape", [(1, 8, 8), (7, 72, 40), (83, 40, 24), (4, 8, 0)])
@pytest.mark.parametrize("steps", [[], ["bias", "swiglu", "residual", "row_lse"]])
def test_indexing(tmp_path, algo, shape, steps):
    check(tmp_path, [{"step": step} for step in steps], algo, shape)


def test_the_fallback_takes_any_stride(tmp_path):
    steps = [{"step": step} for step in ("bias", "row_scale", "geglu", "add_c", "store", "row_sum")]
    check(tmp_path, steps, ALGOS[2], (35, 37, 19), transposed=True)


def test_more_pieces_than_one_pass_of_the_second_launch_takes(tmp_path):
    check(tmp_path, [{"step": "row_lse"}], "triton_16x64x16_s2_w4_direct", (3, 4200, 8))


@pytest.mark.parametrize(("index", "name"), list(enumerate(independent.EPILOGUES)))
def test_epilogues(tmp_path, index, name):
    absent = (index % 3,) if name.startswith("mix") else ()
    check(tmp_path, independent.EPILOGUES[name], ALGOS[index % 3], (9, 40, 24), absent=absent)
