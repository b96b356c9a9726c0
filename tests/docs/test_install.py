"""What a user does with a build, and with aotgemm itself, away from the checkout."""

import os
import shutil
import struct
import sys
import sysconfig

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from rust_programs import is_linked_dynamically
from support import ROOT, STRICT, run
from tools import require_tools
from traces import compile_tracing_driver, trace

import examples


@pytest.fixture(scope="module")
def moved(built, tmp_path_factory):
    """A build that is no longer where it was made, and a toolkit beside it."""
    folder = tmp_path_factory.mktemp("moved")
    shutil.copytree(
        built("examples/decoder.yaml"), folder / "decoder", ignore=shutil.ignore_patterns("obj")
    )
    examples.make_toolkit(folder / "cuda")
    return folder / "decoder", folder / "cuda"


@pytest.fixture(scope="module")
def driver_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    compile_tracing_driver(folder)
    return folder


def test_the_cpp_example_builds_and_starts(moved, driver_folder, tmp_path):
    require_tools(*examples.TOOLS["cpp"])
    program = examples.build_example("cpp", *moved, tmp_path / "cpp")
    seen = trace([program], driver_folder)
    assert (seen.status, "usage: layer" in seen.messages) == (1, True), seen.messages
    assert not is_linked_dynamically(program, "decoder")


@pytest.mark.parametrize(
    ("language", "sizes", "is_dynamic"),
    [
        ("c", [5 * 64 * 2, 96 * 64 * 2, 5 * 96 * 2], True),
        ("go", [5 * 64 * 2, 96 * 64 * 2, 5 * 96 * 2], True),
        ("rust", [5 * 96 * 2, 5 * 64 * 2, 96 * 64 * 2, 5 * 4, 96 * 64 * 2], False),
    ],
)
def test_an_example_runs_on_the_stand_in_driver(
    moved, driver_folder, tmp_path, language, sizes, is_dynamic
):
    require_tools(*examples.TOOLS[language])
    library, toolkit = moved
    program = examples.build_example(language, library, toolkit, tmp_path / language)
    assert is_linked_dynamically(program, "decoder") == is_dynamic

    seen = trace([program], driver_folder, library / "lib")
    # The stand-in computes nothing, so the program has to find every element wrong.
    assert (seen.status, seen.stdout[:17]) == (1, "0 of 480 elements"), seen.messages
    assert [len(allocation) for allocation in seen.allocations] == sizes
    (launch,) = seen.launches
    addresses = {allocation.start for allocation in seen.allocations}
    assert addresses | {5, 96, 64} <= set(launch.integers())
    if language == "rust":
        assert struct.pack("f", 1e-5) in launch.args


def test_cmakes_shared_target(moved, tmp_path):
    require_tools("cmake")
    (tmp_path / "a.c").write_text(
        '#include "decoder.h"\nint main(void) { return unload_decoder(); }'
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(a C)\n"
        "find_package(decoder 0.1 REQUIRED)\nfind_package(decoder REQUIRED)\n"
        "add_executable(a a.c)\ntarget_link_libraries(a decoder::decoder)\n"
    )
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={moved[0]}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert str(moved[0] / "lib" / "libdecoder.so") in run("ldd", tmp_path / "build" / "a").stdout


def test_two_archives_in_one_program(tiny, sample, standin_file, tmp_path):
    for folder, name in ((tiny, "tiny"), (sample, "sample")):
        listed = run("nm", "-g", "--defined-only", folder / "lib" / f"lib{name}.a").stdout
        symbols = [line.split()[2] for line in listed.splitlines() if len(line.split()) == 3]
        assert len(symbols) > 10
        assert all(name in symbol for symbol in symbols)
    flags = [
        f"-I{tiny}/include",
        f"-I{sample}/include",
        tiny / "lib/libtiny.a",
        sample / "lib/libsample.a",
    ]
    driver = (standin_file, f"-Wl,-rpath,{standin_file.parent}", "-ldl", "-lpthread")
    run("cc", *STRICT, ROOT / "tests/c/two_libraries.c", *flags, *driver, "-o", tmp_path / "a")
    assert run(tmp_path / "a").stdout.startswith("tiny 160 threads\nsample 384 threads\n")


def from_a_wheel(folder):
    """By way of the source archive, as pip and a release would."""
    (archive,) = SdistBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    shutil.unpack_archive(archive, folder / "source", filter="data")
    (source,) = (folder / "source").iterdir()
    (wheel,) = WheelBuilder(str(source)).build(directory=str(folder), versions=["standard"])
    return wheel


def from_a_git_url(folder):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is no git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_a_wheel, from_a_git_url])
def test_init_and_build_once_installed(tmp_path, source):
    site, pip = tmp_path / "site", (sys.executable, "-m", "pip", "install", "-q", "--no-index")
    run(*pip, "--no-deps", "--no-build-isolation", "--target", site, source(tmp_path))
    # With -S, the checkout's own installation is not found, and the dependencies still are.
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": paths}}
    command = (sys.executable, "-S", site / "bin" / "aotgemm")
    sizes = '"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "vocab_size": 99'
    (tmp_path / "config.json").write_text(f'{{"model_type": "llama", {sizes}}}')
    text = run(*command, "init", ".", "--arch", "90", **options).stdout
    (tmp_path / "spec.yaml").write_text(text + "tiles: [16x32x16]\nfallback: false\n")
    assert (
        "Built build/llama/lib/libllama.so" in run(*command, "build", "spec.yaml", **options).stdout
    )
    assert (site / "aotgemm" / "check" / "support.ptx").is_file()
