"""What the runtime makes of layouts, batches, groups, scales, quantizers and PTX."""

import struct

import pytest
from support import (
    A100,
    B200,
    H100,
    INVALID_ARGUMENT,
    NOT_SUPPORTED,
    OK,
    RTX_5090,
    SM_75,
    SM_86,
    Call,
)

from aotgemm.binding.library import BATCH_INVARIANT


@pytest.fixture
def varied(driver, built):
    return driver.open(built("tests/specs/varied.yaml"))


@pytest.fixture
def batched(varied):
    call = Call(varied.ops["varied_batched_bf16"], 104, 256, 512, batch=3)
    call.give_workspace(1 << 30)
    return call


@pytest.fixture
def experts(varied):
    return Call(varied.ops["varied_experts_row"], 100, 256, 512, batch=8)


def maps(driver, back=0):
    launch = driver.launch(back)
    found = [i for i in range(launch.arg_count) if launch.arg_sizes[i] == 128]
    fields = ("data", "cols", "rows", "row_bytes", "matrices", "matrix_bytes")
    tensor_maps = [driver.ffi.cast("standin_map *", launch.args[i]) for i in found]
    return [
        tuple(getattr(tensor_map, field) for field in fields)
        for tensor_map in tensor_maps
        if tensor_map.data
    ]


def turn(field, rows):
    field.row_stride = 1
    field.col_stride = rows


def test_one_algo_has_a_variant_for_each_layout(batched, driver):
    stream = driver.stream()
    algo = batched.algo("cute")
    assert batched.op.algos[algo].name == "cute_64x64x64_s12_c1x1_w4"
    assert batched.run(stream, algo) == OK
    assert (2 << 40, 512, 256, 1024, 3, 512 * 512) in maps(driver, 1)
    turn(batched.fields["w"], 256)
    assert batched.run(stream, algo) == OK
    assert (2 << 40, 256, 512, 512, 3, 512 * 512) in maps(driver, 1)
    turn(batched.fields["a"], 104)
    assert batched.query(stream)[1].algo_id == algo
    assert batched.run(stream) == OK
    assert (1 << 40, 104, 512, 208, 3, 104 * 1024) in maps(driver, 1)


def test_a_layout_that_was_not_built_gets_the_fallback(batched, driver):
    turn(batched.fields["a"], 104)
    assert batched.query(driver.stream())[1].algo_id == batched.algo("fallback")
    assert batched.run(driver.stream(), batched.algo("cute")) == NOT_SUPPORTED
    assert "a does not fit" in batched.error


def test_batch_invariance_does_not_hang_on_whether_m_is_aligned(batched, driver):
    turn(batched.fields["a"], 104)
    turn(batched.fields["w"], 256)
    batched.problem.flags = BATCH_INVARIANT
    assert batched.query(driver.stream())[1].algo_id == batched.algo("fallback")


def test_a_batch_multiplies_the_grids_and_the_workspace(batched, driver):
    status, plan = batched.query(driver.stream())
    assert (status, plan.workspace_bytes) == (OK, 5120)  # 3 * 104 rows of 4 pieces, rounded up
    assert batched.run(driver.stream()) == OK
    assert (driver.launch(1).blocks, driver.launch().blocks) == (3 * 2 * 4, 3 * 26)


def test_a_broadcast_operand_is_a_map_of_one_matrix(batched, driver):
    batched.fields["w"].batch_stride = 0
    assert batched.run(driver.stream()) == OK
    assert {entry[4] for entry in maps(driver, 1) if entry[0] == 2 << 40} == {1}


def test_an_unaligned_batch_stride_needs_the_fallback_only_with_a_second_matrix(batched, driver):
    batched.fields["a"].batch_stride += 1
    assert batched.query(driver.stream())[1].algo_id == batched.algo("fallback")
    batched.problem.batch = 1
    assert batched.query(driver.stream())[1].algo_id == batched.algo("cute")


@pytest.mark.parametrize(
    ("field", "value", "status", "message"),
    [
        (None, -1, INVALID_ARGUMENT, "batch is negative"),
        (None, 2**31, NOT_SUPPORTED, "batch can be at most"),
        ("bias", -1, INVALID_ARGUMENT, "params->bias.batch_stride is negative"),
        ("d", 0, INVALID_ARGUMENT, "d.batch_stride is 0"),
        ("row_sum", 0, INVALID_ARGUMENT, "params->row_sum.batch_stride is 0"),
    ],
)
def test_a_wrong_batch(batched, driver, field, value, status, message):
    if field:
        batched.fields[field].batch_stride = value
    else:
        batched.problem.batch = value
    assert batched.run(driver.stream()) == status
    assert message in batched.error
    assert driver.calls("cuLaunchKernelEx") == 0


