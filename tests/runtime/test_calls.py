"""The generated C's checks and arguments, through cffi, with and without a driver."""

import json
import struct

import pytest
from support import (
    INVALID_ARGUMENT,
    NO_DRIVER,
    NOT_SUPPORTED,
    OK,
    WORKSPACE_TOO_SMALL,
    Call,
    copy_with_driver,
)

SIZE_MAX = 2**64 - 1


@pytest.fixture
def driverless(sample, tmp_path):
    return copy_with_driver(sample, tmp_path / "library", "libnone.so.1")


def test_the_library_answers_with_no_driver(driverless, sample):
    c = driverless.c
    ffi = driverless.ffi
    count = c.sample_linear_bf16_get_num_algos()
    names = [ffi.string(c.sample_linear_bf16_get_algo_name(i)).decode() for i in range(count)]
    assert names == [
        "triton_128x128x64_s5_w4",
        "triton_16x64x128_s4_w4_k4_direct",
        "cute_128x128x64_s6_c2x1",
        "cute_16x64x128_s5_c1x1_w4_k2_swap_direct",
        "cute_32x64x128_s4_c1x1_w4_swap_direct",
        "triton_64x64x32_s2_w4_fallback",
    ]
    assert [c.sample_linear_bf16_get_algo_name(i) for i in (-1, count)] == [ffi.NULL] * 2
    assert ffi.string(c.sample_manifest()) == (sample / "manifest.json").read_bytes()
    assert driverless.last_error() == ""
    assert c.unload_sample() == OK
    assert c.load_sample() == NO_DRIVER
    call = Call(driverless.ops["sample_linear_bf16"])
    assert call.run(ffi.NULL) == call.query(ffi.NULL)[0] == NO_DRIVER
    assert "libnone.so.1" in call.error


def test_the_structs_match_the_manifest(driverless, sample):
    ffi = driverless.ffi
    sizes = [ffi.sizeof(f"aotgemm_{name}") for name in ("input", "output", "problem", "plan")]
    assert sizes == [32, 32, 152, 16]
    ops = {op["name"]: op for op in json.loads((sample / "manifest.json").read_text())["ops"]}
    fields = [(field["name"], field["offset"]) for field in ops["sample_mixed_fp16"]["params"]]
    assert fields == [
        ("alpha", 0),
        ("bias", 8),
        ("up_bias", 40),
        ("up", 72),
        ("beta", 104),
        ("c", 112),
    ]
    assert [ffi.offsetof("sample_mixed_fp16_params", name) for name, _ in fields] == [
        offset for _, offset in fields
    ]


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda call: setattr(call, "problem", call.ffi.NULL), "problem is null"),
        (lambda call: setattr(call, "params", call.ffi.NULL), "params is null"),
        (lambda call: setattr(call.problem, "size", 144), "size is 144"),
        (lambda call: setattr(call.problem, "flags", 16), "flags"),
        (lambda call: setattr(call.problem, "m", -1), "m is negative"),
        (lambda call: setattr(call.problem, "n", -1), "n is negative"),
        (lambda call: setattr(call.problem, "k", -(2**63)), "k is negative"),
        (lambda call: call.point("a", 0), "a.data is null"),
        (lambda call: call.point("d", 0), "d.data is null"),
        (lambda call: call.point("up", 0), "params->up.data is null"),
        (lambda call: call.point("c", 0), "params->c.data is null"),
        (lambda call: call.point("w", 4097), "w.data is not aligned"),
        (lambda call: call.give_workspace(1024, 4096 + 16), "workspace"),
        (lambda call: setattr(call.problem.a, "row_stride", -512), "a.row_stride is negative"),
        (lambda call: setattr(call.params.bias, "col_stride", -1), "bias.col_stride is negative"),
        (lambda call: setattr(call.problem.d, "row_stride", 255), "d.row_stride"),
        (lambda call: setattr(call.problem.d, "col_stride", 0), "overlap"),
    ],
)
def test_a_wrong_call_is_named_with_no_driver(driverless, spoil, named):
    call = Call(driverless.ops["sample_mixed_fp16"])
    spoil(call)
    assert call.run(call.ffi.NULL) == INVALID_ARGUMENT
    assert call.error.startswith("sample_mixed_fp16: ")
    assert named in call.error


