"""Runs the commands and the programs of docs/packaging.md."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from rust_programs import build_program, is_linked_dynamically
from support import ROOT, contents, run
from tools import require_tools

PAGE = (ROOT / "docs" / "packaging.md").read_text()
ONE_SMALL_TILE = "tiles: [16x32x16]\nfallback: false\n"


def blocks(language, heading):
    """The code in the section with this heading. "Packaging" is the introduction."""
    (section,) = re.findall(rf"^##? {heading}\n(.*?)(?=^## |\Z)", PAGE, re.S | re.M)
    return re.findall(rf"```{language}\n(.*?)```", section, re.S)


def run_commands(heading, folder):
    """Runs a section's commands, and returns all that they print."""
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "CC": "cc",
    }
    script = "".join(blocks("sh", heading))
    assert script
    done = run("bash", "-euc", script, cwd=folder, env=environment)
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def first_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packaging")
    (spec,) = blocks("yaml", "Packaging")
    (folder / "demo.yaml").write_text(spec + ONE_SMALL_TILE)
    run_commands("Packaging", folder)
    return folder


@pytest.fixture
def work(first_build, tmp_path):
    """A folder in which the page's first command has run."""
    return shutil.copytree(first_build, tmp_path / "work", symlinks=True)


def test_installing_is_copying(first_build, work):
    require_tools("pkg-config")
    flags = run_commands("What to ship", work).split()
    shutil.rmtree(work / "build")
    program = '#include "demo.h"\nint main(void) { return unload_demo(); }'
    run("cc", "-xc", "-", *flags, input=program, cwd=work)
    run("./a.out", cwd=work, env={"LD_LIBRARY_PATH": "prefix/lib"})
    for path, content in contents(first_build / "build").items():
        assert bytes(first_build) not in content, path


def test_the_librarys_version(work):
    require_tools("pkg-config")
    version, soname = run_commands("The library's version", work).splitlines()
    assert version == "1.4.0"
    assert soname.endswith("[libdemo.so.1]")


@pytest.mark.slow
def test_a_dry_run_estimates_the_size(work):
    assert re.search(r"\d [kM]B", run_commands("Size", work))


def test_the_rust_program(work):
    require_tools("cargo")
    (dependencies,) = blocks("toml", "Rust")
    source, build_script = blocks("rust", "Rust")
    package = '[package]\nname = "program"\nversion = "0.1.0"\nedition = "2021"\n'
    folder = work / "program"
    (folder / "src").mkdir(parents=True)
    (folder / "src" / "main.rs").write_text(source)
    (folder / "build.rs").write_text(build_script)
    dynamic = dependencies.replace(" }", ', features = ["dynamic"] }')
    (folder / "Cargo.toml").write_text(package + dynamic)
    program = build_program(folder)
    assert is_linked_dynamically(program, "demo")
    run(program, env={})


@pytest.mark.slow
@pytest.mark.parametrize("is_static", [False, True])
def test_the_go_program(work, is_static):
    require_tools("go", "pkg-config")
    source, static_lines = blocks("go", "Go")
    if is_static:
        source = source.replace("// #cgo pkg-config: demo\n", static_lines)
    (work / "main.go").write_text(source)
    assert run_commands("Go", work).startswith("triton_16x32x16")
    assert is_linked_dynamically(work / "from_go", "demo") != is_static


@pytest.mark.slow
def test_the_library_as_one_c_file(work):
    run_commands("Older systems", work)
    assert " T demo_linear_bf16\n" in run("nm", work / "demo.o").stdout


@pytest.mark.slow
def test_cross_compiling(work):
    require_tools("aarch64-linux-gnu-gcc")
    assert re.search(r"\b0 kernels compiled", run_commands("Cross-compiling", work))
    native = work / "build" / "demo"
    crossed = work / "build" / "demo-aarch64"
    assert "AArch64" in run("readelf", "-h", crossed / "lib" / "libdemo.so").stdout
    for subfolder in ("include", "rust"):
        assert contents(crossed / subfolder) == contents(native / subfolder)


@pytest.mark.slow
def test_the_flags_reach_the_library(work):
    run_commands("Compiler flags", work)
    library = work / "build" / "demo-stripped" / "lib" / "libdemo.so"
    described = run("readelf", "--wide", "--sections", "--dynamic", "--dyn-syms", library).stdout
    assert "BIND_NOW" in described
    assert "__stack_chk_fail" in described
    assert ".symtab" not in described


@pytest.mark.slow
def test_a_job_in_ci(work):
    assert "deleted 0 kernels" in run_commands("Building in CI", work)
    assert any((work / "kernel-cache").iterdir())
    shutil.unpack_archive(work / "demo.tar.gz", work / "unpacked", filter="data")
    for subfolder in ("include", "lib", "rust"):
        assert contents(work / "unpacked" / subfolder) == contents(work / "build/demo" / subfolder)
