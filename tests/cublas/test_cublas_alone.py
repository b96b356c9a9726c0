"""The stand-in alone: what a program may ask of cuBLAS beyond a plain product."""

import ctypes
import hashlib
import re
import struct
from ctypes import byref, c_float, c_int, c_int64, c_uint64, c_void_p

import pytest
from cublas_calls import INVALID_VALUE, NOT_SUPPORTED, TYPES, set_attributes
from cublas_mock import opened
from cublas_record_attributes import attributes_of, new_descriptor, recorded
from support import H100, run, write_spec

from aotgemm.builder.build import build
from aotgemm.errors import InputError
from aotgemm.formats.manifest import read_manifest

pytestmark = pytest.mark.slow

A, B, C, D, WORKSPACE = (c_void_p(number << 40) for number in range(1, 6))
WORKSPACE_BYTES = c_int64(1 << 24)
ONE, ZERO = byref(c_float(1)), byref(c_float(0))
COMPUTE_32F, TF32_MATH = 68, 3
# Attributes of a matmul descriptor, a layout and a preference.
TRANSA, SM_COUNT_TARGET, A_SCALE_MODE, B_SCALE_MODE, BATCH_INVARIANCE = 3, 15, 31, 32, 41
BATCH_MODE = 8
MAX_WORKSPACE, REDUCTION_SCHEMES, ALIGNMENT_OF_A = 1, 3, 5


@pytest.fixture(scope="module")
def small(built):
    return built("tests/specs/cublas.yaml")


@pytest.fixture
def libraries(small, driver):
    driver.c.standin_set_current(H100)
    return opened(small, driver)


@pytest.fixture
def last_algo(small, driver):
    """Gives the names of the op and the algo that were launched last."""
    ops = read_manifest(small).ops

    def find():
        launched = hashlib.sha256(driver.unpacked_image()).hexdigest()
        for op in ops:
            for algo in op.algos:
                for cubin in (cubin for variant in algo.variants for cubin in variant.cubins):
                    if cubin.sha256 == launched:
                        return op.name, algo.name
        raise AssertionError("no kernel of the library was launched")

    return find


class Matmul:
    """The descriptors of D = A^T B + C, with A of 64 columns and B of 8."""

    def __init__(self, lt, dtype="fp16", output=None, k=64, ldc=64, compute=COMPUTE_32F):
        self.lt = lt
        self.operation = c_void_p()
        self.algo = None
        assert not lt.cublasLtMatmulDescCreate(byref(self.operation), compute, TYPES["fp32"])
        self.set({TRANSA: 1})
        output = output or dtype
        self.layouts = [
            self._layout(dtype, k, 64, k),
            self._layout(dtype, k, 8, k),
            self._layout(output, 64, 8, ldc),
            self._layout(output, 64, 8, 64),
        ]

    def _layout(self, dtype, *sizes):
        layout = c_void_p()
        assert not self.lt.cublasLtMatrixLayoutCreate(
            byref(layout), TYPES[dtype], *map(c_int64, sizes)
        )
        return layout

    def set(self, attributes):
        set_attributes(self.lt, "MatmulDesc", self.operation, attributes)

    def choose_algo(self, attributes, function="cublasLtMatmulAlgoGetHeuristic"):
        preference = new_descriptor(self.lt, "MatmulPreference")
        attributes = {MAX_WORKSPACE: WORKSPACE_BYTES, **attributes}
        set_attributes(self.lt, "MatmulPreference", preference, attributes)
        self.algo = ctypes.create_string_buffer(96)
        count = c_int()
        arguments = [self.operation, *self.layouts, preference, 1, self.algo, byref(count), None]
        assert (getattr(self.lt, function)(self.lt.handle, *arguments), count.value) == (0, 1)

    def run(self, beta=ZERO, c=C):
        a_layout, b_layout, c_layout, d_layout = self.layouts
        arguments = [ONE, A, a_layout, B, b_layout, beta, c, c_layout, D, d_layout, self.algo]
        return self.lt.cublasLtMatmul(
            self.lt.handle, self.operation, *arguments, WORKSPACE, WORKSPACE_BYTES, None
        )


