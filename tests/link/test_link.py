"""`aotgemm link` on headers as Triton's own compile.py writes them, and on a build's."""

import re
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import C_SOURCES, STRICT, aotgemm, cuda_flags, run

from aotgemm.errors import InputError
from aotgemm.formats.directives import read_header
from aotgemm.link.command import link_sources

THIRTEEN = ", ".join(f"int32_t v{index}" for index in range(13))


def write(folder, *lines):
    """Writes one header for each tt-linker line, and returns their paths."""
    paths = [folder / f"h{index}.h" for index in range(len(lines))]
    for path, line in zip(paths, lines, strict=True):
        path.write_text(f"// tt-linker-backend: cuda\n// tt-linker: {line}\n")
    return paths


def calls(folder, headers, *expressions, prefix="", compiler="cc"):
    """Links the headers with variants that only print, and gives what each expression printed."""
    link_sources(headers, folder / "out", prefix)
    stubs = ["#include <cuda.h>", "#include <stdio.h>"]
    for entry in {e.symbol: e for path in headers for e in read_header(path).entries}.values():
        kept = [(p.c_type, f"p{i}") for i, p in enumerate(entry.parameters) if entry.hints[i] != 1]
        prints = "".join(f'printf(" %ld", (long){name});' for _, name in kept)
        stubs += [
            f"CUresult {entry.symbol}(CUstream s{''.join(f', {t} {n}' for t, n in kept)})",
            f'{{ (void)s; printf("{entry.symbol}"); {prints} return 0; }}',
            *(f'void {v}_{entry.symbol}(void) {{ printf("{v} "); }}' for v in ("load", "unload")),
        ]
    (folder / "stubs.c").write_text("\n".join(stubs))
    body = "".join(f'printf(" = %d\\n", (int)({expression}));' for expression in expressions)
    main = folder / ("main.c" if compiler == "cc" else "main.cpp")
    main.write_text(f'#include <stdio.h>\n#include "out.h"\nint main(void) {{ {body} }}')
    run("cc", *cuda_flags(), "-std=c99", "-pedantic", "-c", "stubs.c", "out.c", cwd=folder)
    run(compiler, *cuda_flags(), main, "stubs.o", "out.o", "-o", "main", cwd=folder)
    return [line.strip() for line in run(folder / "main").stdout.splitlines()]


@pytest.mark.parametrize(("suffix", "guarded"), [("0d12d", {0, 12}), ("10d", {10}), ("11d", {11})])
def test_guards_from_the_eleventh_argument_on(tmp_path, suffix, guarded):
    rows = [", ".join("17" if i == odd else "16" for i in range(13)) for odd in range(13)]
    headers = write(tmp_path, f"k_abc_{suffix}:{THIRTEEN}:a")
    found = calls(tmp_path, headers, *(f"k_default(0, {row})" for row in rows))
    assert {index for index, line in enumerate(found) if line == "= 1"} == guarded


def test_the_older_spelling(tmp_path):
    headers = write(tmp_path, "k_abc_0d12c:CUdeviceptr x, int32_t n, int32_t stride:a")
    assert calls(tmp_path, headers, "k_a(0, 32, 5, 1)", "k_a(0, 33, 5, 1)", "k_a(0, 32, 5, 2)") == [
        "k_abc_0d12c 32 5 = 0",
        "= 1",
        "= 1",
    ]


def test_the_most_specialised_variant_runs_and_algos_keep_their_order(tmp_path):
    tail = "CUdeviceptr x, int64_t n"
    variants = (("1_", "z"), ("2_0d", "z"), ("3_", "a"), ("4_0d1c", "z"))
    headers = write(tmp_path, *(f"my_k_{end}:{tail}:{algo}" for end, algo in variants))
    wanted = ["(0, 16, 1, 0)", "(0, 16, (1LL << 32) + 1, 0)", "(0, 8, 1, 0)", "(0, 16, 1, 1)"]
    wanted += ["(0, 16, 1, -1)", "(0, 16, 1, 2)", "_get_num_algos()"]
    loads = ("load_my_k(), 0", "unload_my_k_a(), 0")
    assert calls(tmp_path, headers, *(f"my_k{ending}" for ending in wanted), *loads) == [
        "my_k_4_0d1c 16 = 0",
        "my_k_2_0d 16 4294967297 = 0",
        "my_k_1_ 8 1 = 0",
        "my_k_3_ 16 1 = 0",
        "= 1",
        "= 1",
        "= 2",
        "load load load load  = 0",
        "unload  = 0",
    ]


