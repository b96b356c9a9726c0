"""Kernels of a user's own: `aotgemm compile`, and a spec's `kernels`."""

import ctypes
import struct
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    A100,
    C_SOURCES,
    H100,
    INVALID_ARGUMENT,
    NOT_SUPPORTED,
    OK,
    ROOT,
    SM_75,
    STRICT,
    aotgemm,
    cuda_flags,
    run,
    write_spec,
)

from aotgemm.builder.build import build
from aotgemm.check.bounds import stored
from aotgemm.errors import InputError
from aotgemm.formats.grid import Operation, parse_grid
from aotgemm.formats.signature import Binding, Parameter
from aotgemm.link.command import link_sources

KERNELS = ROOT / "tests" / "user_kernels.py"


def compile_kernel(folder, name, signature, *options, grid="cdiv(n, 128), 1, 1"):
    status, output = aotgemm(
        "compile", KERNELS, "-n", name, "-s", signature, "-g", grid, *options, cwd=folder
    )
    assert status == 0, output


def printed(folder, driver, *expressions):
    """Runs the C expressions and returns a line for each one. The line has the expression's status
    and, if it launched a kernel, the cubin's arch, the grid and the arguments."""
    body = "".join(f"show({expression});" for expression in expressions)
    (folder / "main.c").write_text(
        f'#include "out.h"\n#include "show.h"\nint main(void) {{ {body} }}'
    )
    linking = (driver, f"-Wl,-rpath,{driver.parent}", "-ldl", "-lpthread")
    run("cc", *cuda_flags(), f"-I{C_SOURCES}", *folder.glob("*.c"), *linking, cwd=folder)
    done = run(folder / "a.out")
    assert done.stderr == ""
    return done.stdout.splitlines()


def test_dtypes_are_algos_and_architectures_are_variants(tmp_path, standin_file):
    for dtype, hint, target in (
        ("fp16", "", 90),
        ("fp16", "", 80),
        ("bf16", "", 90),
        ("fp16", ":1", 90),
    ):
        signature = f"*{dtype}, *{dtype}, *{dtype}, i32, i64{hint}, 128"
        compile_kernel(tmp_path, "add", signature, "--target", f"cuda:{target}:32")
    headers = sorted(tmp_path.glob("*.h"), key=lambda path: "bf16" in path.read_text())
    assert len(headers) == 4
    link_sources(headers, tmp_path / "out")
    assert printed(
        tmp_path,
        standin_file,
        "add_get_num_algos()",
        *(
            f"add(standin_stream({gpu}), 1, 2, 3, 300, {stride}, 0)"
            for gpu in (0, 2)
            for stride in (1, 5)
        ),
        *(f"add(standin_stream({gpu}), 1, 2, 3, 300, 1, 1)" for gpu in (0, 1)),
        "add_128_warps1xstages3(NULL, 1, 2, 3, 0, 1)",
        "add_default(NULL, 1, 2, 3, 1, 1)",
        "add_default(standin_stream(0), 1, 2, 3, -500, 1)",
        '(standin_fail("cuLaunchKernelEx", 1), add_default(standin_stream(0), 1, 2, 3, 1, 1))',
        "(unload_add(), standin_set_current(1), load_add(), standin_live_libraries())",
    ) == [
        "2",
        "0 sm_90 3,1,1: 1 2 3 300 0 0",
        "0 sm_90 3,1,1: 1 2 3 300 5 0 0",
        "0 sm_80 3,1,1: 1 2 3 300 1 0 0",
        "0 sm_80 3,1,1: 1 2 3 300 5 0 0",
        "0 sm_90 3,1,1: 1 2 3 300 1 0 0",
        "209",  # no binary for the GPU
        "0",
        "201",  # no context
        "1",
        "2",  # the driver's own
        "1",
    ]


def test_constants_before_a_hint_and_tritons_own_linker(tmp_path, standin_file):
    signature = "'a,b', True, -3, i32, *i32:16, i32"
    grid = "max(n, 2), n > 4 ? 2 : 1, ON"
    compile_kernel(tmp_path, "constants_first", signature, "-on", "k", "-w", "2", grid=grid)
    headers = list(tmp_path.glob("*.h"))
    wanted = [
        f"k_default(standin_stream({gpu}), 5, {at}, 7)" for gpu, at in ((0, 32), (1, 32), (0, 36))
    ]
    for linker in (("triton.tools.link",), ("aotgemm", "link")):
        run(sys.executable, "-m", *linker, *headers, "-o", tmp_path / "out")
        assert printed(
            tmp_path, standin_file, *wanted, "k_default(standin_stream(6), 0, 0, 0)"
        ) == [
            "0 sm_90 5,2,1: 5 32 7 0 0",
            "0 sm_80 5,2,1: 5 32 7 0 0",
            "1",
            "0 sm_0 2,1,1:",
        ]


