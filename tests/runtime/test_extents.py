"""Operands that reach too far or onto each other: caches, any huge stride, and pack's tensors."""

import json
from dataclasses import replace
from itertools import product

import pytest
import stored_formats
from hypothesis import given
from hypothesis import strategies as st
from support import INVALID_ARGUMENT, OK, Call, write_spec

from aotgemm.binding import calls
from aotgemm.binding.checkpoint import TENSORS, Checkpoint
from aotgemm.builder.build import build
from aotgemm.ir.operand import Shape

HUGE = 2**63 - 16
HEAD = 64
KV_HEADS = 2
BLOCK_SIZE = 16
BLOCKS = 7
TOKEN = KV_HEADS * HEAD
BLOCK = BLOCK_SIZE * KV_HEADS * HEAD
KEYS = 50 << 40
VALUES = 51 << 40
PACKED = 52 << 40


@pytest.fixture
def layers(driver, built):
    return driver.open(built("tests/specs/layers.yaml"))


def cache_call(layers, keys, values=None, has_values=True, **counts):
    """Each cache is given as its address, followed by its token, head and block strides."""
    op = layers.ops["layers_qkv_bf16"]
    integers = {"q_heads": 4, "kv_heads": KV_HEADS, "table_rows": 99}
    integers |= {"block_size": BLOCK_SIZE, "blocks": BLOCKS, **counts}
    n = (4 + (2 if has_values else 1) * integers["kv_heads"]) * HEAD
    caches = {"k_cache": keys, "v_cache": values or (VALUES, *keys[1:])}
    call = calls.Call(op, Shape(5, n, 32))
    for slot, operand in enumerate(op.program.operands):
        if operand.name in integers:
            call.set(slot, integers[operand.name])
        elif operand.name in caches:
            call.set(slot, calls.Strided(*caches[operand.name]))
        else:
            call.set(slot, calls.Strided((slot + 1) << 40, operand.extent(5, n, 32)[1], 1))
    return call


def stream_of(driver):
    return int(driver.ffi.cast("size_t", driver.stream()))


@pytest.mark.parametrize(
    ("strides", "message"),
    [
        ((HUGE, HEAD, BLOCK), "past the end of memory"),
        ((TOKEN, HUGE, BLOCK), "past the end of memory"),
        ((TOKEN, HEAD, HUGE), "past the end of memory"),
        ((TOKEN, HEAD, 2**59), "past the end of memory"),
        ((0, HEAD, BLOCK), "overlap"),
        ((TOKEN, 0, BLOCK), "overlap"),
        ((TOKEN, HEAD, 0), "overlap"),
        ((HEAD, HEAD, BLOCK), "overlap"),
        ((TOKEN, HEAD - 8, BLOCK), "overlap"),
        ((TOKEN, HEAD, BLOCK - 8), "overlap"),
    ],
)
@pytest.mark.parametrize("name", ["k_cache", "v_cache"])
def test_a_cache_with_wrong_strides(layers, driver, name, strides, message):
    caches = {"k_cache": (KEYS, TOKEN, HEAD, BLOCK), "v_cache": (VALUES, TOKEN, HEAD, BLOCK)}
    caches[name] = (caches[name][0], *strides)
    assert cache_call(layers, *caches.values()).run(stream_of(driver)) == INVALID_ARGUMENT
    assert name in layers.last_error()
    assert message in layers.last_error()
    assert driver.calls("cuLaunchKernelEx") == 0