@pytest.mark.parametrize("algo", [-2, 3, 2**31 - 1])
def test_a_bad_algo_id(driverless, algo):
    call = Call(driverless.ops["sample_mixed_fp16"])
    assert call.run(call.ffi.NULL, algo) == call.query(call.ffi.NULL, algo)[0] == INVALID_ARGUMENT
    assert "algo_id" in call.error


@pytest.mark.parametrize("shape", [(0, 8, 8), (8, 0, 8), (0, 2**40, 0)])
def test_empty_work_touches_nothing(library, driver, shape):
    call = Call(library.ops["sample_mixed_fp16"], *shape)
    for name in ("a", "w", "d"):
        call.point(name, 0)
    call.params = call.ffi.NULL
    status, plan = call.query(driver.stream())
    assert (status, plan.workspace_bytes) == (OK, 0)
    assert call.run(driver.stream(), plan.algo_id) == OK
    assert driver.calls("*") == 0


@pytest.mark.parametrize(
    "shape", [(2**31, 8, 8), (8, 2**32 + 8, 8), (8, 8, 2**31), (2**25, 2**25, 8)]
)
def test_sizes_are_never_truncated(library, driver, shape):
    call = Call(library.ops["sample_linear_bf16"], *shape)
    assert call.run(driver.stream()) == NOT_SUPPORTED
    assert driver.calls("cuLaunchKernelEx") == 0


def test_k_of_zero_launches_without_a_or_w(library, driver):
    call = Call(library.ops["sample_linear_bf16"], 4, 8, 0)
    call.point("a", 0)
    call.point("w", 0)
    assert call.run(driver.stream(), call.algo("cute_128")) == OK
    assert (driver.calls("cuLaunchKernelEx"), driver.calls("cuTensorMapEncodeTiled")) == (1, 1)


@pytest.mark.parametrize("algo", ["triton_64x64x32_s4", "cute", "fallback"])
def test_a_float_arrives_as_four_bytes(library, driver, algo):
    call = Call(library.ops["sample_mixed_fp16"])
    call.params.alpha = 0.5
    call.params.beta = -3.25
    assert call.run(driver.stream(), call.algo(algo)) == OK
    assert driver.args().count(struct.pack("f", 0.5)) == 1
    assert driver.args().count(struct.pack("f", -3.25)) == 1


def test_c_is_not_passed_when_beta_is_zero(library, driver):
    call = Call(library.ops["sample_mixed_fp16"])
    call.point("c", 0xC0000)
    for beta, passed in ((1, True), (0, False)):
        call.params.beta = beta
        assert call.run(driver.stream(), call.algo("fallback")) == OK
        assert (struct.pack("Q", 0xC0000) in driver.args()) == passed
    call.point("c", 0)
    assert call.run(driver.stream()) == OK


def test_tensor_maps_describe_the_operands(library, driver):
    call = Call(library.ops["sample_strict_bf16"], m=300, n=1000, k=520)
    call.problem.a.row_stride = 528
    assert call.run(driver.stream()) == OK
    maps = [driver.tensor_map(index) for index in range(5)]
    assert [(m.data >> 40, m.rows, m.cols, m.row_bytes, m.box_rows) for m in maps] == [
        (1, 300, 520, 1056, 128),
        (1, 300, 520, 1056, 300 % 128),
        (2, 1000, 520, 1040, 64),
        (2, 1000, 520, 1040, 1000 % 64),
        (3, 300, 1000, 2000, 64),
    ]
    launch = driver.launch()
    assert (launch.blocks, launch.cluster, launch.threads, launch.overlaps) == (32, 2, 384, 1)


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda call: call.point("a", (1 << 40) + 2), "a does not fit"),
        (lambda call: setattr(call.problem.w, "row_stride", 516), "w does not fit"),
        (lambda call: setattr(call.problem.a, "row_stride", 0), "a does not fit"),
        (lambda call: setattr(call.problem.a, "row_stride", 2**36 + 2**20), "a does not fit"),
        (lambda call: setattr(call.problem, "n", 251), "multiple of 16 bytes"),
    ],
)
def test_without_a_fallback_a_misfit_is_refused(library, driver, spoil, named):
    call = Call(library.ops["sample_strict_bf16"])
    spoil(call)
    assert call.run(driver.stream()) == call.query(driver.stream())[0] == NOT_SUPPORTED
    assert named in call.error
    assert driver.calls("cuLaunchKernelEx") == 0


