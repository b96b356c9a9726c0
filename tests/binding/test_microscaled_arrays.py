"""A microscaled op's sizes come from its arrays of bytes, and its table leads to its helpers."""

import pytest
from made_up_arrays import OTHER, A, D, W, array, numbers
from run_time_table import Table, part
from support import NOT_SUPPORTED, OK

import aotgemm

SPEC = "tests/specs/microscaled.yaml"


@pytest.fixture
def library(driver, built):
    driver.open(built(SPEC))
    driver.c.standin_set_current(0)
    return aotgemm.load(str(driver.folder / built(SPEC).name))


def packed(library, dtype, n, k):
    return array(W, getattr(library, f"packed_bytes_{dtype}")(n, k), code="|u1")


def test_k_is_twice_the_bytes_of_a_4_bit_row(library, driver):
    fields = {
        "a_scale": array(OTHER, 5, 4, code="<i4"),
        "a_global_scale": array(5 << 40, 1, code="<f4"),
    }
    a, w = array(A, 5, 128, code="|u1"), packed(library, "nvfp4", 64, 256)
    library.linear_nvfp4(a, w, array(D, 5, 64, code="<f4"), **fields)
    assert numbers(driver)[-7:-4] == [5, 64, 256]

    fields["a_scale"] = array(OTHER, 5, 16, code="|u1")
    with pytest.raises(aotgemm.InputError, match="a_scale has elements of type uint8"):
        library.linear_nvfp4(a, w, array(D, 5, 64, code="<f4"), **fields)


@pytest.mark.parametrize(("options", "n"), [({}, 96), ({"n": 95}, 95)])
def test_n_is_twice_the_bytes_of_a_4_bit_d(library, driver, options, n):
    scales = {
        "a_scale": array(OTHER, 5, 2, code="<i4"),
        "d_scale": array(5 << 40, 5, 1, code="<i4"),
    }
    a, d = array(A, 5, 256, code="|u1"), array(D, 5, 48, code="|u1")
    library.requantize_mxfp8(a, packed(library, "mxfp8", n, 256), d, **scales, **options)
    assert numbers(driver)[-7:-4] == [5, n, 256]


def test_the_quantizer_checks_the_length_of_a_row(library, driver):
    x, scales = array(A, 5, 256, code="<f4"), array(OTHER, 5, 2, code="<i4")
    library.quantize_mxfp4(x, array(D, 5, 128, code="|u1"), scales)
    assert numbers(driver)[-4:-2] == [5, 256]
    with pytest.raises(aotgemm.InputError, match=r"needs \(5, 128\)"):
        library.quantize_mxfp4(x, array(D, 5, 256, code="|u1"), scales)


def test_the_table_finds_an_op_by_its_type_of_a(driver, built):
    table = Table(driver.open(built(SPEC)))
    parts = [part("NVFP4")]
    assert table.find(parts=parts, a_type="nvfp4", d_type="fp32") == (OK, "linear_nvfp4")
    assert table.find(parts=parts, a_type="bf16", d_type="fp32")[0] == NOT_SUPPORTED
    found = table.find("quantize(dtype=mxfp4)", [part("MXFP4")], a_type="mxfp8", d_type="mxfp4")
    assert found == (OK, "requantize_mxfp8")

    op = table.function("linear_nvfp4")
    assert table.text(op.quantizer.name) == "micro_quantize_nvfp4"
    assert op.packer.packed_bytes(64, 128) == 64 * (4 + 64 + 8)