# The distance from the keys to the values in elements, and the token, head and block strides.
LAYOUTS = {
    "[2, blocks, tokens, heads, dim]": (BLOCKS * BLOCK, TOKEN, HEAD, BLOCK),
    "[blocks, 2, tokens, heads, dim]": (BLOCK, TOKEN, HEAD, 2 * BLOCK),
    "[blocks, 2, heads, tokens, dim]": (BLOCK, HEAD, BLOCK_SIZE * HEAD, 2 * BLOCK),
    "[blocks, tokens, heads, 2, dim]": (HEAD, 2 * TOKEN, 2 * HEAD, 2 * BLOCK),
    "[2, heads, blocks, tokens, dim]": (BLOCKS * BLOCK, HEAD, BLOCKS * BLOCK // 2, BLOCK // 2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_keys_and_values_in_one_buffer(layers, driver, layout):
    distance, *strides = LAYOUTS[layout]
    call = cache_call(layers, (KEYS, *strides), (KEYS + 2 * distance, *strides))
    assert call.run(stream_of(driver)) == OK


def test_keys_and_values_at_one_address(layers, driver):
    cache = KEYS, TOKEN, HEAD, BLOCK
    assert cache_call(layers, cache, cache).run(stream_of(driver)) == INVALID_ARGUMENT
    assert "k_cache overlaps params->v_cache" in layers.last_error()


@pytest.mark.parametrize("count", ["blocks", "block_size", "kv_heads"])
def test_a_cache_that_is_not_written_may_have_any_strides(layers, driver, count):
    for stride in (0, HUGE):
        cache = KEYS, stride, stride, stride
        assert cache_call(layers, cache, cache, **{count: 0}).run(stream_of(driver)) == OK


def test_a_projection_without_v_needs_no_real_value_cache(layers, driver):
    call = cache_call(layers, (KEYS, TOKEN, HEAD, BLOCK), (KEYS, 0, 0, 0), has_values=False)
    assert call.run(stream_of(driver)) == OK


def test_a_query_needs_no_caches(layers, driver):
    assert cache_call(layers, (0, 0, 0, 0), (0, 0, 0, 0)).query(stream_of(driver))[0] == OK


@given(
    counts=st.tuples(*[st.integers(1, 3)] * 3),
    strides=st.tuples(*[st.integers(0, 20).map(lambda quarters: quarters * HEAD // 2)] * 3),
)
def test_a_cache_is_refused_exactly_if_two_heads_share_an_element(layers, driver, counts, strides):
    starts = [
        sum(index * stride for index, stride in zip(indexes, strides, strict=True))
        for indexes in product(*map(range, counts))
    ]
    elements = {start + column for start in starts for column in range(HEAD)}
    named = dict(zip(("block_size", "kv_heads", "blocks"), counts, strict=True))
    status = cache_call(layers, (KEYS, *strides), **named).run(stream_of(driver))
    assert status == (OK if len(elements) == len(starts) * HEAD else INVALID_ARGUMENT)


@pytest.mark.parametrize("name", ["sample_mixed_fp16", "sample_rows_fp16"])
def test_a_huge_stride_of_any_other_operand(library, driver, name):
    op = library.ops[name]
    for operand in op.program.operands:
        for stride, length in zip(
            ("row_stride", "col_stride"), operand.extent(9, 9, 9), strict=True
        ):
            if length > 1:
                call = Call(op)
                call.give_workspace(1 << 30)
                setattr(call.fields[operand.name], stride, HUGE)
                assert call.run(driver.stream()) == INVALID_ARGUMENT
                assert f"{operand.name}'s strides reach past the end of memory" in call.error


def test_a_workspace_at_the_end_of_memory(library, driver):
    call = Call(library.ops["sample_rows_fp16"])
    call.give_workspace(1 << 30, address=2**63 - 256)
    assert call.run(driver.stream()) == INVALID_ARGUMENT
    assert "workspace reaches past the end of memory" in call.error


def pack(library, driver, helper, parts, shape, packed=PACKED, scale_type="fp16"):
    scale_types = [scale_type] * len(parts)
    return calls.run_pack(
        library.helpers[helper], stream_of(driver), parts, scale_types, shape, packed
    )


@pytest.mark.parametrize("tensor", ["codes", "scales", "zeros", "g_idx"])
@pytest.mark.parametrize("address", [PACKED, PACKED - 16, PACKED + 100, 2**63 - 8])
def test_pack_launches_nothing_if_a_later_part_overlaps(driver, built, tensor, address):
    library = driver.open(built("tests/specs/packed.yaml"))
    first = Checkpoint("gptq", 256, 512, KEYS, VALUES)
    parts = [first, replace(first, **{tensor: address})]
    status = pack(library, driver, "packed_pack_zeros", parts, Shape(1, 512, 512))
    assert (status, driver.calls("cuLaunchKernelEx")) == (INVALID_ARGUMENT, 0)
    assert f"parts[1].{tensor}" in library.last_error()


# Few dtypes keep the build short: the widest one takes every sample that is not FP4.
FP4 = ("mxfp4", "nvfp4")
WIDEST = {"w": "int8", "group_size": 16, "zero_points": "float"}


@pytest.fixture(scope="module")
def packers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packers")
    dtypes = [stored_formats.dtype_of(name, "fp16") for name in FP4]
    dtypes.append({"name": "any_fp16", "a": "fp16", **WIDEST})
    keys = {"dtypes": json.dumps(dtypes), "tiles": "[16x64x64]", "fallback": "false"}
    build(write_spec(folder, **keys), folder / "out")
    return folder / "out"


@pytest.mark.parametrize("case", {case[0]: case for case in stored_formats.CASES}.values(), ids=str)
def test_pack_knows_where_each_tensor_of_a_real_checkpoint_ends(driver, packers, case):
    sample, dtype, format, fields = case
    library = driver.open(packers)
    experts = 3
    name = f"{dtype}_fp16" if dtype in FP4 else "any_fp16"
    keys = stored_formats.DTYPES[dtype]
    if not format.startswith("gguf") and dtype not in FP4:
        # The widest dtype's defaults are not the sample's.
        bits = 4 if keys["w"] == "int4" or format == "awq" else 8
        fields = {"bits": bits, "group_size": keys.get("group_size", 128), **fields}
    real = stored_formats.checkpoint(sample, format, fields)
    arrays = {name: vars(real)[name] for name in TENSORS if vars(real)[name] is not None}
    apart = replace(real, **{name: (index + 1) << 40 for index, name in enumerate(arrays)})
    scale_type = "fp32" if getattr(real.scales, "itemsize", 0) == 4 else "fp16"
    shape = Shape(1, real.n, real.k, experts)
    packed_end = PACKED + experts * getattr(library.c, f"t_packed_bytes_{name}")(real.n, real.k)
    for tensor, array in arrays.items():
        just_before = PACKED - experts * array.nbytes
        statuses = {
            just_before: OK,
            just_before + 1: INVALID_ARGUMENT,
            packed_end - 1: INVALID_ARGUMENT,
            packed_end: OK,
        }
        for address, status in statuses.items():
            part = replace(apart, **{tensor: address})
            got = pack(library, driver, f"t_pack_{name}", [part], shape, scale_type=scale_type)
            assert got == status, (tensor, address - PACKED, library.last_error())
