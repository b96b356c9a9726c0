"""The environment variable AOTGEMM_NO_OVERLAP, on the stand-in driver."""

import os

import pytest
from made_up_arrays import array
from support import STRICT, Call, link_flags, run

import aotgemm

CUBLAS_CLIENT = """
#include <stdint.h>
#include <stdio.h>
#include "standin.h"

int cublasCreate_v2(void **), cublasSetStream_v2(void *, void *), cublasSetMathMode(void *, int);
int cublasSgemm_v2(void *, int, int, int, int, int, const float *, uintptr_t, int, uintptr_t, int,
                   const float *, uintptr_t, int);

int main(void) {
    const float one = 1, zero = 0;
    const int tf32 = 3;
    const uintptr_t a = 1 << 20, b = 2 << 20, c = 3 << 20;
    void *handle;
    if (cublasCreate_v2(&handle) || cublasSetStream_v2(handle, standin_stream(0))
        || cublasSetMathMode(handle, tf32)
        || cublasSgemm_v2(handle, 1, 0, 64, 8, 32, &one, a, 32, b, 32, &zero, c, 64))
        return 1;
    printf("%d %u", standin_calls("cuLaunchKernelEx"), standin_recent_launch(0)->overlaps);
}
"""


@pytest.mark.parametrize(("value", "overlaps"), [("1", 0), ("0", 1), ("", 1)])
def test_an_op(driver, sample, monkeypatch, value, overlaps):
    monkeypatch.setenv("AOTGEMM_NO_OVERLAP", value)
    call = Call(driver.open(sample).ops["sample_linear_bf16"])
    assert call.run(driver.stream()) == 0
    assert driver.launch().overlaps == overlaps


def test_helpers_obey_it_and_it_is_read_once(driver, built, monkeypatch):
    monkeypatch.setenv("AOTGEMM_NO_OVERLAP", "1")
    folder = built("tests/specs/layers.yaml")
    driver.open(folder)
    driver.c.standin_set_current(0)
    library = aotgemm.load(driver.folder / folder.name)
    x = array(1 << 40, 5, 64)
    weight = array(2 << 40, 64)
    y = array(3 << 40, 5, 64)
    library.norm(x, None, weight, 1e-5, None, y)
    monkeypatch.delenv("AOTGEMM_NO_OVERLAP")
    library.norm(x, None, weight, 1e-5, None, y)
    assert driver.calls("cuLaunchKernelEx") == 2
    assert (driver.launch(1).overlaps, driver.launch(0).overlaps) == (0, 0)


def test_the_stand_in_for_cublas(built, standin_file, tmp_path):
    folder = built("tests/specs/cublas.yaml") / "cublas"
    libraries = [folder / "libcublas.so.13", f"-Wl,-rpath,{folder}", *link_flags(standin_file)]
    (tmp_path / "client.c").write_text(CUBLAS_CLIENT)
    run("cc", *STRICT, "client.c", *libraries, cwd=tmp_path)
    for value, printed in (("0", "1 1"), ("1", "1 0")):
        environment = os.environ | {"AOTGEMM_NO_OVERLAP": value}
        assert run(tmp_path / "a.out", env=environment).stdout == printed