@pytest.mark.parametrize("major", [12, 13])
def test_every_attribute_of_the_real_library_has_its_size_and_default(small, driver, major):
    _, lt = opened(small, driver, major)
    for kind, attributes in recorded(major).items():
        ours = attributes_of(lt, kind)
        assert [attribute for attribute in attributes if attribute not in ours] == [], kind
        descriptor = new_descriptor(lt, kind)
        setter = getattr(lt, f"cublasLt{kind}SetAttribute")
        for number, size, default in attributes:
            assert setter(descriptor, number, byref(c_uint64(default + 1)), c_int64(size)) == 0


def test_the_newest_functions_exist(libraries):
    _, lt = libraries
    assert lt.cublasLtGroupedMatrixLayoutCreate() == NOT_SUPPORTED
    assert lt.cublasLtMatmulAlgoCheckForStream() == NOT_SUPPORTED
    matmul = Matmul(lt)
    matmul.choose_algo({}, "cublasLtMatmulAlgoGetHeuristicForStream")
    assert matmul.run() == 0


def test_hints_are_accepted(libraries, driver):
    matmul = Matmul(libraries[1])
    matmul.set({SM_COUNT_TARGET: 64})
    matmul.choose_algo({13: c_int64(64), 16: 1})
    assert (matmul.run(), driver.calls("cuLaunchKernelEx")) == (0, 1)


def test_an_ldc_of_0_adds_one_column_to_all(libraries, driver):
    assert Matmul(libraries[1], ldc=0).run(beta=ONE) == 0
    words = [struct.unpack("q", arg)[0] for arg in driver.args() if len(arg) == 8]
    place = words.index(C.value)
    assert words[place + 1 : place + 3] == [0, 1]  # the strides of the op's rows and columns
    assert Matmul(libraries[1], ldc=1).run(beta=ONE) == INVALID_VALUE


def test_cdesc_may_be_left_out_if_beta_is_0(libraries, driver):
    matmul = Matmul(libraries[1])
    matmul.layouts[2] = None
    matmul.choose_algo({})
    assert (matmul.run(c=None), matmul.run(beta=ONE)) == (0, INVALID_VALUE)
    assert driver.calls("cuLaunchKernelEx") == 1


def test_a_huge_k_is_refused_before_anything_is_computed_from_it(libraries, capfd):
    matmul = Matmul(libraries[1], "e4m3", "bf16", k=2**63 - 16)
    matmul.set({A_SCALE_MODE: 5, B_SCALE_MODE: 4})
    assert matmul.run() == NOT_SUPPORTED
    assert "a size of 2^31 or more" in capfd.readouterr().err


def test_an_alpha_of_0_reads_neither_factor(libraries):
    blas = libraries[0]
    fp16 = TYPES["fp16"]
    arguments = [1, 0, 64, 8, 32, ZERO, None, fp16, 32, None, fp16, 32, ONE, C, fp16, 64]
    assert blas.cublasGemmEx(blas.handle, *arguments, COMPUTE_32F, -1) == 0


@pytest.mark.parametrize(
    ("math_mode", "override", "op", "needs_alignment"),
    [
        (0, "", "small_pointers_fp32", False),
        (TF32_MATH, "", "small_pointers_tf32", True),
        (TF32_MATH, "0", "small_pointers_fp32", False),
    ],
)
def test_pointer_arrays_of_fp32_need_alignment_only_with_fast_math(
    libraries, last_algo, monkeypatch, math_mode, override, op, needs_alignment
):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    blas = libraries[0]
    assert not blas.cublasSetMathMode(blas.handle, math_mode)
    arguments = [1, 0, 64, 64, 64, ONE, A, 128, B, 128, ZERO, C, 128, 2]
    assert blas.cublasSgemmBatched(blas.handle, *arguments) == 0
    launched_op, algo = last_algo()
    assert (launched_op, "fallback" not in algo) == (op, needs_alignment)


