"""Launches the Triton kernels on the CPU as their launch descriptions say. test_interpreter.py
runs this file. The interpreter gets bf16 wrong, so fp16 or fp32 stands in for it."""

import importlib
import json
from dataclasses import replace
from itertools import pairwise

import combinations
import independent
import numpy as np
import pytest
import stored_formats
import triton
import triton.language as tl
from support import write_spec
from triton.runtime.interpreter import GridExecutor

from aotgemm.binding.checkpoint import TENSORS, format_of
from aotgemm.check.bounds import NUMPY_TYPES, stored
from aotgemm.formats.tile import parse_name
from aotgemm.ir.checkpoint import SCALE_TYPES
from aotgemm.kernels.common.elements import narrow, widen
from aotgemm.kernels.helpers import pack, quantize
from aotgemm.kernels.portable.launches import recipe
from aotgemm.spec.resolve import read_spec

TYPES = {"fp16": tl.float16, "fp32": tl.float32, "int8": tl.int8, "int32": tl.int32}
GUARD = 64


@pytest.fixture(autouse=True)
def _without_torch(monkeypatch):
    monkeypatch.setattr(GridExecutor, "_init_args_hst", lambda _, args, kwargs: (args, kwargs))
    monkeypatch.setattr(GridExecutor, "_restore_args_dev", lambda *_: None)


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
            "int32" if sums and program.product.acc == "int32" else "fp32",
            (0, 1),
            not region.only_with or buffers[region.only_with].present,
        )
        for region, count in zip(plan.regions, pieces, strict=True)
        for sums in [not region.only_with and not program.block_scales]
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
            rows = groups + (m - groups) // grid.m if grouped else -(-m // grid.m) * batch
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


def random_input(operand, size, k, random):
    if operand.kind in ("activation", "weight"):
        return random.standard_normal(size) * (
            2 if operand.size == 1 else max(1, k) ** (-0.5 * (operand.kind == "weight"))
        )
    if operand.kind in ("matrix", "per_col") and not operand.scales:
        return random.standard_normal(size)
    return random.uniform(0.5, 1.5, size) * (0.1 if operand.scales else 1)


def check(tmp_path, steps, algo, shape, transposed=False, absent=(), dtype="fp16", **options):
    """`options` may have a layout, and a batch or offsets."""
    offsets, random = options.get("offsets"), np.random.default_rng(0)
    batching = "grouped" if offsets else "strided" if "batch" in options else "none"
    shape = (*shape, len(offsets) - 1 if offsets else options.get("batch", 1))
    program = read_ops(tmp_path, steps, dtype, batching)[0].program
    program, buffers = replace(program, layout=options.get("layout", "mk_nk")), []
    optional = [operand.name for operand in program.operands if operand.optional]
    for slot, operand in enumerate(program.operands):
        rows, cols = size = operand.extent(*shape)
        strides = (2, 2 * rows + 1) if transposed else (cols + 16, 1)
        strides = (1, rows + 16) if program.transposed(slot) else strides
        present = operand.name not in [optional[i] for i in absent if i < len(optional)]
        count = shape[3] if program.is_batched(slot) else 1
        buffer = Buffer(size, operand.dtype, strides, present, count)
        if operand.kind == "offsets":
            buffer.put(offsets)
        elif not operand.output:
            buffer.put(random_input(operand, buffer.bits.shape, shape[2], random))
        buffers.append(buffer)
    passed = [
        buffer.get().item() if operand.kind == "scalar" else buffer
        for operand, buffer in zip(program.operands, buffers, strict=True)
    ]
    tile = parse_name(algo)
    launch(recipe(tile, program, 80), shape, passed, program)
    for index, ends in enumerate(pairwise(offsets) if offsets else [(0, shape[0])] * shape[3]):
        if ends[0] < ends[1]:
            compare(steps, program, buffers, index, slice(*ends))
    assert all(b.is_poison() for o, b in zip(program.operands, buffers, strict=True) if o.output)