@pytest.mark.parametrize("compiler", ["cc", "c++"])
def test_c_types_and_clashing_names(tmp_path, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    signature = "const void *X, float* stream, unsigned int algo_id, int new, char**stream_"
    headers = write(tmp_path, f"k_abc_0d:{signature}:a")
    call = "my_k(0, (void *)16, (float *)4, 3, 2, (char **)8, 0)"
    assert calls(tmp_path, headers, call, prefix="my_", compiler=compiler) == [
        "k_abc_0d 16 4 3 2 8 = 0"
    ]


def test_two_kernels_and_awkward_algo_info(tmp_path):
    infos = ("0.5_warps1", "-1_warps1", "0p5_warps1", 'x"); exit(1); /*')
    lines = [f"add_{index}_:int n:{info}" for index, info in enumerate(infos)]
    headers = write(tmp_path, *lines, "mul_a_::_warps1")
    wanted = ("add_0p5_warps1(0, 3)", "add_m1_warps1(0, 3)", "add(0, 3, 2)", "add(0, 3, 3)")
    assert calls(tmp_path, headers, *wanted, "mul_default(0)", "mul_get_num_algos()") == [
        *(f"add_{index}_ 3 = 0" for index in range(4)),
        "mul_a_ = 0",
        "= 1",
    ]


def test_headers_as_they_come(tmp_path):
    text = "/* // tt-linker: k_a_:int n:a\n// tt-linker: k_b_:int n:b */\n"
    text += "\t //tt-linker: k_c_:int n:c\n"
    (tmp_path / "a.h").write_text(text, "utf-8-sig", newline="\r\n")
    shutil.copy(tmp_path / "a.h", tmp_path / "b.h")
    headers = [tmp_path / name for name in ("a.h", "a.h", "b.h")]
    assert calls(tmp_path, headers, "k_get_num_algos()", "load_k(), 0") == ["= 1", "load  = 0"]
    before = (tmp_path / "out.c").read_text()
    assert aotgemm("link", *tmp_path.glob("*.h"), "-o", "out", cwd=tmp_path)[0] == 0
    assert (tmp_path / "out.c").read_text() == before


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([f"k_a_13d:{THIRTEEN}:a"], "h0.h:2: the suffix '13d' names argument 13"),
        (["k_a_0d0c:int n:a"], "h0.h:2: the suffix '0d0c' names an argument twice"),
        (["k_a_0x:int n:a"], "h0.h:2: cannot read the suffix"),
        (["k_a_:int n"], "h0.h:2: a tt-linker line has three fields"),
        (["k:int n:a"], "h0.h:2: 'k' is not of the form"),
        (["k_a_:int n) { exit(1); } f(int m:a"], "h0.h:2: 'int n) { exit(1); } f(int m' is not"),
        (["k_a_:n:a"], "h0.h:2: 'n' is not a C type and a name"),
        (["k_a_:int n:a", "k_b_:int n, int m:a"], "h1.h:2: (int n, int m)\n  .*h0.h:2: (int n)"),
        (["k_a_:int n:a", "k_b_:float n:a"], "h1.h:2: (float n)\n  .*h0.h:2: (int n)"),
        (["k_a_:int n:default"], "h0.h:2: the C name k_default is already taken"),
        (["int_a_:int n:a"], "h0.h:2: 'int' is a keyword of C"),
    ],
)
def test_a_bad_header_is_named_and_nothing_is_lost(tmp_path, lines, message):
    (tmp_path / "out.c").write_text("the last good one")
    with pytest.raises(InputError, match=re.escape(message).replace(r"\.\*", ".*")):
        link_sources(write(tmp_path, *lines), tmp_path / "out")
    assert (tmp_path / "out.c").read_text() == "the last good one"


@pytest.mark.parametrize(
    ("text", "args", "message"),
    [
        ("int x;", [], "a.h:1: there is no '// tt-linker:' line"),
        ("\n// tt-linker-backend: hip", [], "a.h:2: only the cuda back end"),
        ("// tt-linker: k_a_:int n:a", ["--prefix", "my-"], "cannot start a C name"),
        ("// tt-linker: k_a_:int n:a", ["-o", "a"], "a.h is the output"),
        ("// tt-linker: k_a_:int n:a", ["missing.h"], "missing.h: No such file"),
    ],
)
def test_bad_usage(tmp_path, text, args, message):
    (tmp_path / "a.h").write_text(text)
    status, output = aotgemm("link", "a.h", "-o", "out", *args, cwd=tmp_path)
    assert (status, message in output) == (2, True), output
    assert [path.name for path in tmp_path.iterdir()] == ["a.h"]


C_TYPES = ("CUdeviceptr", "int32_t", "unsigned int", "const void *", "float * const", "double")
arguments = st.tuples(
    st.sampled_from(C_TYPES),
    st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,8}", fullmatch=True),
    st.sampled_from(["", "", "d", "c"]),
)


