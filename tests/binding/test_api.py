"""The Python API, with made-up arrays and the stand-in driver."""

import os
import struct
import sys

import pytest
from made_up_arrays import OTHER, A, D, W, array, numbers
from support import ROOT, run, write_spec

import aotgemm


@pytest.fixture
def load(driver, built):
    def opened(spec):
        driver.open(built(spec))
        driver.c.standin_set_current(0)
        return aotgemm.load(str(driver.folder / built(spec).name))

    return opened


def test_build_returns_the_folder(tmp_path):
    assert aotgemm.build(str(write_spec(tmp_path)), str(tmp_path / "out")) == tmp_path / "out"
    assert aotgemm.load(tmp_path / "out").linear_bf16.algos[0] == "triton_64x64x32_s4_w4"
    with pytest.raises(aotgemm.InputError, match="unknown arch"):
        aotgemm.build(write_spec(tmp_path, archs="[75]"), tmp_path / "out")


def test_shapes_strides_and_fields_come_from_the_arguments(load, driver):
    op = load("tests/specs/sample.yaml").mixed_fp16
    stream = int(driver.ffi.cast("size_t", driver.stream(4)))
    a = array(A, 5, 64, code="<f2", strides=(2, 14), stream=stream)
    w = array(W, 24, 64, code="<f2")
    d = array(D, 5, 24, code="<f2")
    op(a, w, d, {"alpha": 0.5}, bias=array(OTHER, 24, code="<f2", strides=(6,)), up=w, beta=0)
    assert driver.launch().context == 4
    assert numbers(driver)[:9] == [A, 1, 7, W, 64, 1, D, 24, 1]
    assert driver.args()[9] == struct.pack("f", 0.5)
    assert (numbers(driver)[10], numbers(driver)[12], numbers(driver)[13]) == (OTHER, 3, 0)
    assert numbers(driver)[-7:-4] == [5, 24, 64]


def test_a_workspace_and_a_batch(load, driver):
    op = load("tests/specs/varied.yaml").varied_batched_bf16
    matrices = array(A, 3, 8, 64), array(W, 128, 64, code="<i2"), array(D, 3, 8, 128)
    fields = {"bias": array(OTHER, 3, 128), "row_sum": array(5 << 40, 3, 8, code="<f4")}
    with pytest.raises(aotgemm.AotgemmError, match="needs a workspace"):
        op(*matrices, **fields)
    need = op.workspace_bytes(*matrices, **fields, algo=op.algos[1])
    op(*matrices, **fields, algo=op.algos[1], workspace=array(6 << 40, need, code="|u1"))
    assert numbers(driver, 1)[3:16:4] == [512, 0, 1024, 128]  # the batch strides


def test_groups_and_their_quantizer(load, driver):
    library = load("tests/specs/varied.yaml")
    a = array(A, 10, 256, code="|u1")
    scales = array(OTHER, 10, 2, code="<f4", strides=(4, 40))
    library.quantize_row(array(7 << 40, 10, 256), a, scales)
    assert numbers(driver)[:9] == [7 << 40, 256, 1, OTHER, 1, 10, A, 256, 1]
    fields = {
        "offsets": array(5 << 40, 5, code="<i4"),
        "w_scale": array(6 << 40, 4, 64, code="<f4"),
    }
    library.experts_row(
        a, array(W, 4, 64, 256, code="|u1"), array(D, 10, 64), a_scale=scales, **fields
    )
    assert numbers(driver)[-8:] == [5 << 40, OTHER, 1, 10, 6 << 40, 64, 1, 64]