def compare(steps, program, buffers, index, rows):
    values, results = {}, {}
    for operand, buffer in zip(program.operands, buffers, strict=True):
        over_m = operand.axes[0].dim == "m"
        part = (index % len(buffer.bits), rows if over_m else slice(None))
        if buffer.present and operand.output:
            results[operand.name] = buffer.take(part)
        elif buffer.present:
            values[operand.name] = buffer.get(part)
    independent.apply_scales(values, program.product.a_scaling, program.product.w_scaling)
    independent.assert_close(steps, values, results, {o.name: o.dtype for o in program.operands})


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


@pytest.mark.parametrize(("index", "dtype"), list(enumerate(combinations.DTYPES)))
def test_dtypes(tmp_path, index, dtype):
    dtype = {key: value for key, value in dtype.items() if value != "fp16" or key != "acc"}
    algo = ("16x128x256_s2_w4", "16x64x64_s2_w4_k2_direct", "16x64x32_s2_w4_fallback")[index % 3]
    steps = [{"step": "swiglu"}] * (index % 2)
    check(tmp_path, steps, f"triton_{algo}", (5, 144, 400), dtype=dtype)


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        (ALGOS[0], {"batch": 3, "layout": "km_kn"}),
        (ALGOS[1], {"batch": 2, "layout": "mk_kn"}),
        (ALGOS[2], {"batch": 2}),
        (ALGOS[0], {"offsets": [0, 0, 3, 3, 40], "layout": "km_nk"}),
        (ALGOS[1], {"offsets": [5, 22, 23, 33]}),
        (ALGOS[2], {"offsets": [0, 0, 3, 3, 40]}),
    ],
)
def test_batches_and_layouts(tmp_path, algo, options):
    steps = [{"step": step} for step in ("bias", "swiglu", "residual", "row_scale", "row_sumsq")]
    scaling = {"a": "block", "w": "tensor"} if "layout" in options else {"a": "tensor", "w": "row"}
    dtype = combinations.dtype("scaled", "fp16", "fp16", scaling=scaling)
    check(tmp_path, steps, algo, (40, 24, 24), dtype=dtype, **options)


def test_an_int32_c_is_added_exactly(tmp_path):
    steps = ["scale", {"step": "add_c", "dtype": "int32"}]
    program = read_ops(tmp_path, steps, "int8")[0].program
    a, w = (Buffer((16, 32), "int8", (32, 1)).put(1) for _ in range(2))
    d = Buffer((16, 16), "int32", (16, 1)).put(2**30 + 1)
    plan = recipe(parse_name("triton_16x16x32_s2_w4"), program, 80)
    launch(plan, (16, 16, 32, 1), [a, w, d, 3.0, 1.0, d], program)
    assert (d.get() == 2**30 + 1 + 3 * 32).all()


def test_more_groups_than_one_pass_over_the_offsets_takes(tmp_path):
    check(tmp_path, [], ALGOS[0], (22, 8, 8), offsets=[1] * 127 + [2, 4, 4, 21])


@pytest.mark.parametrize("scaling", ["row", "block"])
@pytest.mark.parametrize(("to", "largest"), [("e4m3", 448), ("e5m2", 57344), ("int8", 127)])
@pytest.mark.parametrize(("algo", "k"), [(0, 208), (-2, 4240), (-1, 131), (-1, 0)])
def test_quantizers(scaling, to, largest, algo, k):
    program, m = quantize.define("fp16", to, scaling), 9
    sizes = [operand.extent(m, 1, k) for operand in program.operands]
    x, scales, a = buffers = [
        Buffer(size, operand.dtype, (size[1] + 16, 1) if algo != -1 else (1, m + 1))
        for operand, size in zip(program.operands, sizes, strict=True)
    ]
    x.put(np.random.default_rng(0).standard_normal((m, k)) * np.arange(m)[:, None])
    plan = list(quantize.recipes(program, 80).values())[algo]
    launch(plan, (m, 1, k, 1), buffers)
    for index in range(sizes[1][1]):
        cols = slice(None) if scaling == "row" else slice(128 * index, 128 * index + 128)
        values = x.get((0, slice(None), cols)).astype(np.float32)
        most = np.abs(values).max(axis=1, initial=0)
        expected = np.where(most == 0, 1, most / np.float32(largest))
        assert np.array_equal(scales.take((0, slice(None), index)), expected)
        # The interpreter's fma rounds twice, so a tie may go either way.
        ends = [stored(values / expected[:, None] * (1 + e), to) for e in (-3e-7, 3e-7)]
        got = a.take((0, slice(None), cols))
        assert ((got == ends[0].astype(float)) | (got == ends[1].astype(float))).all()
    assert scales.is_poison()
    assert a.is_poison()


