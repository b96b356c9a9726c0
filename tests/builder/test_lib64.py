"""A library that a distribution has installed into lib64/, and not into lib/."""

import os
import shlex

import pytest
from support import run
from tools import require_tools

PROGRAM = "#include <t.h>\nint main(void) { return !t_linear_bf16_get_num_algos(); }"


@pytest.fixture
def lib64(good, tmp_path):
    (tmp_path / "main.c").write_text(PROGRAM)
    prefix = good.rename(tmp_path / "a prefix")
    return (prefix / "lib").rename(prefix / "lib64")


def test_pkg_config_finds_it(lib64, tmp_path):
    require_tools("pkg-config")
    environment = os.environ | {"PKG_CONFIG_PATH": lib64 / "pkgconfig"}
    flags = run("pkg-config", "--cflags", "--libs", "t", env=environment)
    run("cc", "main.c", *shlex.split(flags.stdout), "-o", "main", cwd=tmp_path)
    run(tmp_path / "main", env={"LD_LIBRARY_PATH": lib64})


def test_cmake_finds_both_libraries(lib64, tmp_path):
    require_tools("cmake")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(p C)\nfind_package(t REQUIRED)\n"
        "add_executable(shared main.c)\ntarget_link_libraries(shared t::t)\n"
        "add_executable(static main.c)\ntarget_link_libraries(static t::static)\n"
    )
    run("cmake", "-B", "build", f"-Dt_DIR={lib64}/cmake/t", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    run(tmp_path / "build" / "shared")
    run(tmp_path / "build" / "static")