@pytest.mark.parametrize(("alignment", "is_fallback"), [(16, False), (4, True)])
def test_a_preference_tells_the_alignment_in_pointer_arrays(
    libraries, last_algo, alignment, is_fallback
):
    matmul = Matmul(libraries[1], "fp32", compute=77)
    for layout in matmul.layouts:
        set_attributes(matmul.lt, "MatrixLayout", layout, {BATCH_MODE: 1})
    matmul.choose_algo({ALIGNMENT_OF_A: alignment})
    assert matmul.run() == 0
    assert ("fallback" in last_algo()[1]) == is_fallback


@pytest.mark.parametrize(
    ("variable", "attribute", "reductions", "splits"),
    [
        ("", None, 7, True),
        ("8", None, 7, False),
        ("", 8, 7, False),
        ("8", 0, 7, True),
        ("", None, 0, False),
    ],
)
def test_batch_invariance_keeps_a_short_matmul_from_splitting_k(
    libraries, last_algo, monkeypatch, variable, attribute, reductions, splits
):
    monkeypatch.setenv("CUBLAS_BATCH_INVARIANCE_FLAGS", variable)
    matmul = Matmul(libraries[1], "bf16", k=16384)
    matmul.set({} if attribute is None else {BATCH_INVARIANCE: attribute})
    matmul.choose_algo({REDUCTION_SCHEMES: reductions})
    assert matmul.run() == 0
    assert ("_k4" in last_algo()[1]) == splits


def test_a_batch_invariant_gemm_has_one_algo_for_every_size_of_batch(
    libraries, last_algo, monkeypatch
):
    monkeypatch.setenv("CUBLAS_BATCH_INVARIANCE_FLAGS", "8")
    blas = libraries[0]
    fp16 = TYPES["fp16"]
    stride = c_int64(1 << 20)
    chosen = set()
    for n, batch in ((1, 1), (7, 1), (4096, 1), (8, 3)):
        factors = [A, fp16, 32, stride, B, fp16, 32, stride]
        arguments = [1, 0, 64, n, 32, ONE, *factors, ZERO, C, fp16, 64, stride, batch]
        assert blas.cublasGemmStridedBatchedEx(blas.handle, *arguments, COMPUTE_32F, -1) == 0
        chosen.add(last_algo())
    assert len(chosen) == 1


@pytest.mark.parametrize(
    ("name", "helper"), [("blas", "request"), ("cublas", "solve"), ("aot", "run")]
)
def test_a_library_may_share_names_with_the_stand_ins_own_code(tmp_path, name, helper):
    keys = {"dtypes": "[fp16]", "tiles": "[16x32x32]", "fallback": "false"}
    keys["helpers"] = f"{{{helper}: triangular_solve}}"
    spec = write_spec(tmp_path, name=name, cublas=12, **keys)
    if name == "cublas":
        with pytest.warns(match="libcublas.so will hide"):
            build(spec, tmp_path / "out")
    else:
        build(spec, tmp_path / "out")
    for library in (tmp_path / "out" / "cublas").iterdir():
        assert not re.search(rf" {name}_", run("nm", "-D", library).stdout), library


@pytest.mark.parametrize(
    ("name", "helper", "owner"),
    [("cublasSgemm", "v2", "cuBLAS"), ("secure", "getenv", "C's")],
)
def test_a_name_that_cannot_be_shared_is_refused_at_once(tmp_path, name, helper, owner):
    spec = write_spec(tmp_path, name=name, cublas=12, helpers=f"{{{helper}: triangular_solve}}")
    with pytest.raises(InputError, match=f"spec.yaml:7: .* {name}_{helper} is .* by {owner}"):
        build(spec, tmp_path / "out")
