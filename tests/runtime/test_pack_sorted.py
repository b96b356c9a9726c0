"""NAME_pack_sorted_DTYPE on the stand-in driver, whose copies take host memory as device memory."""

from dataclasses import replace

import numpy as np
import pytest
import stored_formats
from made_up_arrays import array, numbers
from support import CUDA_ERROR, H100, INVALID_ARGUMENT, NOT_SUPPORTED, OK, write_spec

import aotgemm
from aotgemm.binding.calls import run_pack
from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.ir.operand import Shape
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

CODES, SCALES, PACKED = (slot << 40 for slot in (5, 6, 8))
N = 32
K = 256
G_IDX = stored_formats.checkpoint("desc_act", "gptq", {}).g_idx
ORDER = np.argsort(G_IDX, kind="stable")
GPTQ = Checkpoint("gptq", N, K, CODES, SCALES, g_idx=G_IDX, group_size=64, act_order=True)
NO_ACT_ORDER = replace(GPTQ, g_idx=None, act_order=False)
POISON = -7
# These are positions among the kernel's arguments.
G_IDX_ARG = 7
ORDER_ARG = 21


@pytest.fixture
def library(driver, built):
    return driver.open(built("tests/specs/packed.yaml"))


@pytest.fixture
def pack(driver, library):
    """Takes parts whose g_idx is an array. Returns the status, and the order between two guards."""

    def run(*parts, k=K, experts=1, order_address=None, packed_address=PACKED):
        guarded = np.full(k + 2, POISON, np.int32)
        if order_address is None:
            order_address = guarded[1:].ctypes.data
        with_addresses = [
            part if part.g_idx is None else replace(part, g_idx=part.g_idx.ctypes.data)
            for part in parts
        ]
        status = run_pack(
            library.helpers["packed_pack_zeros"],
            int(driver.ffi.cast("size_t", driver.stream())),
            with_addresses,
            ["fp16"] * len(parts),
            Shape(1, N * len(parts), k, experts),
            packed_address,
            order_address,
        )
        assert guarded[0] == guarded[-1] == POISON
        if status != OK:
            assert (guarded == POISON).all()
            assert driver.calls("cuLaunchKernelEx") == 0
        return status, guarded[1:-1]

    return run


def changed(g_idx, col, group):
    g_idx = g_idx.copy()
    g_idx[col] = group
    return g_idx


def test_the_kernel_gets_the_order_in_place_of_g_idx(driver, pack):
    stack = replace(GPTQ, g_idx=np.stack([G_IDX] * 3))
    status, order = pack(stack, stack, experts=3)
    assert (status, order.tolist()) == (OK, ORDER.tolist())
    assert driver.calls("cuLaunchKernelEx") == 2
    assert (numbers(driver)[G_IDX_ARG], numbers(driver)[ORDER_ARG]) == (0, order.ctypes.data)
    assert driver.calls("cuStreamSynchronize") == 7  # after each copy


def test_first_col_counts_sorted_columns(pack):
    status, order = pack(replace(GPTQ, first_col=64), k=128)
    assert (status, order.tolist()) == (OK, ORDER[64:192].tolist())


@pytest.mark.parametrize("g_idx", [None, np.arange(K, dtype=np.int32) // 64], ids=["null", "usual"])
def test_without_act_order_the_columns_keep_their_places(pack, g_idx):
    status, order = pack(replace(NO_ACT_ORDER, g_idx=g_idx, first_col=32), k=100)
    assert (status, order.tolist()) == (OK, list(range(32, 132)))


def test_the_last_group_may_be_short(library, pack):
    g_idx = np.random.default_rng(0).permutation(200).astype(np.int32) // 64
    one_too_many = changed(g_idx, g_idx.argmin(), 3)
    assert pack(replace(GPTQ, k=200, g_idx=one_too_many), k=200)[0] == INVALID_ARGUMENT
    assert "more than 8 columns into group 3" in library.last_error()
    status, order = pack(replace(GPTQ, k=200, g_idx=g_idx), k=200)
    assert (status, order.tolist()) == (OK, np.argsort(g_idx, kind="stable").tolist())


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"g_idx": changed(G_IDX, 9, 4)}, INVALID_ARGUMENT, ".g_idx[9] of expert 0 is 4, and"),
        ({"g_idx": changed(G_IDX, 0, -1)}, INVALID_ARGUMENT, ".g_idx[0] of expert 0 is -1"),
        ({"g_idx": changed(G_IDX, ORDER[0], 2)}, INVALID_ARGUMENT, "64 columns into group 2"),
        ({"group_size": 32}, INVALID_ARGUMENT, "more than 32 columns into group"),
        ({"g_idx": None}, INVALID_ARGUMENT, ".g_idx is null, and GPTQ with act-order needs it"),
        ({"format": "gguf_q4_0"}, INVALID_ARGUMENT, "and Q4_0 has neither"),
        ({"g_idx": G_IDX[::-1].copy()}, NOT_SUPPORTED, "expert 0, has another order"),
        ({"g_idx": None, "act_order": False}, NOT_SUPPORTED, "than parts[0], expert 0"),
    ],
)
def test_a_wrong_part_is_named(library, pack, changes, status, message):
    assert pack(GPTQ, replace(GPTQ, **changes))[0] == status
    assert library.last_error().startswith("packed_pack_sorted_zeros: parts[1]")
    assert message in library.last_error()


