"""The stand-in for cuBLAS, over the stand-in driver."""

import ctypes
import hashlib
import json
import os
import re
import shutil
import struct
from ctypes import byref, c_int, c_int64, c_void_p

import cublas_calls
import pytest
from cublas_calls import INVALID_VALUE, NOT_SUPPORTED
from cublas_mock import mock_cublas, opened
from ruamel.yaml import YAML
from support import A100, C_SOURCES, ROOT, STRICT, aotgemm, link_flags, run, write_spec

from aotgemm.builder.build import build
from aotgemm.cublas.services import find_services
from aotgemm.errors import AotgemmWarning
from aotgemm.formats.call_log import read_log
from aotgemm.formats.manifest import read_manifest
from aotgemm.spec.resolve import read_spec

pytestmark = pytest.mark.slow

BASE, WORKSPACE = 1 << 40, 2 << 40


@pytest.fixture(scope="module")
def small(built):
    return built("tests/specs/cublas.yaml")


@pytest.fixture(scope="module")
def fallbacks(tmp_path_factory):
    """Builds only the fallback kernels of specs/cublas.yaml, whose arguments are plain strides."""
    spec = YAML(typ="safe").load(ROOT / "specs" / "cublas.yaml")
    folder = tmp_path_factory.mktemp("blas")
    spec |= {"archs": [80], "backends": ["cute"], "cublas": 13}
    spec["groups"] = [group | {"tiles": "auto"} for group in spec["groups"]]
    (folder / "spec.yaml").write_text(json.dumps(spec))
    build(folder / "spec.yaml", folder / "out")
    return folder / "out"


def launched_op(driver, kernels):
    """Returns the op whose cubin ran last, its arguments by operand name, and its four sizes."""
    launched = hashlib.sha256(driver.unpacked_image()).hexdigest()
    op = next(op for op, cubin in kernels if cubin.sha256 == launched)
    words = iter(driver.args())
    args = {}
    for slot, operand in enumerate(op.program.operands):
        count = 1 if operand.kind == "scalar" else 3 + op.program.is_batched(slot)
        form = "f" if operand.kind == "scalar" else "q"
        args[operand.name] = [struct.unpack(form, next(words))[0] for _ in range(count)]
    return op, args, [struct.unpack("i", next(words))[0] for _ in range(4)]


def assert_addresses(call, name, passed, transposed):
    """Checks that the kernel got the address and the strides of the call's matrix `name`."""
    x = call.matrices[name]
    array = (
        call.matrices["pointers"].offset + 32 * "abcd".index(name.replace("d", "c"))
        if call.by_pointers
        else 0
    )
    assert passed[0] == BASE + (array or x.offset)
    order = -1 if transposed else 1
    for length, stride, got in zip(
        (x.rows, x.cols)[::order], x.strides[::order], passed[1:3], strict=True
    ):
        assert length == 1 or got == stride
    assert call.batch == 1 or call.by_pointers or passed[3] == x.stride


def assert_launch(call, op, args, sizes):
    m, n, k = call.sizes
    matrices = call.matrices
    # For a column-major D, the op computes the transposed product, so A and B change places.
    flips = not matrices["d"].by_row
    operands = {operand.name: operand for operand in op.program.operands}
    if call.alpha == 0 and not call.on_device and call.function != "LtMatmul":
        k = 0  # BLAS reads neither A nor B
    assert sizes == [*((n, m) if flips else (m, n)), k, call.batch]
    assert [operands[name].dtype for name in "awd"] == [matrices[name].dtype for name in "abd"]
    assert op.program.product.precision == "ieee" or call.allows_tf32
    assert op.program.product.acc != "fp16" or "16F" in call.compute
    assert operands["d"].by_pointers == call.by_pointers
    assert_addresses(call, "d", args["d"], flips)
    if k:
        assert_addresses(call, "a", args["w" if flips else "a"], bool(call.transa))
        assert_addresses(call, "b", args["a" if flips else "w"], not call.transb)
    if call.beta or call.on_device:
        assert_addresses(call, "c", args["c"], flips)
    scalars = [args.get(name, [usual])[0] for name, usual in (("alpha", 1), ("beta", 0))]
    first = BASE + matrices["scalars"].offset
    assert scalars == (
        [first, first + matrices["scalars"].size] if call.on_device else [call.alpha, call.beta]
    )
    for ours, theirs in (("bias", "bias"), ("w_scale", "a_scale"), ("a_scale", "b_scale")):
        assert args.get(ours, [0])[0] == (
            BASE + matrices[theirs].offset if theirs in matrices else 0
        )
    nodes = {node.op for node in op.program.nodes}
    if "max" in nodes:
        activation = "relu"
    elif "exp2" in nodes:
        activation = "gelu_tanh"
    else:
        activation = None
    assert activation == cublas_calls.EPILOGUES[call.epilogue]


