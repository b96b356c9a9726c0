"""The spec's key `version`, as the loader, pkg-config and CMake see it."""

import os
import shutil
import subprocess

import pytest
from support import run, write_spec

from aotgemm.builder.build import build
from aotgemm.errors import InputError
from aotgemm.spec.resolve import read_spec


def build_version(folder, version):
    build(write_spec(folder, fallback="false", version=version), folder / "out")
    return folder / "out"


def shared_files(out):
    """Maps each name of the shared library to the name of the file that it leads to."""
    return {path.name: path.resolve(strict=True).name for path in out.glob("lib/libt.so*")}


@pytest.fixture(scope="module")
def versioned(tmp_path_factory):
    return build_version(tmp_path_factory.mktemp("versioned"), "2.3.4")


def test_a_program_keeps_running_while_the_major_version_stays(tmp_path):
    out = build_version(tmp_path, "2.3.4")
    source = tmp_path / "main.c"
    source.write_text("#include <t.h>\nint main(void) { return !t_linear_bf16_get_num_algos(); }")
    program = tmp_path / "main"
    run("cc", source, f"-I{out}/include", f"-L{out}/lib", "-lt", "-o", program)
    environment = os.environ | {"LD_LIBRARY_PATH": str(out / "lib")}

    build_version(tmp_path, "2.4.0")
    names = ["libt.so", "libt.so.2", "libt.so.2.4.0"]
    assert shared_files(out) == dict.fromkeys(names, "libt.so.2.4.0")
    run(program, env=environment)

    build_version(tmp_path, None)
    assert shared_files(out) == {"libt.so": "libt.so"}
    failed = subprocess.run(program, env=environment, capture_output=True, text=True)
    assert "libt.so.2: cannot open" in failed.stderr


def test_the_library_opens_from_python(versioned, driver):
    assert list(driver.open(versioned).ops) == ["t_linear_bf16"]


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_pkg_config_reports_it(versioned):
    done = run("pkg-config", "--modversion", versioned / "lib/pkgconfig/t.pc")
    assert done.stdout == "2.3.4\n"


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_cmake_accepts_the_same_major_version_or_a_range(versioned, tmp_path):
    accepted = ["", "2", "2.3", "2.3.4 EXACT", "1...<3", "2...2.3.4"]
    refused = ["0.1.0", "1", "2.4", "3", "2.3 EXACT", "1...<2.3.4", "3...4"]
    lines = ["cmake_minimum_required(VERSION 3.19)", "project(p NONE)"]
    for request in accepted + refused:
        lines.append(f'find_package(t {request} QUIET PATHS "{versioned}")')
        lines.append(f'message("{request}: ${{t_FOUND}}")')
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    printed = run("cmake", "-S", tmp_path, "-B", tmp_path / "build").stderr.splitlines()
    expected = [f"{request}: 1" for request in accepted] + [f"{request}: 0" for request in refused]
    assert printed == expected


@pytest.mark.parametrize("version", ["1", "1.2", "1.02.3", "1.2.3-rc1", "1.2.3.4", "../1.2.3"])
def test_anything_but_three_numbers_is_refused(tmp_path, version):
    with pytest.raises(InputError, match=r"spec\.yaml:\d+: a version is three numbers"):
        read_spec(write_spec(tmp_path, version=version))
