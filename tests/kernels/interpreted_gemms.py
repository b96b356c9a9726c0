"""The Triton GEMM in Triton's interpreter."""

from dataclasses import replace
from itertools import cycle, pairwise

import combinations
import epilogue_reference
import layer_steps
import numpy as np
import pytest
import triton
import triton.language as tl
from interpreter_launches import Buffer, launch, pointers_to, read_ops

from aotgemm.check.bounds import rounded, stored
from aotgemm.kernels.families import parse_name
from aotgemm.kernels.triton_gemm.launches import recipe
from aotgemm.kernels.triton_support.elements import narrow, widen

pytest_plugins = ["interpreter_launches"]


def random_input(operand, size, k, random):
    if operand.kind in ("activation", "weight"):
        if operand.size == 1:
            deviation = 2
        elif operand.kind == "weight":
            deviation = max(1, k) ** -0.5
        else:
            deviation = 1.0
        return random.standard_normal(size) * deviation
    if operand.kind in ("matrix", "per_col") and not operand.scales:
        return random.standard_normal(size)
    return random.uniform(0.5, 1.5, size) * (0.1 if operand.scales else 1)


def check(tmp_path, steps, algo, shape, transposed=False, absent=(), dtype="fp16", **options):
    """Runs one algo on random inputs and compares its outputs with the reference.

    `options` may have a layout, a batch or offsets, and the name of an operand to broadcast.
    """
    offsets = options.get("offsets")
    random = np.random.default_rng(0)
    if offsets:
        batching = "grouped"
    elif "batch" in options:
        batching = "strided"
    else:
        batching = "none"
    batching = options.get("batching", batching)
    shape = (*shape, len(offsets) - 1 if offsets else options.get("batch", 1))
    program = read_ops(tmp_path, steps, dtype, batching)[0].program
    program = replace(program, layout=options.get("layout", "mk_nk"))
    buffers = []
    optional = [operand.name for operand in program.operands if operand.optional]
    for slot, operand in enumerate(program.operands):
        rows, cols = size = operand.extent(*shape)
        strides = (2, 2 * rows + 1) if transposed else (cols + 16, 1)
        strides = (1, rows + 16) if program.transposed(slot) else strides
        present = operand.name not in [optional[i] for i in absent if i < len(optional)]
        count = shape[3] if program.is_batched(slot) else 1
        buffer = Buffer(size, operand.dtype, strides, present, count)
        if operand.name == options.get("broadcast"):
            buffer = Buffer(size, operand.dtype, strides, present)
            buffer.strides["batch_stride"] = 0
        if operand.kind == "offsets":
            buffer.put(offsets)
        elif not operand.output:
            values = random_input(operand, buffer.bits.shape, shape[2], random)
            buffer.put(rounded(values, "fp16") if program.rounds_to_tf32(slot) else values)
        buffers.append(buffer)
    passed = []
    for operand, buffer in zip(program.operands, buffers, strict=True):
        if operand.kind == "scalar":
            passed.append(buffer.get().item())
        elif operand.by_pointers:
            passed.append(pointers_to(buffer))
        else:
            passed.append(buffer)
    tile = parse_name(algo)
    launch(recipe(tile, program, 90 if tile.tma else 80), shape, passed, program)
    for index, ends in enumerate(pairwise(offsets) if offsets else [(0, shape[0])] * shape[3]):
        if ends[0] > ends[1]:
            break
        if ends[0] < ends[1]:
            compare(steps, program, buffers, index, slice(*ends))
    assert all(b.is_poison() for o, b in zip(program.operands, buffers, strict=True) if o.output)


def compare(steps, program, buffers, index, rows):
    values = {}
    results = {}
    for operand, buffer in zip(program.operands, buffers, strict=True):
        over_m = operand.axes[0].dim == "m"
        part = (index % len(buffer.bits), rows if over_m else slice(None))
        if buffer.present and operand.output:
            results[operand.name] = buffer.take(part)
        elif buffer.present:
            values[operand.name] = buffer.get(part)
    epilogue_reference.apply_scales(values, program.product.a_scaling, program.product.w_scaling)
    epilogue_reference.assert_close(
        steps, values, results, {o.name: o.dtype for o in program.operands}
    )


ALGOS = (
    "triton_16x32x16_s2_w4_z2",
    "triton_16x32x16_s2_w4_k3_direct",
    "triton_32x32x16_s2_w4_fallback",
)

TMA = ("triton_16x32x16_s2_w4_k2_swap_direct_tma", "triton_128x256x32_s2_w8_tma")


