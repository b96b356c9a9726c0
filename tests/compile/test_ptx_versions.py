"""Each PTX file declares the lowest version that it can, and needs only that version's driver."""

import re
import subprocess

import pytest
from support import NOT_SUPPORTED, OK, RTX_5090, Call, nvidia_folder, write_spec

from aotgemm.builder.build import build

# The .b128 type came with PTX 8.3, in CUDA 12.3.
KERNEL = """
import triton
import triton.language as tl

@triton.jit
def wide(out):
    text: tl.constexpr = "{ .reg .b128 both; mov.b128 both, {$1, $1}; mov.b128 {$0, _}, both; }"
    value = tl.inline_asm_elementwise(text, "=l,l", [tl.load(out)], tl.int64, True, 1)
    tl.store(out, value + 1)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    spec_folder = tmp_path_factory.mktemp("ptx")
    (spec_folder / "wide.py").write_text(KERNEL)
    kernels = '[{name: wide, file: wide.py, signature: "*i64", grid: 1}]'
    keys = {"epilogues": "{linear: [row_sum]}", "tiles": "16x16x16", "fallback": "false"}
    spec = write_spec(spec_folder, archs=80, ptx="true", kernels=kernels, **keys)
    build(spec, spec_folder / "ptx")
    return spec_folder / "ptx"


def assembles(text, tmp_path):
    (tmp_path / "kernel.ptx").write_text(text)
    command = [nvidia_folder() / "bin" / "ptxas", "--gpu-name=sm_120", "kernel.ptx"]
    return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0


def test_each_file_has_the_lowest_version_that_assembles(folder, tmp_path):
    files = list(folder.glob("obj/*.ptx"))
    assert len(files) == 3
    for path in files:
        text = path.read_text()
        version = "8.3" if "wide" in path.name else "8.0"
        assert re.findall(r"(?m)^\.version (.*)", text) == [version]
        assert assembles(text, tmp_path)
        if version == "8.3":
            assert not assembles(text.replace(".version 8.3", ".version 8.2"), tmp_path)


@pytest.mark.parametrize("version", [12000, 12080])
def test_our_ptx_runs_on_any_driver_for_cuda_12(folder, driver, version):
    driver.c.standin_set_version(version)
    call = Call(driver.open(folder).ops["t_linear_bf16"])
    call.give_workspace(1 << 30)
    assert call.run(driver.stream(RTX_5090)) == OK, call.error


def test_ptx_that_is_too_new_for_the_driver_is_refused_by_name(folder, driver):
    driver.c.standin_set_version(12020)
    library = driver.open(folder)
    out = library.ffi.cast("void *", 256)
    assert library.c.t_wide_default(driver.stream(RTX_5090), out) == NOT_SUPPORTED
    assert "the PTX of" in library.last_error()
    assert "needs a driver for CUDA 12.3, and this one is for 12.2" in library.last_error()