def test_the_headers_of_tritons_own_compiler_link(tmp_path):
    options = ("-n", "add", "-s", "*fp32:16, *fp32, *fp32, i32:16, i32:1, 64", "-g", "n / 64, 1, 1")
    run(
        sys.executable,
        ROOT / "tests" / "support" / "stock_compile.py",
        KERNELS,
        *options,
        cwd=tmp_path,
    )
    (header,) = tmp_path.glob("*.h")
    link_sources([header], tmp_path / "out")
    # With both headers in one file, the compiler holds our declarations against Triton's.
    run("cc", *cuda_flags(), "-include", header, "-c", "out.c", cwd=tmp_path)
    assert "CUresult add_64x1_warps1xstages3(" in (tmp_path / "out.h").read_text()


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["-n", "ad"], 2, "unknown Triton kernel 'ad'; did you mean 'add'?"),
        (["-s", "*fp32, i32"], 2, "the signature has 2 items, and the kernel takes x, y, out"),
        (["-s", "*fp32, *f32, *fp32, i32, i32, 8"], 2, "y: unknown type '*f32'; did you mean"),
        (["-s", "*fp32:8, *fp32, *fp32, i32, i32, 8"], 2, "x: a hint is 16"),
        (["-s", "*fp32, *fp32, *fp32, i32, i32, i32"], 2, "BLOCK is a tl.constexpr"),
        (["-s", "*fp32, *fp32, *fp32, i32, i32, 7"], 1, "power of 2"),
        (["-g", "exit(1), 1, 1"], 2, "grid: unknown function 'exit'"),
        (["-t", "hip:gfx942:64"], 2, "unknown architecture"),
        (["-on", "a-b"], 2, "--out-name: 'a-b' is not a C name"),
    ],
)
def test_a_bad_request(tmp_path, options, status, message):
    good = ["-n", "add", "-s", "*fp32, *fp32, *fp32, i32, i32, 8", "-g", "n, 1, 1", "-t", "90"]
    code, output = aotgemm("compile", KERNELS, *good, *options, cwd=tmp_path)
    assert (code, message in output) == (status, True), output
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def custom(driver, built):
    return driver.open(built("tests/gpu/custom.yaml"))


def test_a_specs_kernel(custom, driver):
    c = custom.c
    x, weight, y = (custom.ffi.cast("void *", address) for address in (16, 2, 32))
    names = [custom.ffi.string(c.custom_norm_get_algo_name(algo)) for algo in (0, 1)]
    assert names == [b"triton_BLOCK128_s3_w4", b"triton_BLOCK256_s3_w4"]
    for context, arch, algo in ((H100, 90, 0), (A100, 80, 1), (H100, 90, -1)):
        assert c.custom_norm(driver.stream(context), x, weight, y, 9, 100, 0.5, algo) == OK
        assert (driver.launch().arch, driver.launch().blocks, driver.launch().threads) == (
            arch,
            9,
            128,
        )
        assert driver.args()[3:6] == [
            struct.pack("i", 9),
            struct.pack("i", 100),
            struct.pack("f", 0.5),
        ]
    assert c.custom_norm_default(driver.stream(SM_75), x, weight, y, 9, 100, 0.5) == NOT_SUPPORTED
    assert c.custom_norm(driver.stream(), x, weight, y, 9, 100, 0.5, 2) == INVALID_ARGUMENT
    assert c.custom_norm_default(driver.stream(), weight, weight, y, 9, 100, 0.5) == NOT_SUPPORTED
    assert custom.last_error() == "custom_norm: its signature says that x is a multiple of 16"
    assert c.custom_norm_default(driver.stream(), weight, weight, y, 0, 100, 0.5) == OK
    assert driver.calls("cuLaunchKernelEx") == 3
    driver.c.standin_set_current(H100)
    assert (c.unload_custom(), c.load_custom(), driver.c.standin_live_libraries()) == (OK, OK, 4)


@given(
    st.floats(width=32, allow_nan=False)
    | st.floats(-7e4, 7e4, width=32)
    | st.floats(0, 2**-13, width=32)
)
def test_scalars_arrive_intact(custom, driver, real):
    values = (5, -5, real, -300, 1, real, -(2**40), 200, real, 2**63, 0.1)
    assert custom.c.custom_scalars_default(driver.stream(), custom.ffi.NULL, *values) == OK
    assert driver.args()[1:-2] == [
        b"\1",
        struct.pack("b", -5),
        stored(np.float32(real), "fp16").tobytes(),
        struct.pack("h", -300),
        stored(np.float32(real), "bf16").tobytes(),
        *(struct.pack(*pair) for pair in zip("qBfQd", values[6:], strict=True)),
    ]
    assert (driver.launch().blocks_y, driver.launch().blocks_z) == (5, 2)