@pytest.mark.parametrize("algo", [*ALGOS, "triton_8x32x16_s2_w4_swap_direct", *TMA])
@pytest.mark.parametrize("shape", [(1, 8, 8), (7, 72, 40), (83, 40, 24), (4, 8, 0)])
@pytest.mark.parametrize("steps", [[], ["bias", "swiglu", "residual", "row_lse"]])
def test_indexing(tmp_path, algo, shape, steps):
    check(tmp_path, [{"step": step} for step in steps], algo, shape)


def test_a_persistent_cta_takes_several_tiles(tmp_path):
    check(tmp_path, [{"step": "row_sum"}], TMA[1], (130, 520, 40))


@pytest.mark.parametrize("dtype", ["int8", "e4m3"])
@pytest.mark.parametrize("algo", ["triton_16x32x32_s2_w4_k2_swap", "triton_16x32x64_s2_w4"])
def test_8_bit_weights_come_four_in_a_word(tmp_path, dtype, algo):
    check(tmp_path, [], algo, (5, 40, 112), dtype=combinations.dtype("w8", "fp16", dtype))


@pytest.mark.parametrize("algo", [*ALGOS, TMA[0]])
def test_tf32_rounds_its_factors_to_the_nearest(tmp_path, algo):
    program = read_ops(tmp_path, [], "tf32", "none")[0].program
    tile = parse_name(algo)
    a, w = (
        Buffer((rows, 32), "fp32", (32, 1)).put(epilogue_reference.BELOW_ONE) for rows in (4, 8)
    )
    a.bits[0, 3, 5] = 0x7FFFFFFF  # the NaN that a GPU makes
    d = Buffer((4, 8), "fp32", (8, 1))
    launch(recipe(tile, program, 90 if tile.tma else 80), (4, 8, 32, 1), [a, w, d], program)
    np.testing.assert_array_equal(d.get()[0], np.full((8, 4), [32, 32, 32, np.nan]).T)


def test_the_fallback_takes_any_stride(tmp_path):
    steps = [{"step": step} for step in ("bias", "row_scale", "geglu", "add_c", "store", "row_sum")]
    check(tmp_path, steps, ALGOS[2], (35, 37, 19), transposed=True)


def test_more_pieces_than_one_pass_of_the_second_launch_takes(tmp_path):
    check(tmp_path, [{"step": "row_lse"}], "triton_16x64x16_s2_w4_direct", (3, 4200, 8))


@pytest.mark.parametrize(("index", "name"), list(enumerate(epilogue_reference.EPILOGUES)))
def test_epilogues(tmp_path, index, name):
    absent = (index % 3,) if name.startswith("mix") else ()
    check(
        tmp_path, epilogue_reference.EPILOGUES[name], ALGOS[index % 3], (9, 40, 24), absent=absent
    )


@pytest.mark.parametrize(("index", "dtype"), list(enumerate(combinations.DTYPES)))
def test_dtypes(tmp_path, index, dtype):
    dtype = {key: value for key, value in dtype.items() if value != "fp16" or key != "acc"}
    algo = ("16x128x256_s2_w4", "16x64x64_s2_w4_k2_direct", "16x64x32_s2_w4_fallback")[index % 3]
    steps = [{"step": "swiglu"}] if index % 2 else []
    check(tmp_path, steps, f"triton_{algo}", (5, 144, 400), dtype=dtype)