@given(st.lists(arguments, max_size=130), st.booleans(), st.integers(0, 3), st.booleans())
def test_signatures_and_hints_round_trip(tmp_path, given, older, constexprs, tight):
    letters = [letter for _, _, letter in given] + [""] * constexprs
    suffix = "".join(f"{i}{letter}" for i, letter in enumerate(letters) if letter or older)
    signature = ", ".join(f"{c_type} {name}" for c_type, name, _ in given)
    signature = signature.replace(" * ", "*").replace(", ", ",") if tight else signature
    (path,) = write(tmp_path, f"a_b_c_0f0f_{suffix}:{signature}:16x16_warps4")
    (entry,) = read_header(path).entries
    assert (entry.kernel, entry.algo_info) == ("a_b_c", "16x16_warps4")
    assert list(entry.parameters) == [(c_type, name) for c_type, name, _ in given]
    assert list(entry.hints) == [{"": 0, "d": 16, "c": 1}[letter] for _, _, letter in given]


def test_a_subset_of_a_build(sample, standin_file, tmp_path):
    headers = [*sample.glob("obj/sample_rows_fp16.cute*.h"), *sample.glob("obj/*linear*_k4*.h")]
    assert aotgemm("link", *headers, *headers, "-o", "few", "--prefix", "x_", cwd=tmp_path)[0] == 0
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "few.h"
        #include "standin.h"
        int main(void) {
            aotgemm_problem p = {sizeof p, 0, 16, 256, 512, 0, {(void *)16, 512, 1, 0},
                {(void *)32, 512, 1, 0}, {(void *)0x100000, 256, 1, 0}, (void *)0x200000, 1 << 30};
            int status = x_sample_linear_bf16_default(standin_stream(1), &p, NULL);
            printf("%d %s %d %s", status, standin_recent_launch(0)->symbol,
                   x_sample_rows_fp16_get_num_algos(), x_sample_linear_bf16_get_algo_name(0));
            standin_set_current(0);
            return load_x_sample() || x_sample_manifest()[0] != '{' || standin_violations();
        }""")
    linking = (standin_file, f"-Wl,-rpath,{standin_file.parent}", "-ldl", "-lpthread")
    run("cc", *STRICT, f"-I{C_SOURCES}", "main.c", "few.c", *linking, cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout == "0 gemm 1 triton_16x64x128_s4_w4_k4_direct"
    assert "mixed" not in (tmp_path / "few.h").read_text()


def test_headers_that_do_not_belong_together(sample, tiny, tmp_path):
    sample_header = next(sample.glob("obj/*.h"))
    tiny_header = next(tiny.glob("obj/*.h"))
    (triton_header,) = write(tmp_path, "k_a_::a")
    for second, source in ((tiny_header, "the library tiny"), (triton_header, "no build")):
        with pytest.raises(InputError, match=f"this is from {source}, and .* the library sample"):
            link_sources([sample_header, second], tmp_path / "out")
    with pytest.raises(InputError, match="needs its cubins beside it"):
        link_sources([tmp_path / shutil.copy(sample_header, tmp_path)], tmp_path / "out")


def test_a_cubin_that_is_not_the_headers(tiny, tmp_path):
    shutil.copytree(tiny / "obj", tmp_path / "obj")
    cubin = next(tmp_path.glob("obj/*.cubin"))
    whole = cubin.read_bytes()
    for content in (whole[:100], whole[:-1] + b"x"):
        cubin.write_bytes(content)
        with pytest.raises(InputError, match=re.escape(cubin.name)):
            link_sources(list(tmp_path.glob("obj/*.h")), tmp_path / "out")


def test_a_hand_written_file_is_never_the_output(tmp_path):
    (tmp_path / "main.c").write_text("int main;")
    with pytest.raises(InputError, match=r"main\.c is in the way"):
        link_sources(write(tmp_path, "k_a_:int n:a"), tmp_path / "main")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["h0.h", "main.c"]
    assert (tmp_path / "main.c").read_text() == "int main;"


def test_an_output_with_a_dot_gets_tritons_names(tmp_path):
    headers = write(tmp_path, "k_a_0d:int n:a")
    run(sys.executable, "-m", "triton.tools.link", *headers, "-o", tmp_path / "k_v1.2")
    tritons = set(tmp_path.glob("k_*"))
    assert set(link_sources(headers, tmp_path / "k_v1.2")) == tritons


def test_a_line_of_a_million_escaped_quotes(tmp_path):
    """Reading it in quadratic time would take hours."""
    (path,) = write(tmp_path, "k_a_:int n:a")
    path.write_text('"' + r"\"" * 1_000_000 + "\n" + path.read_text())
    assert [entry.kernel for entry in read_header(path).entries] == ["k"]
