"""Compares the cuBLAS stand-in with the real library.

Most tests run in three ways: on the "real" library, on the stand-in "alone", and with the stand-in
preloaded "in front" of the real library.
"""

import ctypes
import importlib.util
import json
import os
import sys
from pathlib import Path

import cublas_calls
import numpy as np
import pytest
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
from support import ROOT, run

from aotgemm.check.bounds import first_wrong
from aotgemm.check.gpu import Memory, gpu
from aotgemm.check.helpers.triangular_solve import random_system
from aotgemm.check.matrix import Matrix, Pointers
from aotgemm.formats.call_log import read_log

pytestmark = pytest.mark.gpu

SHARES = 4  # of the random calls, which can run side by side
OP_N, OP_T = 0, 1  # the values of cublasOperation_t


@pytest.fixture
def real(prepared):
    """The folder of the real libcublas and libcublasLt."""
    try:
        return Path(load_nvidia_dynamic_lib("cublasLt").abs_path).parent
    except DynamicLibNotFoundError:
        pytest.skip("there is no cuBLAS to compare with")


@pytest.fixture
def ours(prepared):
    """The folder of the stand-in's libraries."""
    return prepared("cublas") / "cublas"


def script(name, *args, **environment):
    """Runs a script of this folder in a new process, and returns what it printed."""
    environment["PYTHONPATH"] = os.pathsep.join(
        [str(ROOT), str(ROOT / "tests" / "support"), *sys.path]
    )
    environment = os.environ | {key: str(value) for key, value in environment.items()}
    return run(sys.executable, Path(__file__).with_name(name), *args, env=environment).stdout


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("way", ["real", "alone", "in front"])
def test_random_calls_give_the_real_status_and_the_right_result(real, ours, tmp_path, way, share):
    environment = environment_for(way, ours, tmp_path / "log")
    output = script(
        "random_cublas.py", ours if way == "alone" else real, share, SHARES, **environment
    )
    lines = [line for line in output.splitlines() if line.startswith("call ")]
    results = [json.loads(line.removeprefix("call ")) for line in lines]
    assert [number for number, *_ in results] == list(range(share, cublas_calls.COUNT, SHARES))
    recorded = cublas_calls.recorded_statuses()
    for number, status, fault in results:
        call = cublas_calls.random_call(number)
        real_status = recorded[number]
        our_status = cublas_calls.stand_in_status(call, real_status)
        allowed = {
            "real": [real_status],
            "alone": [our_status],
            "in front": [real_status, our_status],
        }[way]
        if way == "alone" or not call.is_undefined:
            assert (status in allowed, fault) == (True, None), (status, call)
    if way != "real":
        assert sum(call.served for call in read_log(tmp_path / "log")) > 300


def test_pytorch_gives_the_same_results_under_the_preload(ours, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("transformers")
    script("under_preload.py", tmp_path / "real.pt")
    environment = {"LD_PRELOAD": ours / "libaotblas_preload.so", "AOTGEMM_LOG": tmp_path / "log"}
    script("under_preload.py", tmp_path / "ours.pt", **environment)
    expected, got = (torch.load(tmp_path / name) for name in ("real.pt", "ours.pt"))
    for name, value in expected.items():
        error = (got[name].double() - value.double()).abs().max() / value.abs().max()
        assert error <= {torch.bfloat16: 2**-6, torch.float32: 1e-5}.get(value.dtype, 0), name
    served = [call for call in read_log(tmp_path / "log") if call.served]
    assert {"cublasGemmEx", "cublasLtMatmul"} <= {call.function for call in served}
    assert len({call.layout for call in served}) >= 3


def environment_for(way, ours, log):
    preload = {"LD_PRELOAD": ours / "libaotblas_preload.so"} if way == "in front" else {}
    return {"AOTGEMM_LOG": log, **preload}


@pytest.mark.parametrize("way", ["real", "alone", "in front"])
def test_sgemm_batched_takes_matrices_at_any_address(real, ours, tmp_path, way):
    environment = environment_for(way, ours, tmp_path / "log")
    script("cublas_checks.py", "unaligned_batch", ours if way == "alone" else real, **environment)
    if way != "real":
        calls = [(call.function, call.served) for call in read_log(tmp_path / "log")]
        assert calls == [("cublasSgemmBatched", way == "alone")]


@pytest.mark.parametrize("way", ["real", "alone", "in front"])
def test_the_tf32_override_gives_fp32(real, ours, tmp_path, way):
    """The run without the variable shows that the check can tell the two apart."""
    environment = environment_for(way, ours, tmp_path / "log")
    arguments = ("cublas_checks.py", "tf32_error", ours if way == "alone" else real)
    assert float(script(*arguments, **environment)) > 1e-5
    assert float(script(*arguments, NVIDIA_TF32_OVERRIDE=0, **environment)) < 1e-6
    if way != "real":
        calls = [(call.dtype.precision, call.served) for call in read_log(tmp_path / "log")]
        assert calls == [("tf32", True), ("ieee", True)]


def test_alone_c_can_be_broadcast_or_left_out(ours):
    script("cublas_checks.py", "broadcast_and_missing_c", ours)


def test_alone_batch_invariance_gives_the_same_bits(ours):
    script("cublas_checks.py", "batch_invariance", ours, CUBLAS_BATCH_INVARIANCE_FLAGS=8)


@pytest.fixture(scope="module")
def language_model(prepared, tmp_path_factory):
    """A folder with CTranslate2's `model`, and with a `damaged` copy that lacks a few weights."""
    if not importlib.util.find_spec("ctranslate2"):
        pytest.skip("the ctranslate2 wheel is not installed")
    folder = tmp_path_factory.mktemp("ctranslate2")
    script("ctranslate2_model.py", "write", folder)
    return folder


def ctranslate2_scores(model, device, compute_type, **environment):
    output = script("ctranslate2_model.py", "score", model, device, compute_type, **environment)
    return np.array(json.loads(output.splitlines()[-1]))


# The bound is on the root-mean-square difference from fp32 in the tokens' log-probabilities. On the
# CPU, CTranslate2's int8 differs by 0.055.
@pytest.mark.parametrize(
    ("compute_type", "dtype", "bound"), [("float16", "fp16", 0.03), ("int8", "int8", 0.1)]
)
@pytest.mark.parametrize("way", ["real", "alone", "in front"])
def test_ctranslate2(real, ours, language_model, tmp_path, way, compute_type, dtype, bound):
    """Its wheel exports stubs for cuBLAS's functions, which open libcublas.so.12 on first use."""
    (tmp_path / "libcublas.so.12").symlink_to(real / "libcublas.so.13")
    folders = [ours] if way == "alone" else [tmp_path, real]
    folders += filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    environment = environment_for(way, ours, tmp_path / "log")
    environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, folders))
    expected = ctranslate2_scores(language_model / "model", "cpu", "float32")

    def error_of(model):
        got = ctranslate2_scores(language_model / model, "cuda", compute_type, **environment)
        return np.sqrt(np.mean((got - expected) ** 2))

    error, error_if_damaged = error_of("model"), error_of("damaged")
    print(f"{way}, {dtype}: an error of {error:.4f}; damaged, {error_if_damaged:.4f}")
    assert error < bound < error_if_damaged
    if way == "real":
        return
    calls = list(read_log(tmp_path / "log"))
    linears = [call for call in calls if call.function == "cublasGemmEx"]
    assert {(call.dtype.a, call.served) for call in linears} == {(dtype, True)}
    attention = [call.served for call in calls if "StridedBatched" in call.function]
    assert any(attention) and (all(attention) or way == "in front")


