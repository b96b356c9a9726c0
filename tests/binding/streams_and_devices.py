"""On which stream and device a Python call runs. test_api.py runs this file, with the stand-in
as the process's driver."""

import ctypes
import os
from types import SimpleNamespace

import numpy as np
import pytest
from cffi import FFI
from made_up_arrays import OTHER, A, D, W, array
from support import A100, C_SOURCES, H100, H100_PCIE

import aotgemm
from aotgemm.binding import dlpack
from aotgemm.binding.driver import call

ffi = FFI()
ffi.cdef((C_SOURCES / "standin.h").read_text())
standin = ffi.dlopen(os.environ["STANDIN"])
CODES = {"bf16": (4, 16), "fp32": (2, 32), "int32": (0, 32), "e4m3": (10, 8), "e5m2": (12, 8)}


def stream(context):
    return int(ffi.cast("size_t", standin.standin_stream(context)))


class Exporter:
    """An array that offers only DLPack. NumPy makes its capsule, which is edited to name a GPU."""

    def __init__(self, address, *shape, dtype="bf16", device=0):
        self.address = address
        self.shape = shape
        self.dtype = dtype
        self.device = device

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream, max_version):
        self.stream = stream
        capsule = np.empty(self.shape).__dlpack__(max_version=max_version)
        pointer = dlpack._capsule_pointer(capsule, b"dltensor_versioned")
        tensor = dlpack._Versioned.from_address(pointer).tensor
        tensor.data = ctypes.c_void_p(self.address)
        tensor.code, tensor.bits = CODES[self.dtype]
        return capsule


@pytest.fixture
def linear():
    call("cuInit", 0)
    standin.standin_set_current(H100)
    yield aotgemm.load(os.environ["SAMPLE"]).linear_bf16
    assert (standin.standin_current(), standin.standin_violations()) == (H100, 0)


def exporters(**keys):
    return Exporter(A, 5, 64, **keys), Exporter(W, 24, 64, **keys), Exporter(D, 5, 24, **keys)


def last_launch():
    launch = standin.standin_recent_launch(0)
    return SimpleNamespace(context=launch.context, stream=int(ffi.cast("size_t", launch.stream)))


def test_everything_is_loaded_before_the_first_call(linear):
    loads = standin.standin_calls(b"cuLibraryLoadData")
    for algo in linear.algos[2:]:
        linear(*exporters(), algo=algo)
    assert standin.standin_calls(b"cuLibraryLoadData") == loads > len(linear.algos)


def test_the_arrays_device_is_the_calls(linear):
    linear(*exporters(device=1))
    assert last_launch().context == A100
    there = 4 << 56
    linear(array(there + A, 5, 64), array(there + W, 24, 64), array(there + D, 5, 24))
    assert last_launch().context == H100_PCIE
    with pytest.raises(aotgemm.InputError, match="several GPUs: a on 1, w on 0"):
        linear(exporters(device=1)[0], *exporters()[1:])


def test_a_producer_is_told_the_stream(linear):
    matrices = exporters()
    linear(*matrices, stream=stream(H100))
    assert [queued.stream for queued in (*matrices, last_launch())] == [stream(H100)] * 4


def test_arrays_on_two_streams(linear):
    first = stream(H100)
    second = stream(H100_PCIE)
    linear(array(A, 5, 64, stream=first), array(W, 24, 64, stream=second), array(D, 5, 24))
    launches = standin.standin_calls(b"cuLaunchKernelEx")
    waits = [
        (*(int(ffi.cast("size_t", s)) for s in (wait.later, wait.earlier)), wait.launches_before)
        for wait in map(standin.standin_recent_wait, (1, 0))
    ]
    assert last_launch().stream == first
    assert waits == [(first, second, launches - 1), (second, first, launches)]


def test_a_captured_call_waits_for_no_other_stream(linear):
    standin.standin_set_capturing(H100, 1)
    weights = array(W, 24, 64, stream=stream(H100_PCIE))
    linear(array(A, 5, 64), weights, array(D, 5, 24), stream=stream(H100))
    standin.standin_set_capturing(H100, 0)
    assert last_launch().stream == stream(H100)


def test_the_two_kinds_of_fp8(linear):
    quantize = aotgemm.load(os.environ["VARIED"]).quantize_row
    x = Exporter(A, 10, 256)
    scales = Exporter(OTHER, 10, 2, dtype="fp32")
    quantize(x, Exporter(D, 10, 256, dtype="e4m3"), scales)
    with pytest.raises(aotgemm.InputError, match="type float8_e5m2, and has to be e4m3"):
        quantize(x, Exporter(D, 10, 256, dtype="e5m2"), scales)
