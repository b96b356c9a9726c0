"""Real C and C++ programs, linked with the real library, against the stand-in driver."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import C_SOURCES, ROOT, STRICT, compile_standin, link_flags, run

from aotgemm.builder.build import build


@pytest.mark.parametrize(("compiler", "language"), [("cc", "c99"), ("c++", "c++11")])
def test_two_libraries_in_one_program(tiny, sample, standin_file, tmp_path, compiler, language):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    source = ("-x", language[:-2], C_SOURCES / "two_libraries.c", "-x", "none")
    flags = link_flags(standin_file, (tiny, "tiny"), (sample, "sample"))
    run(compiler, *STRICT, f"-std={language}", "-pedantic", *source, *flags, "-o", tmp_path / "a")
    assert run(tmp_path / "a").stdout.splitlines() == [
        "tiny 160 threads",
        "sample 384 threads",
        "1 still loaded",
        "[] [sample_strict_bf16: problem is null]",
    ]


@pytest.fixture(params=["thread", "address,undefined"])
def sanitized(request, tmp_path, monkeypatch):
    """Builds a spec, the stand-in driver and a program with a sanitizer.

    The result is what the program prints.
    """
    flags = (f"-fsanitize={request.param}", "-fno-sanitize-recover=all", "-g")
    probe = ["cc", *flags, "-x", "c", "-", "-o", tmp_path / "probe"]
    if subprocess.run(probe, input=b"int main(void) {}", capture_output=True).returncode:
        pytest.skip(f"the C compiler has no {request.param} sanitizer")
    monkeypatch.setenv("CC", " ".join(("cc", *STRICT, *flags)))

    def printed(spec, source):
        build(ROOT / spec, tmp_path / "built")
        compile_standin(tmp_path / "libcuda.so.1", *flags)
        libraries = link_flags(tmp_path / "libcuda.so.1", (tmp_path / "built", Path(spec).stem))
        run("cc", *STRICT, *flags, C_SOURCES / source, *libraries, "-pthread", "-o", tmp_path / "a")
        # Older sanitizers cannot cope with the address randomisation of newer kernels.
        done = run(
            "setarch", "-R", tmp_path / "a", env={"TSAN_OPTIONS": "atexit_sleep_ms=0", **os.environ}
        )
        assert done.stderr == ""
        return done.stdout

    return printed


def test_eight_threads_make_the_first_call(sanitized):
    assert (
        sanitized("specs/tiny.yaml", "threads.c")
        == "loads 2 launches 800 violations 0 unloaded 0\n"
    )


def test_unloading_beside_calls(sanitized):
    assert sanitized("specs/tiny.yaml", "races.c") == "violations 0\n"


def test_a_stalled_load_holds_up_no_forked_child_and_no_other_gpu(tiny, standin_file, tmp_path):
    flags = link_flags(standin_file, (tiny, "tiny"))
    run("cc", *STRICT, C_SOURCES / "races.c", *flags, "-o", tmp_path / "a")
    for function in ("cuInit", "cuDeviceGetName", "cuLibraryLoadData"):
        assert run(tmp_path / "a", function).stdout == "child refused 1\nviolations 0\n"
    for function in ("cuKernelSetAttribute", "cuKernelGetFunction"):
        assert "other GPUs 0 0\n" in run(tmp_path / "a", function, "and call").stdout


def test_dlclose_unloads_the_kernels(tiny, standin_file, tmp_path):
    source = """
        #include <dlfcn.h>
        #include <stdint.h>
        #include <stdio.h>
        #include "standin.h"
        int main(int argc, char **argv) {
            void *library = dlopen(argv[argc - 1], RTLD_NOW);
            standin_set_current(0);
            int status = ((int (*)(void))dlsym(library, "load_tiny"))();
            int live = standin_live_libraries();
            dlclose(library);
            printf("%d %d %d", status, live, standin_live_libraries());
        }"""
    (tmp_path / "a.c").write_text(source)
    run("cc", *STRICT, "a.c", *link_flags(standin_file), cwd=tmp_path)
    assert run(tmp_path / "a.out", tiny / "lib" / "libtiny.so").stdout == "0 3 0"


def test_the_last_error_in_a_globals_constructor(tiny, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("there is no c++")
    (tmp_path / "a.cpp").write_text("""
        #include <cstdio>
        #include "tiny.h"
        struct Early {
            Early() { tiny_linear_bf16_default(0, 0, 0); std::puts(tiny_last_error()); }
        } early;
        int main() {}""")
    archive = (tiny / "lib" / "libtiny.a", "-ldl", "-pthread")
    run("c++", *STRICT, f"-I{tiny}/include", "a.cpp", *archive, cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout == "tiny_linear_bf16: problem is null\n"


@pytest.mark.slow
def test_a_library_for_aarch64(tmp_path, monkeypatch):
    compiler = "aarch64-linux-gnu-gcc"
    emulator = "qemu-aarch64"
    if not (shutil.which(compiler) and shutil.which(emulator)):
        pytest.skip(f"this needs {compiler} and {emulator}")
    monkeypatch.setenv("CC", " ".join((compiler, *STRICT)))
    compile_standin(tmp_path / "libcuda.so.1", compiler=compiler)
    for spec, source, printed in (
        ("specs/tiny.yaml", "threads.c", "loads 2 launches 800 violations 0 unloaded 0"),
        ("specs/tiny.yaml", "races.c", "violations 0"),
        ("tests/specs/faulty.yaml", "faults.c", r"\d\d+"),
    ):
        name = Path(spec).stem
        build(ROOT / spec, tmp_path / name)
        flags = link_flags(tmp_path / "libcuda.so.1", (tmp_path / name, name))
        run(compiler, *STRICT, C_SOURCES / source, *flags, "-o", tmp_path / "a")
        done = run(emulator, "-L", "/usr/aarch64-linux-gnu", tmp_path / "a")
        assert re.fullmatch(printed, done.stdout.strip())


def test_each_driver_call_fails_in_turn(sanitized):
    assert int(sanitized("tests/specs/faulty.yaml", "faults.c")) > 80


def test_the_library_needs_only_libc_and_exports_only_its_header(sample):
    shared = sample / "lib" / "libsample.so"
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", shared).stdout)
    assert set(needed) - {"libdl.so.2", "libpthread.so.0"} == {"libc.so.6"}
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", shared).stdout.split()
    header = (sample / "include" / "sample.h").read_text()
    assert set(exported) == set(re.findall(r"(\w*sample\w*)\(", header))
    assert len(exported) == 5 * 7 + 6
    imported = run("nm", "-D", "--undefined-only", shared).stdout
    assert not re.search(r"\b(exit|_exit|abort|printf|fprintf|puts|fwrite)\b", imported)