def test_random_calls_give_the_real_status_and_the_right_launch(fallbacks, driver):
    libraries = opened(fallbacks, driver)
    stream = int(driver.ffi.cast("size_t", driver.stream(A100)))
    driver.c.standin_set_current(A100)
    kernels = [(op, op.algos[0].variants[0].cubins[0]) for op in read_manifest(fallbacks).ops]
    for number, recorded in enumerate(cublas_calls.recorded_statuses()):
        call = cublas_calls.random_call(number)
        before = driver.calls("cuLaunchKernelEx")
        status = cublas_calls.run(*libraries, call, BASE, stream, WORKSPACE)
        assert status == cublas_calls.stand_in_status(call, recorded), call
        launches = not status and all((call.batch, *call.sizes[:2]))
        assert driver.calls("cuLaunchKernelEx") - before == launches, call
        if launches:
            op, args, sizes = launched_op(driver, kernels)
            assert_launch(call, op, args, sizes)
    assert number + 1 == cublas_calls.COUNT


def exports(path):
    return set(re.findall(r" [TW] (\S+)", run("nm", "-D", path).stdout))


@pytest.mark.parametrize("version", [12, 13])
def test_the_libraries_link_as_the_real_ones_do(small, version):
    blas, lt = f"libcublas.so.{version}", f"libcublasLt.so.{version}"
    for name, others, count in ((blas, [lt], 756), (lt, [], 227)):
        dynamic = run("readelf", "-d", small / "cublas" / name).stdout
        assert set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) - {"ld-linux-x86-64.so.2"} == {
            "libc.so.6",
            *others,
        }
        assert re.findall(r"(SONAME|RUNPATH).*\[(.*)\]", dynamic) == [("SONAME", name)] + [
            ("RUNPATH", "$ORIGIN")
        ] * len(others)
        symbols = exports(small / "cublas" / name)
        public = {symbol for symbol in symbols if not symbol.startswith("aotgemm_blas")}
        assert len(public) == count
        assert all(re.fullmatch(rf"cublas\w+@@{name}", symbol) for symbol in public)
    assert ctypes.CDLL(str(small / "cublas" / lt)).cublasLtGetVersion() // 10000 == version


def test_the_preload_exports_only_what_computes_and_hides_it_from_dlsym(small):
    path = small / "cublas" / "libsmall_preload.so"
    assert "libcublas" not in run("readelf", "-d", path).stdout
    symbols = [re.fullmatch(r"(\w+)@([\w.]+)", symbol) for symbol in exports(path)]
    assert all(symbols), "a symbol has a default version, or none"
    names = {symbol[1] for symbol in symbols}
    assert (len(names), len(symbols)) == (25, 100)
    assert all(re.search("[gG]emm|Strsm|LtMatmul$|Heuristic", name) for name in names)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return mock_cublas(tmp_path_factory.mktemp("real"), 13)


@pytest.fixture
def client(small, real, standin_file, tmp_path):
    """Links a program with a mock of the real library, and runs it in some environment."""
    flags = (*real, *link_flags(standin_file), "-Wl,-z,now")
    run("cc", *STRICT, C_SOURCES / "cublas_client.c", "-o", tmp_path / "client", *flags)

    def start(**environment):
        environment = {"AOTGEMM_LOG": tmp_path / "log", **environment}
        done = run(
            tmp_path / "client", env=os.environ | {k: str(v) for k, v in environment.items()}
        )
        return done.stdout.splitlines(), done.stderr.splitlines()

    return start