def test_a_specs_kernels_link_by_themselves(built, tmp_path):
    link_sources(list(built("tests/gpu/custom.yaml").glob("obj/custom_norm*.h")), tmp_path / "out")
    run("cc", *STRICT, "-c", "out.c", cwd=tmp_path)
    assert "float eps, int algo_id);" in (tmp_path / "out.h").read_text()


def test_a_change_in_an_imported_file_is_built_and_a_fault_there_is_named(tmp_path):
    kernel = "import triton, triton.language as tl\nfrom helper import VALUE\n"
    (tmp_path / "k.py").write_text(kernel + "@triton.jit\ndef k(out):\n    tl.store(out, VALUE)\n")
    spec = write_spec(tmp_path, kernels="{name: k, file: k.py, signature: '*i32', grid: 1}")
    cubins = set()
    for value in (1, 2):
        (tmp_path / "helper.py").write_text(
            f"from triton.language import *\nVALUE = constexpr({value})"
        )
        build(spec, tmp_path / "out")
        cubins |= {path.read_bytes() for path in tmp_path.glob("out/obj/t_k.*.cubin")}
    assert len(cubins) == 2
    (tmp_path / "helper.py").write_text("raise SystemExit('no')")
    with pytest.raises(InputError, match=r"spec.yaml:6\): .*k.py:2: SystemExit: no"):
        build(spec, tmp_path / "out")


BINDING = Binding(
    (Parameter("m", "i32"), Parameter("n", "i64"), Parameter("x", "*fp32")), {"B": 16}
)
expressions = st.recursive(
    st.sampled_from(["m", "n", "B", "3", "0x10", "7L"]),
    lambda inner: st.one_of(
        st.tuples(
            inner,
            st.sampled_from(["+", "-", "*", "<", ">=", "==", "!=", "&", "|", "^", "&&", "||"]),
            inner,
        ).map(" ".join),
        st.tuples(inner, st.sampled_from(["/ 3", "% B", "<< 2 | 1", ">> 1 | 1"])).map(
            lambda e: "({} {})".format(*e)
        ),
        st.tuples(inner, inner, inner).map(lambda e: "{} ? {} : {}".format(*e)),
        st.tuples(st.sampled_from(["-", "!", "~", "(long)"]), inner).map(
            lambda e: "{}({})".format(*e)
        ),
    ),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    """Runs the runtime's own grid.c. Gives None for a grid that it refuses."""
    folder = tmp_path_factory.mktemp("grid")
    (folder / "g.c").write_text("""
        #include "runtime/base.h"
        #include "runtime/grid.c"
        int grid(int count, const aot_instruction *code, const int64_t *integers, unsigned *axes) {
            aot_variant variant = {.instruction_count = count, .instructions = code};
            return aot_find_grid(&variant, integers, axes);
        }""")
    run("cc", *STRICT, f"-I{ROOT}/templates", "-shared", "-fPIC", "g.c", "-o", "g.so", cwd=folder)
    library = ctypes.CDLL(str(folder / "g.so"))

    def run_grid(text, m, n):
        steps = [
            (Operation.__args__.index(s.operation), s.value) for s in parse_grid(text, BINDING)
        ]
        axes = (ctypes.c_uint * 3)()
        code = np.array(steps).tobytes()
        integers = struct.pack("2q", m, n)
        return tuple(axes) if library.grid(len(steps), code, integers, axes) else None

    return run_grid


def test_grids_mean_what_they_mean_in_c(evaluate, tmp_path):
    texts = []
    given(expressions)(lambda text: texts.append(f"({text}) & 0xffff"))()
    prints = "".join(f'printf("%ld ", (long)({text}));' for text in texts)
    source = f"#include <stdio.h>\nint main(void) {{ long m = 37, n = -5, B = 16; {prints} }}"
    run("cc", "-w", "-xc", "-", "-o", tmp_path / "c", input=source)
    assert [evaluate(text, 37, -5)[0] for text in texts] == list(
        map(int, run(tmp_path / "c").stdout.split())
    )


@pytest.mark.parametrize(
    ("text", "axes"),
    [
        ("triton.cdiv(m, B), MIN(m, 2), m // 10", (3, 2, 3)),
        ("n ? m / n : 4, n && m / n", (4, 0, 1)),
        ("m / n", None),
        ("(m << 56) * 256 * 0", None),
        ("1, 65536", None),
        ("m << 26", None),
    ],
)
def test_grids_at_the_edges(evaluate, text, axes):
    assert evaluate(text, 37, 0) == axes


@pytest.mark.parametrize(
    "text",
    ["", "x", "m; exit(1)", "*x", "m++", "1, 2, 3, 4", "(m", "min(m)", "1.5", "010", "(" * 99],
)
def test_a_grid_is_only_arithmetic(text):
    with pytest.raises(InputError, match="grid"):
        parse_grid(text, BINDING)