def in_a_graph(blas, handle):
    """A captured cublasSgemmBatched has to read its arrays of pointers anew at each launch."""
    a, b, c = (Matrix((32, 32), "fp32", count=2) for _ in range(3))
    for index in range(2):
        a.view(index).fill(np.full((1, 1), index + 1.0))
        b.view(index).fill(np.ones((1, 1)))
    arrays = Memory(48)  # two pointers for each of A, B and C
    a_array, b_array, c_array = (ctypes.c_void_p(arrays.address + 16 * i) for i in range(3))
    alpha = ctypes.byref(ctypes.c_float(1))
    beta = ctypes.byref(ctypes.c_float(0))
    factors = (a_array, 32, b_array, 32)
    arguments = (handle, OP_T, OP_N, 32, 32, 32, alpha, *factors, beta, c_array, 32, 2)
    graph = gpu().capture(lambda: blas.cublasSgemmBatched(*arguments))
    for order in ((0, 1), (1, 0)):
        views = [a.view(order[0]), a.view(order[1]), b.view(0), b.view(1), c.view(0), c.view(1)]
        arrays.upload(np.array([view.address for view in views], np.uint64))
        graph.launch()
        assert [set(c.view(i).read().flat) for i in range(2)] == [{32 * (i + 1)} for i in order]


def every_triangular_solve(blas, handle):
    for right, upper, transposes, unit in np.ndindex(2, 2, 2, 2):
        # X op(A) = B is the same system as op(A)^T X^T = B^T.
        flipped = right != transposes
        system = random_system(21, 70, bool(upper != flipped), bool(unit), 2, seed=upper)
        triangle = system.triangle.T if flipped else system.triangle
        a = Matrix((70, 70), "fp32", (1, 72)).fill(triangle)
        b = Matrix((21, 70), "fp32", (1, 75) if right else (75, 1)).fill(system.b)
        a_pointers, b_pointers = Pointers([a]), Pointers([b])
        a_array = ctypes.c_void_p(a_pointers.strided.address)
        b_array = ctypes.c_void_p(b_pointers.strided.address)
        m, n = (21, 70) if right else (70, 21)
        alpha = ctypes.byref(ctypes.c_float(2))
        options = (right, upper, transposes, unit)
        status = blas.cublasStrsmBatched(handle, *options, m, n, alpha, a_array, 72, b_array, 75, 1)
        assert status == 0
        assert first_wrong(b.read(), system.x, "fp32") is None, options


@pytest.mark.parametrize("check", ["in_a_graph", "every_triangular_solve"])
def test_alone(ours, real, check):
    """Each runs in a process with one cuBLAS. The real one shows that the check is right."""
    for folder in (ours, real):
        script(Path(__file__).name, check, folder)


if __name__ == "__main__":
    stream = ctypes.c_void_p(gpu().stream)
    lt = ctypes.CDLL(f"{sys.argv[2]}/libcublasLt.so.13")
    blas = ctypes.CDLL(f"{sys.argv[2]}/libcublas.so.13")
    cublas_calls.with_handles(blas, lt)
    assert not blas.cublasSetStream_v2(blas.handle, stream)
    globals()[sys.argv[1]](blas, blas.handle)