def test_a_batch_of_too_many_tiles(batched, driver):
    batched.problem.batch = 2**30
    for name, field in batched.fields.items():
        batched.point(name, int(batched.ffi.cast("uintptr_t", field.data)) << 12)
    assert batched.run(driver.stream()) == NOT_SUPPORTED
    assert "too many tiles" in batched.error


def test_an_empty_batch_touches_nothing(batched, experts, driver):
    for call in (batched, experts):
        call.problem.batch = 0
        assert call.op.run(driver.stream(), call.problem, call.ffi.NULL, -1) == OK
    assert driver.calls("*") == 0


def test_groups_are_one_launch_that_gets_the_offsets_address(experts, driver):
    experts.fields["d"].batch_stride = -1  # of no meaning here
    assert experts.run(driver.stream()) == OK
    assert driver.calls("cuLaunchKernelEx") == 1
    assert struct.pack("Q", 4 << 40) in driver.args()
    assert driver.launch().blocks == (8 + 92 // 64) * 4
    assert maps(driver) == [
        (1 << 40, 512, 100, 512, 0, 0),
        (2 << 40, 512, 256, 512, 8, 256 * 512),
        ((3 << 40) - 64 * 512, 256, 64, 512, 101, 512),
    ]
    experts.params.offsets = experts.ffi.NULL
    assert experts.run(driver.stream()) == INVALID_ARGUMENT
    assert "params->offsets" in experts.error


def test_a_scale_for_each_row_of_w_goes_by_its_row_stride(experts, driver):
    scale = experts.fields["w_scale"]
    scale.row_stride = 7
    scale.col_stride = -1
    scale.batch_stride = 5000
    assert experts.run(driver.stream()) == OK
    start = driver.args().index(struct.pack("Q", 6 << 40))
    assert driver.args()[start + 2 : start + 4] == [struct.pack("q", 7), struct.pack("q", 5000)]
    scale.row_stride = -1
    assert experts.run(driver.stream()) == INVALID_ARGUMENT
    assert "w_scale.row_stride is negative" in experts.error


def test_the_quantizer(varied, driver):
    ffi = varied.ffi
    quantize = varied.helpers["varied_quantize_row"].run
    x = ffi.new("aotgemm_input *", [ffi.cast("void *", 1 << 40), 1040, 1, 0])
    a = ffi.new("aotgemm_output *", [ffi.cast("void *", 2 << 40), 1040, 1, 0])
    scale = ffi.new("aotgemm_output *", [ffi.cast("void *", 3 << 40), 1, 20, 0])
    assert quantize(driver.stream(), 20, 1040, x, a, scale) == OK
    assert (driver.launch().blocks, driver.launch().threads) == (3 * 3, 128)
    assert driver.args()[:9:3] == [struct.pack("Q", slot << 40) for slot in (1, 3, 2)]
    assert quantize(driver.stream(), 20, 1039, x, a, scale) == OK
    assert driver.launch().threads == 256  # the fallback
    assert quantize(driver.stream(), 0, 1040, ffi.NULL, ffi.NULL, ffi.NULL) == OK
    for args, message in (
        ((20, -1, x, a, scale), "k is negative"),
        ((20, 1040, ffi.NULL, a, scale), "x.data is null"),
        ((20, 1040, x, a, ffi.NULL), "a_scale.data is null"),
        ((21, 1040, x, a, scale), "a_scale.row_stride and col_stride make its elements overlap"),
    ):
        assert quantize(driver.stream(), *args) == INVALID_ARGUMENT
        assert varied.last_error() == f"varied_quantize_row: {message}"
    assert driver.calls("cuLaunchKernelEx") == 2


def test_ptx_serves_the_gpus_that_no_cubin_does(varied, driver):
    call = Call(varied.ops["varied_anywhere_bf16"])
    for context, arch in ((SM_86, 86), (B200, 100), (A100, 0), (H100, 0), (RTX_5090, 0)):
        assert call.run(driver.stream(context)) == OK
        assert (driver.launch().arch, driver.launch().overlaps) == (arch, arch >= 90)
    assert call.run(driver.stream(SM_75)) == NOT_SUPPORTED


def test_without_ptx_a_newer_gpu_is_refused(batched, driver):
    assert batched.run(driver.stream(B200)) == NOT_SUPPORTED
    assert "NVIDIA B200 (sm_100)" in batched.error
