"""CPPFLAGS, CFLAGS and LDFLAGS reach all that is compiled for the target, and cannot break it."""

import pytest
from support import STRICT, run, write_spec

from aotgemm.builder.build import build
from aotgemm.system.toolchain import C_FLAGS, cc, host_cc

# What Debian 12's dpkg-buildflags gives for DEB_BUILD_MAINT_OPTIONS="hardening=+all optimize=+lto".
DEBIAN = {
    "CPPFLAGS": "-Wdate-time -D_FORTIFY_SOURCE=2",
    "CFLAGS": "-g -O2 -ffile-prefix-map=/build=. -flto=auto -ffat-lto-objects "
    "-fstack-protector-strong -Wformat -Werror=format-security",
    "LDFLAGS": "-flto=auto -ffat-lto-objects -Wl,-z,relro -Wl,-z,now",
}


@pytest.fixture(autouse=True)
def _no_flags_from_outside(monkeypatch):
    for variable in DEBIAN:
        monkeypatch.delenv(variable, raising=False)


def test_a_distributions_flags_harden_every_library(tmp_path, monkeypatch):
    for variable, value in DEBIAN.items():
        monkeypatch.setenv(variable, value)
    # _FORTIFY_SOURCE brings warnings that no other build has, and Ubuntu sets it by default.
    monkeypatch.setenv("CFLAGS", " ".join([DEBIAN["CFLAGS"], "-fvisibility=hidden", *STRICT]))
    out = tmp_path / "out"
    build(write_spec(tmp_path, fallback="false", cublas="[12]"), out)

    stand_ins = ["libcublas.so.12", "libcublasLt.so.12", "libt_preload.so"]
    for library in [out / "lib" / "libt.so", *(out / "cublas" / name for name in stand_ins)]:
        assert "BIND_NOW" in run("readelf", "-d", library).stdout, library
        assert ".debug_info" in run("readelf", "-S", library).stdout, library
        assert "__stack_chk_fail" in run("nm", "-D", library).stdout, library
    assert "printf_chk" in run("nm", "-D", out / "lib" / "libt.so").stdout
    exported = run("nm", "-D", "--defined-only", out / "cublas" / "libcublas.so.12").stdout
    assert "cublasGemmEx" in exported

    # The static library has to hold its cubins, even for a program that is linked with LTO.
    (tmp_path / "main.c").write_text('#include "t.h"\nint main(void) { return unload_t(); }\n')
    archive = ["-Iout/include", "out/lib/libt.a", "-ldl", "-lpthread"]
    run("cc", *STRICT, "-flto", "main.c", *archive, cwd=tmp_path)
    run(tmp_path / "a.out")


@pytest.mark.parametrize(
    ("variable", "value"), [("CPPFLAGS", "-DUNUSED"), ("CFLAGS", "-O0"), ("LDFLAGS", "-Wl,-z,now")]
)
def test_a_change_of_flags_builds_again(tmp_path, monkeypatch, variable, value):
    monkeypatch.setenv("CFLAGS", "-O0 -g0")  # which compiles fastest
    spec = write_spec(tmp_path, fallback="false")
    out = tmp_path / "out"
    build(spec, out)
    assert build(spec, out).compiled is None
    monkeypatch.setenv(variable, value)
    assert build(spec, out).compiled == 0


def test_cflags_choose_the_optimization(monkeypatch):
    def macros(compiler):
        return compiler(*C_FLAGS, "-E", "-dM", "-x", "c", "/dev/null")

    monkeypatch.setenv("CFLAGS", "-Os")
    assert "__OPTIMIZE_SIZE__" in macros(cc)
    # The planner runs on this machine, and the flags may be for another.
    assert "__OPTIMIZE_SIZE__" not in macros(host_cc)


@pytest.mark.parametrize("flags", ["-Ofast", "-ffast-math", "-ffp-contract=fast"])
def test_cflags_do_not_change_the_arithmetic(tmp_path, monkeypatch, flags):
    (tmp_path / "main.c").write_text("""
        #include <math.h>
        #include <stdio.h>
        volatile float near_one = 1 + 0x1p-13f, tiny = 0x1p-140f, infinity = INFINITY;
        int main(void) {
            float x = near_one;
            printf("%a %d %d", x * x - 1, tiny * 2 > 0, !!isinf(infinity));
        }""")
    monkeypatch.setenv("CFLAGS", f"-march=native {flags}")
    cc(*C_FLAGS, "main.c", cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout == "0x1p-12 1 1"


def test_a_relative_folder_is_relative_to_where_the_build_starts(tmp_path, monkeypatch):
    for name in ("headers", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "headers" / "local.h").write_text("found\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CPPFLAGS", "-Iheaders -include local.h")
    assert "found" in cc("-E", "-x", "c", "/dev/null", cwd=tmp_path / "elsewhere")
