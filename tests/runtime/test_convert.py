"""What `convert` takes and launches, on the stand-in driver."""

import pytest
from made_up_arrays import array, numbers

import aotgemm
from aotgemm.errors import AotgemmError

SPEC = "tests/specs/convert.yaml"
X, ORDER, OUT = (slot << 40 for slot in (1, 2, 3))
LAUNCH = "cuLaunchKernelEx"


@pytest.fixture
def casts(driver, built):
    return driver.open(built(SPEC))


@pytest.fixture
def convert(casts, driver):
    """Calls the C function with made-up addresses. The rows are contiguous by default."""

    def call(m, n, k, x=X, order=0, out=OUT, x_strides=None, out_strides=None):
        ffi = casts.ffi
        c_x = ffi.new("aotgemm_input *", [ffi.cast("void *", x), *(x_strides or (k, 1))])
        c_out = ffi.new("aotgemm_output *", [ffi.cast("void *", out), *(out_strides or (n, 1))])
        c_order = ffi.cast("int32_t *", order)
        casts.raise_on_error(casts.c.casts_convert(driver.stream(), m, n, k, c_x, c_order, c_out))

    return call


def test_the_declaration(built):
    assert (
        "casts_convert(void *stream, int64_t m, int64_t n, int64_t k, const aotgemm_input *x, "
        "const int32_t *order, const aotgemm_output *out);"
    ) in (built(SPEC) / "include" / "casts.h").read_text()


@pytest.mark.parametrize("order", [0, ORDER])
@pytest.mark.parametrize(
    ("m", "n", "k", "ctas"),
    [
        (1, 4096, 4096, 8),  # one row is spread over several CTAs
        (1, 1024, 4096, 2),  # the grid covers the result, and not x
        (1000, 576, 576, 250),  # short rows share a CTA
        (1000, 14336, 14336, 4000),
        (1000, 4097, 4097, 5000),  # the fallback
    ],
)
def test_the_grid_suits_the_sizes(convert, driver, order, m, n, k, ctas):
    convert(m, n, k, order=order)
    assert driver.launch().blocks == ctas


def test_it_may_start_before_the_previous_kernel_ends(convert, driver):
    convert(1, 4096, 4096)
    assert driver.launch().overlaps


@pytest.mark.parametrize(
    "unaligned",
    [
        {"x": X + 4},
        {"out": OUT + 2},
        {"order": ORDER + 4},
        {"x_strides": (4097, 1)},
        {"x_strides": (1, 100)},
        {"out_strides": (8192, 2)},
    ],
)
def test_unaligned_operands_get_the_fallback(convert, driver, unaligned):
    convert(100, 4096, 4096, **unaligned)
    assert driver.launch().blocks == 400


@pytest.mark.parametrize(("m", "n"), [(0, 64), (5, 0)])
def test_an_empty_result_needs_no_pointers_and_no_launch(convert, driver, m, n):
    convert(m, n, 64, x=0, out=0)
    assert driver.calls(LAUNCH) == 0


def test_an_x_without_columns_still_has_zeros_written(convert, driver):
    convert(5, 64, 0, x=0)
    assert driver.launch().blocks == 5


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"out": X}, "out overlaps x"),
        ({"out": X, "order": ORDER}, "out overlaps x"),
        ({"out": X + 4 * (5 * 128 - 1)}, "out overlaps x"),  # x has k columns, and not n
        ({"order": OUT - 4 * 63}, "out overlaps order"),
        ({"out_strides": (32, 1)}, "make its elements overlap"),
        ({"order": ORDER + 2}, "order.data is not aligned"),
        ({"x": 0}, "x.data is null"),
    ],
)
def test_a_wrong_call_is_refused(convert, driver, wrong, message):
    with pytest.raises(AotgemmError, match=message):
        convert(5, 64, 128, **wrong)
    assert driver.calls(LAUNCH) == 0


@pytest.fixture
def library(casts, driver, built):
    driver.c.standin_set_current(0)
    return aotgemm.load(driver.folder / built(SPEC).name)


def test_python_takes_the_sizes_from_the_arrays(library, driver):
    x = array(X, 5, 128, code="<f4")
    library.convert(x, array(ORDER, 64, code="<i4"), array(OUT, 5, 64))
    assert numbers(driver)[:10] == [X, 128, 1, ORDER, OUT, 64, 1, 5, 64, 128]
    library.convert(x, None, array(OUT, 5, 128))
    assert numbers(driver)[:10] == [X, 128, 1, 0, OUT, 128, 1, 5, 128, 128]


def test_python_refuses_an_order_that_is_too_short(library):
    with pytest.raises(AotgemmError, match="order"):
        library.convert(
            array(X, 5, 128, code="<f4"), array(ORDER, 63, code="<i4"), array(OUT, 5, 64)
        )