@pytest.mark.parametrize(
    ("algo", "options"),
    [
        (ALGOS[0], {"batch": 3, "layout": "km_kn"}),
        (ALGOS[1], {"batch": 2, "layout": "mk_kn"}),
        (ALGOS[2], {"batch": 2}),
        (ALGOS[0], {"batch": 3, "batching": "pointers", "layout": "km_kn"}),
        (ALGOS[1], {"batch": 2, "batching": "pointers"}),
        (ALGOS[0], {"offsets": [0, 0, 3, 3, 40], "layout": "km_nk"}),
        (ALGOS[1], {"offsets": [5, 22, 23, 33]}),
        (ALGOS[2], {"offsets": [0, 0, 3, 3, 40]}),
        (TMA[0], {"batch": 3, "layout": "km_kn", "broadcast": "w"}),
        (TMA[1], {"batch": 3, "layout": "mk_kn", "broadcast": "a"}),
        (TMA[0], {"offsets": [5, 22, 23, 33], "layout": "km_nk"}),
        (TMA[1], {"offsets": [0, 0, 3, 3, 40]}),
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


@pytest.mark.parametrize(("beta", "expected"), [(0, 48), (2, np.nan)])
def test_a_beta_of_0_on_the_device_drops_c(tmp_path, beta, expected):
    steps = [{"step": name, "dtype": "fp16"} for name in ("device_scale", "device_add_c")]
    program = read_ops(tmp_path, steps, "fp16")[0].program
    a, w = (Buffer((16, 32), "fp16", (32, 1)).put(1) for _ in range(2))
    d = Buffer((16, 16), "fp16", (16, 1)).put(np.nan)
    scalars = [Buffer((1, 1), "fp16", (1, 1)).put(value) for value in (1.5, beta)]
    plan = recipe(parse_name("triton_16x16x32_s2_w4"), program, 80)
    launch(plan, (16, 16, 32, 1), [a, w, d, *scalars, d], program)
    assert np.array_equal(d.get(), np.full((1, 16, 16), expected), equal_nan=True)


@pytest.mark.parametrize("algo", [ALGOS[0], ALGOS[1], TMA[1]])
@pytest.mark.parametrize(
    "offsets",
    [[0, 20, 0, 20, 0, 20, 0], [3, 9, 9, 30, 29, 40], [0] * 126 + [7, 7, 18, 2, 2, 40], [9, 0, 40]],
    ids=["alternating", "one less", "in the second pass", "at once"],
)
def test_the_groups_end_where_the_offsets_go_down(tmp_path, algo, offsets):
    check(tmp_path, [], algo, (40, 40, 48), offsets=offsets)


def test_more_groups_than_one_pass_over_the_offsets_takes(tmp_path):
    check(tmp_path, [], ALGOS[0], (22, 8, 8), offsets=[1] * 127 + [2, 4, 4, 21])


def layer_buffer(operand, shape, values, head_dim):
    if operand.kind == "cache":
        row = layer_steps.KV_HEADS * head_dim
        size = layer_steps.BLOCK_SIZE
        buffer = Buffer((layer_steps.BLOCKS * size, row), operand.dtype, (row, 1))
        buffer.strides |= {"col_stride": head_dim, "batch_stride": size * row}
        return buffer
    contents = np.empty(operand.extent(*shape)) if operand.output else values[operand.name]
    count, *size = (1, 1, *contents.shape)[-3:]
    buffer = Buffer(size, operand.dtype, (size[1] + 16, 1), count=count)
    if not operand.output and operand.passed_as == "strided":
        values[operand.name] = rounded(contents, operand.dtype)
    return buffer if operand.output else buffer.put(contents)


@pytest.mark.parametrize(
    ("name", "algo"),
    list(zip(layer_steps.EPILOGUES, cycle(["s2_w4_k2_direct", "s2_w4", "s2_w4_swap_tma"]))),
)
def test_layer_steps(tmp_path, name, algo):
    scaling = "block" if "k2" in algo else "row"
    dtype = combinations.dtype("scaled", "fp16", "fp16", scaling=scaling)
    ops = read_ops(tmp_path, layer_steps.EPILOGUES[name], dtype, layer_steps.batching(name))
    program = ops[0].program
    shape, values = layer_steps.inputs(
        name, program, 7 if "k2" in algo else 19, 144, np.random.default_rng(0)
    )
    passed = [
        np.asarray(values[operand.name]).item()
        if operand.passed_as in ("float", "integer")
        else layer_buffer(operand, shape, values, layer_steps.head_dim(name))
        for operand in program.operands
    ]
    tile = parse_name(f"triton_16x{max(128, program.span) * len(program.weights)}x128_{algo}")
    launch(recipe(tile, program, 90 if tile.tma else 80), shape, passed, program)
    outputs = {
        o.name: buffer for o, buffer in zip(program.operands, passed, strict=True) if o.output
    }
    written = {key: buffer.bits[0] != -1 for key, buffer in outputs.items()}
    results = {key: buffer.take()[0] for key, buffer in outputs.items()}
    layer_steps.assert_close(name, values, program, results, written)
    assert all(buffer.is_poison() for buffer in outputs.values())


@triton.jit
def convert(source, target, FROM: tl.constexpr, TO: tl.constexpr):
    at = tl.arange(0, 65536)
    values = widen(tl.load(source + at), FROM).to(tl.float32)
    tl.store(target + at, narrow(values, target + at, TO))


@pytest.mark.parametrize("dtype", ["e4m3", "e5m2", "int8", "int32"])
def test_conversions_by_hand(dtype):
    """Narrows every fp16 value and its neighbours in fp32, and then widens every byte."""
    halves = np.arange(65536).astype(np.uint16).view(np.float16).astype(np.float32)
    wide = Buffer((1, 65536), "fp32", (0, 1))
    narrowed = Buffer((1, 65536), dtype, (0, 1))
    for values in (halves, np.nextafter(halves, 0), np.nextafter(halves, np.inf), halves * 1e5):
        convert[(1,)](wide.put(values), narrowed, "fp32", dtype)
        assert np.array_equal(
            narrowed.get()[0, 0], stored(values, dtype).astype(float), equal_nan=True
        )
    narrowed.bits[...] = np.arange(65536).astype(narrowed.bits.dtype)
    convert[(1,)](narrowed, wide, dtype, "fp32")
    assert np.array_equal(wide.get(), narrowed.get(), equal_nan=True)