def test_the_stride_of_a_lone_row_is_ignored(library, driver):
    call = Call(library.ops["sample_strict_bf16"], m=1)
    call.problem.a.row_stride = call.problem.d.row_stride = 0
    assert call.run(driver.stream()) == OK


def test_split_k_asks_for_its_workspace(library, driver):
    call = Call(library.ops["sample_linear_bf16"], m=10, n=200, k=4096)
    algo = call.algo("_k4")
    need = 10 * 256 * 4 * 4 + 512  # The workspace holds the sums and the counters.
    call.give_workspace(need - 1)
    status, plan = call.query(driver.stream(), algo)
    assert (status, plan.workspace_bytes) == (WORKSPACE_TOO_SMALL, need)
    assert call.run(driver.stream(), algo) == WORKSPACE_TOO_SMALL
    call.give_workspace(need, address=0)
    assert call.run(driver.stream(), algo) == WORKSPACE_TOO_SMALL
    assert driver.calls("cuLaunchKernelEx") == 0
    call.give_workspace(need)
    assert call.run(driver.stream(), algo) == OK
    assert (driver.calls("cuLaunchKernelEx"), driver.launch().blocks) == (1, 4 * 4)


def test_reductions_need_a_workspace_and_d_may_be_null(library, driver):
    call = Call(library.ops["sample_rows_fp16"])
    call.point("d", 0)
    assert call.run(driver.stream()) == WORKSPACE_TOO_SMALL
    call.give_workspace(1 << 20)
    assert call.run(driver.stream()) == OK
    assert driver.calls("cuLaunchKernelEx") == 3
    call.point("row_lse", 0)
    assert call.run(driver.stream()) == OK
    assert driver.calls("cuLaunchKernelEx") == 5


@pytest.mark.parametrize("with_params", [True, False])
def test_query_works_before_the_buffers_exist(library, driver, with_params):
    early, call = (Call(library.ops["sample_rows_fp16"]) for _ in range(2))
    for name in early.fields:
        early.point(name, 0)
    early.params = early.params if with_params else early.ffi.NULL
    early.problem.workspace_bytes = SIZE_MAX
    status, plan = early.query(driver.stream())
    assert status == OK
    assert driver.calls("cuLaunchKernelEx") == driver.calls("cuLibraryLoadData") == 0
    call.give_workspace(plan.workspace_bytes)
    assert call.run(driver.stream(), plan.algo_id) == OK
    call.give_workspace(plan.workspace_bytes - 1)
    assert call.run(driver.stream(), plan.algo_id) == WORKSPACE_TOO_SMALL


@pytest.mark.parametrize(("m", "rows"), [(144, 72), (200, 104), (250, 128)])
def test_a_flex_tile_takes_the_fewest_rows_that_need_no_more_waves(library, driver, m, rows):
    call = Call(library.ops["sample_odd_bf16"], m, 66 * 128, 512)
    assert call.run(driver.stream(), call.algo("flex")) == OK
    assert driver.launch().blocks == 132
    assert driver.args()[11] == struct.pack("i", rows)


def test_an_unaligned_tile_takes_any_start_and_row_stride(library, driver):
    call = Call(library.ops["sample_odd_bf16"], 100, 256, 1001)
    call.point("a", (1 << 40) + 2)
    assert call.query(driver.stream())[1].algo_id == call.algo("unaligned")
    assert call.run(driver.stream()) == OK
    assert driver.calls("cuTensorMapEncodeTiled") == 1  # for D
    call.problem.a.row_stride = 2002
    call.problem.a.col_stride = 2
    assert call.run(driver.stream(), call.algo("unaligned")) == NOT_SUPPORTED
    assert "needs a col_stride of 1" in call.error