def packed_from(part, program, cut):
    """As runtime/pack.c launches the helper, for two parts that meet at row `cut`."""
    operand, arrays = program.operands[1], [vars(part)[name] for name in TENSORS]
    size = operand.extent(1, part.n, part.k)
    packed, tensors = Buffer(size, "int8", (size[1], 1)), []
    for array in arrays:
        data = np.frombuffer(b"" if array is None else array.tobytes(), np.int8)
        tensors.append(Buffer((1, data.size), "int8", (0, 1), array is not None).put(data))
    bits = part.bits or (4 if part.format == "awq" else operand.packing.bits)
    scale_type = SCALE_TYPES["fp32" if getattr(part.scales, "itemsize", 0) == 4 else "fp16"]
    group = part.k if part.group_size < 0 else part.group_size or operand.packing.group
    source = format_of(part).value, bits, scale_type, part.n, part.k, group, part.scale_rows or 1
    (plan,) = pack.recipes(pack.define(operand.packing), 80).values()
    for top, end in pairwise((0, cut, part.n)):
        numbers = (*source, top, 1, end - top, 0, top)
        launch(plan, (-(-end // 16) - top // 16, part.n, part.k, 1), [packed, *tensors, *numbers])
    return packed


@pytest.mark.parametrize("case", stored_formats.CASES, ids=stored_formats.IDS)
def test_a_checkpoints_weights_come_through_packing_and_the_product(tmp_path, case):
    sample, dtype, format, fields = case
    n, k = stored_formats.N, stored_formats.K
    program = read_ops(tmp_path, [], stored_formats.dtype_of(dtype, "fp16"))[0].program
    w = packed_from(stored_formats.checkpoint(sample, format, fields), program, cut=len(sample))
    a, d = Buffer((k, k), "fp16", (k, 1)).put(np.eye(k)), Buffer((k, n), "fp32", (n + 16, 1))
    plan = recipe(parse_name("triton_256x32x128_s2_w4"), program, 80)
    launch(plan, (k, n, k, 1), [a, w, d], program)
    stored_formats.assert_weights(
        d.take()[0].T, stored_formats.expected(sample, dtype, "fp16"), dtype
    )
    assert d.is_poison()


@triton.jit
def convert(source, target, FROM: tl.constexpr, TO: tl.constexpr):
    at = tl.arange(0, 65536)
    values = widen(tl.load(source + at), FROM).to(tl.float32)
    tl.store(target + at, narrow(values, target + at, TO))


@pytest.mark.parametrize("dtype", ["e4m3", "e5m2", "int8", "int32"])
def test_conversions_by_hand(dtype):
    """From every fp16 value and their neighbours in fp32, and back from every byte."""
    halves = np.arange(65536).astype(np.uint16).view(np.float16).astype(np.float32)
    wide, own = (Buffer((1, 65536), name, (0, 1)) for name in ("fp32", dtype))
    for values in (halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf), halves * 1e5):
        convert[(1,)](wide.put(values), own, "fp32", dtype)
        assert np.array_equal(own.get()[0, 0], stored(values, dtype).astype(float), equal_nan=True)
    own.bits[...] = np.arange(65536).astype(own.bits.dtype)
    convert[(1,)](own, wide, dtype, "fp32")
    assert np.array_equal(wide.get(), own.get(), equal_nan=True)