def test_alone_it_says_once_what_it_lacks(small, client):
    steps, messages = client(LD_LIBRARY_PATH=small / "cublas")
    assert steps == [
        *["fp32: 15, 0"] * 2,
        "tf32: 0, 1",
        "unaligned: 0, 1",
        "beta: 15, 0",
        "illegal: 7, 0",
        "no beta: 7, 0",
        *["fp64: 15, 0"] * 2,
        "solve: 0, 1",
        "lt: 0, 1",
        "fewer SMs: 0, 1",
        "all SMs: 0, 1",
        "transposed C: 15, 0",
        "plain C: 0, 1",
        "unknown attribute: 0, 1",
    ]
    wanted = [
        'cublasSgemm_v2: no op serves this call; the spec needs one with "dtype": {"a": "fp32", ',
        '"precision": "tf32"}, "steps": [{"step": "add_c", "dtype": "fp32"}], "layout": "mk_nk"',
        "cublasSgemm_v2: lda has an illegal value",
        "cublasSgemm_v2: beta has an illegal value",
        "cublasDgemm_v2: this function is not supported",
        "cublasLtMatmul: the matmul descriptor's attribute 5 is not supported",
    ]
    assert [part in line for part, line in zip(wanted, messages, strict=True)] == [True] * 6


def test_in_front_it_passes_on_what_it_cannot_serve_well(small, real, client):
    preload = small / "cublas" / "libsmall_preload.so"
    steps, messages = client(LD_LIBRARY_PATH=real[0].parent, LD_PRELOAD=preload)
    passed_on = [steps[i + 1].split(":")[0] for i, line in enumerate(steps) if "real" in line]
    served = [line.split(":")[0] for line in steps if line.endswith("0, 1")]
    assert (served, messages) == (["tf32", "lt", "all SMs", "plain C"], [])
    assert passed_on == [
        "fp32",
        "fp32",
        "unaligned",
        "beta",
        "illegal",
        "no beta",
        "fp64",
        "fp64",
        "solve",
        "fewer SMs",
        "transposed C",
        "unknown attribute",
    ]


def test_a_log_becomes_a_spec_that_serves_its_calls(small, client, tmp_path):
    client(LD_LIBRARY_PATH=small / "cublas")
    assert [(call.function[6:], call.served) for call in read_log(tmp_path / "log")] == [
        ("Sgemm_v2", False),
        ("Sgemm_v2", True),
        ("Sgemm_v2", False),
        ("Dgemm_v2", False),
        ("StrsmBatched", True),
        ("LtMatmul", True),
        ("LtMatmul", False),
    ]
    status, text = aotgemm("init", "log", "--arch", "sm_90", cwd=tmp_path)
    assert status == 0
    assert "No spec can serve some calls of cublasDgemm_v2, cublasLtMatmul." in text
    (tmp_path / "spec.yaml").write_text(
        text.replace("ptx: true", "ptx: false") + "tiles: 16x32x32\n"
    )
    ops = read_spec(tmp_path / "spec.yaml").ops
    assert [op.shapes[0][:3] for op in ops] == [(8, 64, 32), (8, 64, 32), (64, 64, 64)]
    build(tmp_path / "spec.yaml", tmp_path / "out")
    steps, _ = client(LD_LIBRARY_PATH=tmp_path / "out" / "cublas")
    assert {line.split(":")[0] for line in steps if ": 15" in line} == {"fp64", "transposed C"}