def test_an_expert_with_another_order_is_named(library, pack):
    stack = replace(GPTQ, g_idx=np.stack([G_IDX, G_IDX, G_IDX[::-1]]))
    assert pack(stack, experts=3)[0] == NOT_SUPPORTED
    assert "parts[0], expert 2, has another order of columns" in library.last_error()


@pytest.mark.parametrize(
    ("address", "message"),
    [
        (0, "order is null"),
        ((9 << 40) + 2, "order is not aligned"),
        (PACKED - 4 * K + 4, "order overlaps packed"),
        (SCALES + 4, "parts[0].scales overlaps order"),
        (2**64 - 4, "order reaches past the end of memory"),
    ],
)
def test_where_the_order_goes(library, pack, address, message):
    assert pack(GPTQ, order_address=address)[0] == INVALID_ARGUMENT
    assert message in library.last_error()


@pytest.mark.parametrize("address", [0, PACKED + 8])
def test_a_bad_destination_leaves_the_order_alone(library, pack, address):
    assert pack(GPTQ, packed_address=address)[0] == INVALID_ARGUMENT
    assert "packed is null or not aligned" in library.last_error()


def test_it_refuses_to_be_captured(driver, library, pack):
    driver.c.standin_set_capturing(H100, 1)
    assert pack(GPTQ)[0] == NOT_SUPPORTED
    assert "cannot be captured in a graph" in library.last_error()


@pytest.mark.parametrize("function", [b"cuMemcpyDtoHAsync_v2", b"cuStreamSynchronize"])
def test_a_failure_of_the_driver_leaves_the_context_as_it_was(driver, pack, function):
    driver.c.standin_set_current(1)
    driver.c.standin_fail(function, 1)
    assert pack(GPTQ)[0] == CUDA_ERROR
    assert driver.c.standin_current() == 1


def test_the_other_pack_function_refuses_act_order_and_names_this_one(library):
    part = replace(GPTQ, g_idx=None)
    helper = library.helpers["packed_pack_zeros"]
    assert run_pack(helper, 0, [part], ["fp16"], Shape(1, N, K, 1), PACKED) == NOT_SUPPORTED
    assert library.last_error().endswith("call packed_pack_sorted_zeros")


def test_from_python(driver, library, built):
    driver.c.standin_set_current(0)
    loaded = aotgemm.load(driver.folder / built("tests/specs/packed.yaml").name)
    packed = array(PACKED, loaded.packed_bytes_zeros(N, K), code="|u1")
    part = replace(
        GPTQ,
        codes=array(CODES, K // 8, N, code="<i4"),
        scales=array(SCALES, 4, N, code="<f2"),
        g_idx=array(G_IDX.ctypes.data, K, code="<i4"),
    )
    order = np.zeros(K, np.int32)
    loaded.pack_sorted_zeros(packed, array(order.ctypes.data, K, code="<i4"), part)
    assert order.tolist() == ORDER.tolist()
    for length, code, message in ((K - 1, "<i4", "needs 1024"), (K, "<f4", "has to be int32")):
        with pytest.raises(aotgemm.InputError, match=message):
            loaded.pack_sorted_zeros(packed, array(order.ctypes.data, length, code=code), part)
    assert not hasattr(loaded, "pack_sorted_nvfp4")


W4 = "{name: w4, a: bf16, w: int4}"


@pytest.mark.parametrize(
    ("keys", "sorted_names"),
    [
        ({"epilogues": "{pack_sorted: []}"}, {None}),
        ({"helpers": "{pack_sorted_w4: {helper: combine, top_k: 2}}"}, {None}),
        (
            {"dtypes": f"[{W4}, {{name: sorted_w4, a: fp16, w: int4}}]"},
            {None, "t_pack_sorted_sorted_w4"},
        ),
    ],
)
def test_a_spec_that_has_the_name_keeps_it(tmp_path, keys, sorted_names):
    spec = read_spec(write_spec(tmp_path, **{"dtypes": f"[{W4}]", **keys}))
    with pytest.warns(aotgemm.AotgemmWarning, match=r":\d+: the C name t_pack_sorted_w4 is"):
        functions = {variant.function for variant in plan(spec)}
    assert {getattr(function, "sorted_name", None) for function in functions} == sorted_names
    assert "t_pack_sorted_w4" in {function.name for function in functions}
