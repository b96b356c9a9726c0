"""A user's kernel compiles by itself, for its own target, with constants as they were meant."""

import pytest
from support import ROOT, aotgemm, cuda_flags, run, write_spec

from aotgemm.builder.build import build
from aotgemm.compile.cubin import sections
from aotgemm.link.command import link_sources

IMPORTS = "import triton, triton.language as tl\n"


def write_kernel(path, body, parameters="", before=""):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{IMPORTS}{before}\n@triton.jit\ndef k(out{parameters}):\n    {body}\n")


def stores(folder, pattern, value):
    """Returns whether some cubins match `pattern`, and the code of all of them holds `value`."""
    codes = [sections(path.read_bytes())[".text.k"] for path in folder.glob(f"obj/{pattern}.cubin")]
    return bool(codes) and all(value.to_bytes(4, "little") in code for code in codes)


@pytest.mark.parametrize("processes", [1, 2])
def test_helper_modules_of_one_name(tmp_path, processes):
    values = {"one": 0x11111111, "two": 0x22222222}
    for name, value in values.items():
        write_kernel(tmp_path / name / "k.py", "tl.store(out, X)", before="from helper import X")
        (tmp_path / name / "helper.py").write_text(f"{IMPORTS}X = tl.constexpr({value})")
    entry = "{{name: {0}, file: {0}/k.py, function: k, signature: '*i32', grid: 1}}"
    spec = write_spec(tmp_path, kernels=f"[{', '.join(map(entry.format, values))}]")
    build(spec, tmp_path / "out", processes)
    for name, value in values.items():
        assert stores(tmp_path / "out", f"t_{name}.*", value)


def test_each_target_takes_its_own_branch(tmp_path):
    on_cuda = "90909090 if tl.target_info.cuda_capability_geq(9, 0) else 80808080"
    write_kernel(
        tmp_path / "k.py", f"tl.store(out, ({on_cuda}) if tl.target_info.is_cuda() else 1)"
    )
    kernel = "{name: k, file: k.py, signature: '*i32', grid: '(1, 1, 1)'}"
    build(write_spec(tmp_path, archs="[80, 90]", kernels=kernel), tmp_path / "out")
    for arch in (80, 90):
        assert stores(tmp_path / "out", f"t_k.*.sm_{arch}", arch * 1010101)


def test_yamls_words_for_false(tmp_path):
    write_kernel(
        tmp_path / "k.py",
        "tl.store(out, 0x22222222 if ON is False else 0x11111111)",
        ", ON: tl.constexpr",
    )
    constants = "{ON: [no, off, FALSE, yes, 'no']}"
    kernel = f"{{name: k, file: k.py, signature: '*i32', grid: 1, constants: {constants}}}"
    build(write_spec(tmp_path, kernels=kernel), tmp_path / "out")
    assert len(list(tmp_path.glob("out/obj/t_k.triton_ONFalse_*.cubin"))) == 3
    for name, value in (("False", 0x22222222), ("True", 0x11111111), ("no", 0x11111111)):
        assert stores(tmp_path / "out", f"t_k.triton_ON{name}_*", value)


def test_a_gluon_kernel(tmp_path):
    options = ("-n", "count_up", "-s", "*i32, i32, 128", "-g", "(1, 1, 1)", "-w", "4", "-t", "h100")
    status, output = aotgemm(
        "compile", ROOT / "tests/support/hopper_kernels.py", *options, cwd=tmp_path
    )
    assert status == 0, output
    run("cc", *cuda_flags(), "-c", *tmp_path.glob("*.c"), cwd=tmp_path)


def test_an_algo_with_a_hint_of_1_has_tritons_name_too(tmp_path):
    options = ("-n", "add", "-s", "*fp32, *fp32, *fp32, i32, i32:1, 64", "-g", "1", "-t", "90")
    assert aotgemm("compile", ROOT / "tests/user_kernels.py", *options, cwd=tmp_path)[0] == 0
    link_sources(list(tmp_path.glob("*.h")), tmp_path / "out")
    run("cc", *cuda_flags(), "-c", "out.c", cwd=tmp_path)
    defined = run("nm", "--defined-only", "--format=just-symbols", tmp_path / "out.o").stdout
    for algo in ("64_warps1xstages3", "64x1_warps1xstages3"):
        assert {f"{verb}add_{algo}" for verb in ("", "load_", "unload_")} <= set(defined.split())
