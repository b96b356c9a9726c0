"""What the Python API does with numbers of other types, and with a checkpoint's odd tensors."""

from dataclasses import replace

import numpy as np
import pytest
from made_up_arrays import OTHER, A, D, W, array, numbers

import aotgemm
from aotgemm import Checkpoint, InputError
from aotgemm.binding.scalars import as_float

SPEC = "tests/specs/gguf_packers.yaml"
CODES, SCALES = 5 << 40, 6 << 40
Q5_0 = Checkpoint("gguf_q5_0", 64, 256, array(CODES, 64, 8 * 22, code="|u1"))
PLAIN = Checkpoint(
    "plain", 64, 256, array(CODES, 64, 256, code="|u1"), array(SCALES, 64, 16, code="<f4")
)


@pytest.fixture
def library(driver, built):
    driver.open(built(SPEC))
    driver.c.standin_set_current(0)
    return aotgemm.load(driver.folder / built(SPEC).name)


def packed(library, n=64, k=256):
    return array(W, library.packed_bytes_int8(n, k), code="|u1")


@pytest.mark.parametrize("integer", [np.uint64, np.uint32, np.int16])
def test_numpy_integers_pack_as_plain_ones_do(library, driver, integer):
    library.pack_int8(packed(library), PLAIN)
    part = replace(PLAIN, n=integer(64), k=integer(256), group_size=integer(16))
    library.pack_int8(packed(library), part, k=integer(256), experts=integer(1))
    assert numbers(driver) == numbers(driver, back=1)


def test_a_size_does_not_wrap_around(library):
    n, k = 2**16 + 1, 2**16
    one_row = array(CODES, k // 32 * 34, code="|u1")
    part = Checkpoint("gguf_q8_0", np.int32(n), np.int32(k), one_row, rows=64, first_row=64)
    with pytest.raises(InputError, match=f"needs {n * k // 32 * 34}"):
        library.pack_int8(packed(library, 64, k), part)


def test_an_empty_tensor_that_the_format_lacks_is_null(library, driver):
    library.pack_int8(packed(library), replace(Q5_0, g_idx=array(OTHER, 0, code="<i4")))
    assert CODES in numbers(driver)
    assert OTHER not in numbers(driver)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ([Q5_0], "has to be a Checkpoint, and it is a list"),
        (replace(Q5_0, format=16), "format has to be a string"),
        (replace(Q5_0, n=64.0), r"parts\[0\].n has to be an integer"),
        (replace(Q5_0, group_size=None), "group_size has to be an integer"),
        (replace(Q5_0, bits=2**40), "does not fit in 32 bits"),
        (replace(Q5_0, g_idx=array(OTHER, 256, code="<i4")), "gguf_q5_0 has none"),
        (replace(PLAIN, g_idx=array(OTHER, 256, code="<f4")), "g_idx has to be int32"),
        (replace(PLAIN, zeros=array(OTHER, 64, 16, code="<i4")), "zeros has to be fp32"),
    ],
)
def test_a_wrong_part_is_refused(library, driver, part, message):
    with pytest.raises(InputError, match=message):
        library.pack_int8(packed(library), part)
    assert driver.calls("cuLaunchKernelEx") == 0


@pytest.mark.parametrize("option", ["n", "algo", "stream"])
@pytest.mark.parametrize("value", [64.0, 2**70])
def test_an_option_has_to_be_an_integer_that_fits(library, option, value):
    with pytest.raises(InputError, match=f"^{option} "):
        library.linear_int8(array(A, 5, 256), packed(library), array(D, 5, 64), **{option: value})


@pytest.mark.parametrize("value", [None, "small", 10**400])
def test_a_float_has_to_be_a_number(value):
    with pytest.raises(InputError, match="eps has to be a number"):
        as_float("eps", value)
