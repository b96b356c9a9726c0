"""The Rust crate that a build writes: it agrees with the header, and links in each of its ways."""

import shutil
import tomllib
from pathlib import Path

import pytest
from rust_layouts import compare_with_c
from rust_programs import build_program, cargo_build, is_linked_dynamically, write_program
from support import run, write_spec
from tools import require_tools

from aotgemm.builder.build import build
from aotgemm.version import __version__

# Rust reserves most of these parameters' names, and C reserves none.
KERNEL = """
import triton
import triton.language as tl

@triton.jit
def fill(self, type, type_, fn, _, Some, crate):
    tl.store(self, type + type_ + fn + _ + Some + crate)
"""
CHECKS_THE_HEADER = """
use t_sys::*;
fn main() {
    let status = unsafe { aotgemm_check_header_t(AOTGEMM_INTERFACE_t.as_ptr().cast()) };
    let message = unsafe { std::ffi::CStr::from_ptr(t_last_error()) };
    print!("{} {}", status, message.to_str().unwrap());
}
"""
FINDS_AN_OP = """
use t_sys::*;
fn main() {
    let bf16 = b"bf16\\0".as_ptr().cast();
    let request = aotgemm_request {
        size: std::mem::size_of::<aotgemm_request>() as u32,
        steps: b"\\0".as_ptr().cast(),
        a_type: bf16,
        w_type: bf16,
        d_type: bf16,
        ..Default::default()
    };
    let mut op = std::ptr::null();
    unsafe {
        let status = (*aotgemm_table_t()).find_op.unwrap()(&request, &mut op);
        print!("{} {}", status, std::ffi::CStr::from_ptr((*op).name).to_str().unwrap());
    }
}
"""
PRINTS_THE_FIRST_ALGO = """
fn main() {
    let name = unsafe { std::ffi::CStr::from_ptr(t_sys::t_linear_bf16_get_algo_name(0)) };
    print!("{}", name.to_str().unwrap());
}
"""
# The manual gives this, so that a program finds the shared library by itself.
SETS_THE_RPATH = """
fn main() {
    let folder = std::env::var("DEP_T_LIB_DIR").unwrap();
    println!("cargo:rustc-link-arg=-Wl,-rpath,{folder}");
}
"""


@pytest.fixture(autouse=True)
def _cargo():
    require_tools("cargo")


def test_rust_and_c_agree_on_a_library_with_every_kind_of_function(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    signature = "*fp32, i8, fp64, u64, fp32, i16, u32"
    spec = write_spec(
        tmp_path,
        name="Mixed",
        dtypes="[{name: w4, a: bf16, w: int4}]",
        tiles="[16x64x64]",
        fallback="false",
        epilogues="{linear: [], qkv: [rms_parts, {step: rope, head_dim: 64}, kv_cache]}",
        helpers="{combine: {helper: combine, top_k: 2}}",
        kernels=f"[{{name: fill, file: kernel.py, signature: '{signature}', grid: 1}}]",
    )
    build(spec, tmp_path / "out")
    renamed = {"type": "type_"}
    printed = compare_with_c(tmp_path / "out", "Mixed", tmp_path / "program", renamed).splitlines()
    expected = {
        "aotgemm_problem.d 104 32",
        "AOTGEMM_AUTO -1",
        "Mixed_fill true",
        "aotgemm_field.type 16 8",
    }
    assert expected <= set(printed)
    assert any(line.startswith("Mixed_qkv_w4_params.k_cache ") for line in printed)


def test_a_program_finds_an_op_through_the_table(good, tmp_path):
    write_program(tmp_path / "program", good / "rust" / "t-sys", FINDS_AN_OP)
    assert run(build_program(tmp_path / "program")).stdout == "0 t_linear_bf16"


def test_it_links_statically_and_follows_its_folder(good, tmp_path):
    write_program(tmp_path / "program", good / "rust" / "t-sys", CHECKS_THE_HEADER)
    program = build_program(tmp_path / "program")
    assert not is_linked_dynamically(program, "t")

    moved = good.rename(tmp_path / "another folder")
    write_program(tmp_path / "program", moved / "rust" / "t-sys", CHECKS_THE_HEADER)
    program = build_program(tmp_path / "program")
    shutil.rmtree(moved)
    assert run(program, env={}).stdout == "0 "


def test_a_copied_project_links_its_own_library_and_not_the_originals(good, tmp_path):
    original = tmp_path / "original"
    shutil.copytree(good, original / "out")
    write_program(original, Path("out/rust/t-sys"), PRINTS_THE_FIRST_ALGO)
    build_program(original)

    copy = shutil.copytree(original, tmp_path / "copy")
    build(write_spec(tmp_path, fallback="false", tiles="[32x32x32]"), copy / "out")
    assert run(build_program(copy)).stdout.startswith("triton_32x32x32_")


def test_it_links_dynamically_and_notices_a_library_with_other_fields(good, tmp_path):
    write_program(tmp_path / "program", good / "rust" / "t-sys", CHECKS_THE_HEADER, ["dynamic"])
    (tmp_path / "program" / "build.rs").write_text(SETS_THE_RPATH)
    program = build_program(tmp_path / "program")
    assert is_linked_dynamically(program, "t")
    assert run(program, env={}).stdout == "0 "

    build(write_spec(tmp_path, fallback="false", epilogues="{linear: [bias]}"), good)
    status, message = run(program, env={}).stdout.split(" ", 1)
    assert (status, "t_linear_bf16" in message) == ("1", True)
    assert run(build_program(tmp_path / "program"), env={}).stdout == "0 "


def test_a_crate_away_from_its_build_is_told_where_the_library_is(good, tmp_path):
    crate = shutil.copytree(good / "rust" / "t-sys", tmp_path / "vendor" / "t-sys")
    write_program(tmp_path / "program", crate, CHECKS_THE_HEADER)
    cargo = cargo_build(tmp_path / "program")
    assert cargo.returncode != 0
    assert "there is no libt.a in ../../lib; set T_LIB_DIR" in cargo.stderr
    assert run(build_program(tmp_path / "program", T_LIB_DIR=good / "lib")).stdout == "0 "


@pytest.mark.parametrize(("in_spec", "expected"), [(None, __version__), ("2.10.3", "2.10.3")])
def test_the_crate_has_the_librarys_version_and_no_dependency(tmp_path, in_spec, expected):
    build(write_spec(tmp_path, fallback="false", version=in_spec), tmp_path / "out")
    crate = tmp_path / "out" / "rust" / "t-sys"
    run("cargo", "generate-lockfile", "--offline", cwd=crate)
    packages = tomllib.loads((crate / "Cargo.lock").read_text())["package"]
    assert packages == [{"name": "t-sys", "version": expected}]
