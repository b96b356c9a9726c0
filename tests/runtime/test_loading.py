"""Devices, contexts, load and unload, against the stand-in driver."""

import pytest
from support import (
    A100,
    CUDA_ERROR,
    GREEN,
    H100,
    H100_PCIE,
    INVALID_ARGUMENT,
    NO_DRIVER,
    NOT_SUPPORTED,
    OK,
    ORIN,
    SM_75,
    SM_86,
    Call,
)


@pytest.fixture
def call(library):
    return Call(library.ops["sample_linear_bf16"], 2048, 4096, 4096)


@pytest.mark.parametrize(("context", "arch"), [(H100, 90), (A100, 80), (SM_86, 80)])
def test_each_device_gets_a_cubin_that_it_can_run(library, driver, call, context, arch):
    assert call.run(driver.stream(context)) == OK
    assert driver.launch().arch == arch
    driver.c.standin_set_current(context)
    assert library.c.load_sample() == OK


def test_a_device_with_no_cubin(library, driver, call):
    assert call.run(driver.stream(SM_75)) == NOT_SUPPORTED
    assert "sm_75" in call.error
    assert call.run(driver.stream(A100), call.algo("cute_128")) == NOT_SUPPORTED
    assert call.run(driver.stream(SM_86), call.algo("triton_128")) == NOT_SUPPORTED
    driver.c.standin_set_current(SM_75)
    assert library.c.load_sample() == NOT_SUPPORTED
    driver.c.standin_set_current(A100)
    assert library.c.load_sample_strict_bf16() == NOT_SUPPORTED
    assert driver.calls("cuLibraryLoadData") == 0


@pytest.mark.parametrize("current", [-1, H100, SM_75])
def test_a_call_runs_in_its_streams_context(driver, call, current):
    driver.c.standin_set_current(current)
    for context, arch in ((H100, 90), (A100, 80), (H100, 90), (H100_PCIE, 90)):
        assert call.run(driver.stream(context), call.algo("triton_128")) == OK
        launch = driver.launch()
        assert (launch.context, launch.arch, launch.overlaps) == (context, arch, arch == 90)
        assert launch.shared_bytes > 48 << 10
        assert driver.c.standin_current() == current
    assert driver.calls("cuLibraryLoadData") == 2


@pytest.mark.parametrize("handle", [0, 1, 2])
def test_default_streams_need_a_current_context(library, driver, call, handle):
    stream = call.ffi.cast("void *", handle)
    assert call.run(stream) == library.c.load_sample() == INVALID_ARGUMENT
    assert "context" in call.error
    driver.c.standin_set_current(A100)
    assert call.run(stream) == OK
    assert (driver.launch().context, driver.launch().stream) == (A100, stream)


@pytest.mark.parametrize(("context", "blocks"), [(H100, 128), (H100_PCIE, 104), (GREEN, 16)])
def test_a_persistent_grid_fits_the_contexts_sms(driver, call, context, blocks):
    assert call.run(driver.stream(context), call.algo("cute_128")) == OK
    assert driver.launch().blocks == blocks


def test_too_old_a_driver(driver, call):
    driver.c.standin_set_version(11080)
    assert call.run(driver.stream()) == NO_DRIVER
    assert "11.8" in call.error


@pytest.mark.parametrize(("version", "overlaps"), [(12000, 0), (12020, 0), (12030, 1), (12080, 1)])
def test_cubins_load_on_any_driver_for_cuda_12(library, driver, call, version, overlaps):
    driver.c.standin_set_version(version)
    driver.c.standin_set_current(H100)
    assert library.c.load_sample() == call.run(driver.stream()) == OK
    assert driver.launch().overlaps == overlaps


def test_tegra_gets_the_ptx_and_never_an_earlier_cubin(driver, built, call):
    assert call.run(driver.stream(ORIN)) == NOT_SUPPORTED
    anywhere = driver.open(built("tests/specs/varied.yaml")).ops["varied_anywhere_bf16"]
    assert Call(anywhere).run(driver.stream(ORIN)) == OK
    assert driver.launch().arch == anywhere.arch_for(87) == 0


def test_a_green_context_at_the_address_of_a_whole_one(driver, call):
    for sms, blocks in ((132, 128), (16, 16)):
        driver.c.standin_set_sms(H100, sms)
        assert call.run(driver.stream(), call.algo("cute_128")) == OK
        assert driver.launch().blocks == blocks


def test_no_overlap_launches_without_the_attribute(library, driver):
    call = Call(library.ops["sample_rows_fp16"])
    call.give_workspace(1 << 20)
    for call.problem.flags, overlaps in ((0, 1), (library.c.AOTGEMM_NO_OVERLAP, 0)):
        assert call.run(driver.stream()) == OK
        assert [driver.launch(back).overlaps for back in range(3)] == [overlaps] * 3


def test_a_failed_third_load(library, driver, capfd):
    driver.c.standin_set_current(H100)
    driver.c.standin_fail(b"cuLibraryLoadData", 3)
    assert library.c.load_sample() == CUDA_ERROR
    assert library.last_error() == "cuLibraryLoadData: CUDA_ERROR_OUT_OF_MEMORY (2)"
    assert library.c.load_sample() == OK
    assert driver.c.standin_live_libraries() == driver.calls("cuLibraryLoadData") - 1
    assert library.c.unload_sample() == OK
    assert driver.c.standin_live_libraries() == 0
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("nth", range(1, 36))
def test_any_driver_call_may_fail(library, driver, nth):
    call = Call(library.ops["sample_rows_fp16"])
    call.give_workspace(1 << 20)
    driver.c.standin_fail(b"*", nth)
    status = call.run(driver.stream(), call.algo("cute"))
    assert driver.calls("*") >= nth
    if status == OK:  # the one call that only speed depends on
        assert driver.calls("cuLaunchKernelEx") == 3
    else:
        assert status in (CUDA_ERROR, NO_DRIVER)
        assert "CUDA_ERROR" in call.error
    assert driver.c.standin_current() == -1
    assert call.run(driver.stream(), call.algo("cute")) == library.c.unload_sample() == OK
    assert driver.c.standin_live_libraries() == 0


def test_load_and_unload_in_any_order(library, driver, call):
    c = library.c
    live = driver.c.standin_live_libraries
    driver.c.standin_set_current(H100)
    assert c.load_sample() == OK
    loaded = live()
    assert (c.load_sample(), live()) == (OK, loaded)
    assert c.unload_sample_rows_fp16() == OK
    assert 0 < live() < loaded
    assert (c.unload_sample(), c.unload_sample(), live()) == (OK, OK, 0)
    for _ in range(2):
        assert (call.run(driver.stream()), live()) == (OK, 1)
        assert (c.unload_sample_linear_bf16(), live()) == (OK, 0)


def test_after_load_a_call_only_launches(library, driver, call):
    """The stand-in has no function that allocates or synchronises, so none can be bound."""
    driver.c.standin_set_current(H100)
    assert library.c.load_sample_linear_bf16() == OK
    loading = ("cuLibraryLoadData", "cuKernelSetAttribute", "cuKernelGetFunction")
    before = [driver.calls(function) for function in loading]
    for call.problem.m in range(1, 4097):
        assert call.op.default(driver.stream(), call.problem, call.params) == OK
    assert [driver.calls(function) for function in loading] == before
    assert driver.calls("cuLaunchKernelEx") == 4096