def test_attributes_read_back_and_wrong_ones_are_refused(small, driver):
    _, lt = opened(small, driver)
    operation = ctypes.create_string_buffer(256)
    value = c_int()
    size = c_int64()
    assert not lt.cublasLtMatmulDescInit_internal(operation, c_int64(256), 68, 0)

    def get(number, bytes=4):
        return lt.cublasLtMatmulDescGetAttribute(
            operation, number, byref(value), c_int64(bytes), byref(size)
        )

    cublas_calls.set_attributes(lt, "MatmulDesc", operation, {3: 1, 5: 1})
    assert [(get(number), value.value) for number in (0, 3, 6, 26)] == [
        (0, 68),
        (0, 1),
        (0, 2),
        (0, -1),
    ]
    assert (get(8, 0), size.value) == (0, 8)
    assert [get(8), get(9), get(-1), get(5)] == [INVALID_VALUE] * 3 + [NOT_SUPPORTED]
    for number, bytes in ((3, 8), (9, 4), (64, 4), (-1, 4)):
        assert (
            lt.cublasLtMatmulDescSetAttribute(operation, number, byref(size), c_int64(bytes))
            == INVALID_VALUE
        )


def test_a_handle_keeps_its_settings(small, driver):
    blas, _ = opened(small, driver)
    handle = blas.handle
    mode = c_int()
    stream = c_void_p()
    assert not blas.cublasSetMathMode(handle, 19)
    assert not blas.cublasSetStream_v2(handle, c_void_p(64))
    assert (
        blas.cublasSetMathMode(handle, 7)
        == blas.cublasSetPointerMode_v2(handle, 2)
        == INVALID_VALUE
    )
    assert blas.cublasSetWorkspace_v2(handle, c_void_p(128), c_int64(1024)) == INVALID_VALUE
    assert not blas.cublasGetMathMode(handle, byref(mode))
    assert not blas.cublasGetStream_v2(handle, byref(stream))
    assert (mode.value, stream.value) == (19, 64)
    assert (blas.cublasDestroy_v2(handle), blas.cublasDestroy_v2(None)) == (0, 1)


def services_of(path):
    return find_services((op.name, op.program, op.layouts) for op in read_spec(path).ops)


@pytest.mark.parametrize(
    ("dtype", "steps", "members"),
    [
        ("bf16", "[]", ()),
        (
            "bf16",
            "[{step: scale, as: x}, bias, {step: add_c, as: y}, relu]",
            ("alpha", "bias", "beta", "c"),
        ),
        ("bf16", "[device_scale, device_add_c]", ("device_alpha", "device_beta", "c")),
        ("int8", "[scale, {step: add_c, dtype: int32}]", ("alpha", "beta", "c")),
        ("int8", "[scale, add_c]", None),  # it rounds the sums
        ("bf16", "[add_c, scale]", None),
        ("bf16", "[relu, bias]", None),
        ("bf16", "[bias, gelu]", None),
        ("bf16", "[residual]", None),
        ("bf16", "[device_scale, add_c]", None),
        ("bf16", "[{expr: 'x + 2 * bias', operands: {bias: per_col}}]", None),
        ("{name: w4, a: bf16, w: int4}", "[]", None),
    ],
)
def test_an_op_serves_by_what_it_computes(tmp_path, dtype, steps, members):
    found = services_of(write_spec(tmp_path, dtypes=f"[{dtype}]", epilogues=f"{{e: {steps}}}"))
    assert [service.members for service in found] == ([] if members is None else [members])


def test_every_op_of_the_shipped_spec_serves():
    path = ROOT / "specs" / "cublas.yaml"
    assert len(services_of(path)) == len(read_spec(path).ops)


def test_a_spec_that_serves_nothing_gets_a_warning_and_a_rebuild_removes_the_stand_in(tmp_path):
    keys = {"epilogues": "{e: [silu]}", "fallback": "false"}
    with pytest.warns(AotgemmWarning, match="none of its ops"):
        build(write_spec(tmp_path, cublas=12, **keys), tmp_path / "out")
    assert len(list((tmp_path / "out" / "cublas").iterdir())) == 5
    build(write_spec(tmp_path, **keys), tmp_path / "out")
    assert list((tmp_path / "out" / "cublas").iterdir()) == []


def test_the_libraries_can_be_moved(small, tmp_path):
    shutil.copytree(small / "cublas", tmp_path / "elsewhere")
    assert str(tmp_path) in run("ldd", tmp_path / "elsewhere" / "libcublas.so.12").stdout