def test_a_specs_own_kernel(load, driver):
    norm = load("tests/gpu/custom.yaml").norm
    norm(array(A, 9, 100), array(W, 100), array(D, 9, 100), 9, 100, 1e-5, algo=1)
    assert numbers(driver)[:5] == [A, W, D, 9, 100]


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({0: [[1.0]]}, {}, "a has no __cuda_array_interface__"),
        (
            {0: array(A, 5, 64, code="<f2")},
            {},
            "a has elements of type float16, and has to be bf16",
        ),
        ({0: array(A, 64)}, {}, "is no matrix"),
        ({0: array(A, 2, 5, 64)}, {}, r"a has the shape \(2, 5, 64\), and needs \(5, 64\)"),
        ({1: array(W, 64, 24)}, {}, r"w has the shape \(64, 24\), and needs \(64, 64\)"),
        ({2: array(D, 5, 23)}, {}, r"d has the shape \(5, 23\), and needs \(5, 24\)"),
        ({2: array(D, 5, 24, read_only=True)}, {}, "d is read-only"),
        ({2: array(D, 5, 24, strides=(48, -2))}, {}, "d.col_stride is negative"),
        ({2: None}, {}, "d.data is null"),
        ({}, {"bias": None}, "unknown field 'bias'"),
        ({}, {"algo": "fastest"}, "unknown algo"),
    ],
)
def test_a_wrong_call_launches_nothing(load, driver, changes, keys, message):
    matrices = dict(enumerate((array(A, 5, 64), array(W, 24, 64), array(D, 5, 24)))) | changes
    with pytest.raises(aotgemm.AotgemmError, match=message):
        load("tests/specs/sample.yaml").linear_bf16(*matrices.values(), **keys)
    assert driver.calls("cuLaunchKernelEx") == 0


def test_a_rebuilt_library_is_the_one_that_runs(tmp_path):
    """With no driver, the C code still names a null field of its own struct."""
    matrices = array(A, 5, 64), array(W, 24, 64), array(D, 5, 24)
    for step in ("bias", "residual"):
        spec = write_spec(tmp_path, epilogues=f"{{e: [{step}]}}", fallback="false")
        library = aotgemm.load(aotgemm.build(spec, tmp_path / "out"))
        with pytest.raises(aotgemm.AotgemmError, match=f"params->{step}.data is null"):
            library.e_bf16(*matrices)


def test_a_lone_row_keeps_its_stride_in_a_batch_invariant_call(load, driver):
    op = load("tests/specs/sample.yaml").linear_bf16
    w = array(W, 64, 1001, strides=(2016, 2))
    for m in (1, 2):
        op(array(A, m, 1001, strides=(2016, 2)), w, array(D, m, 64), batch_invariant=True)
    assert driver.launch(0).threads == driver.launch(1).threads
    assert driver.tensor_map(1).row_bytes == 2016


def test_no_overlap(load, driver):
    matrices = array(A, 5, 64), array(W, 24, 64), array(D, 5, 24)
    op = load("tests/specs/sample.yaml").linear_bf16
    for no_overlap in (False, True):
        op(*matrices, no_overlap=no_overlap)
        assert driver.launch().overlaps != no_overlap


def test_static_offsets_reach_the_kernel_as_a_flag(load, driver):
    matrices = array(A, 5, 64), array(W, 24, 64), array(D, 5, 24)
    op = load("tests/specs/sample.yaml").linear_bf16
    algo = next(name for name in op.algos if name.startswith("cute"))
    op(*matrices, algo=algo)
    without = driver.args()
    op(*matrices, algo=algo, static_offsets=True)
    changed = [(old, new) for old, new in zip(without, driver.args(), strict=True) if old != new]
    assert changed == [(struct.pack("i", 0), struct.pack("i", 8))]


def test_streams_devices_and_dlpack(built, standin_file):
    """Python calls the driver too, so this runs in a process whose libcuda.so.1 is the stand-in."""
    settings = {
        "LD_LIBRARY_PATH": standin_file.parent,
        "STANDIN": standin_file,
        "SAMPLE": built("tests/specs/sample.yaml"),
        "VARIED": built("tests/specs/varied.yaml"),
    }
    command = (
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "tests/binding/streams_and_devices.py",
    )
    environment = os.environ | {name: str(path) for name, path in settings.items()}
    assert " passed" in run(*command, env=environment, cwd=ROOT).stdout
