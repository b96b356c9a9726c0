"""The way from a spec to its files, and what happens when it breaks."""

import json
import os
import re
import shutil
import sys

import pytest
from support import OK, ROOT, Call, contents, nvidia_folder, run, write_spec

from aotgemm.builder.build import build
from aotgemm.compile import pool
from aotgemm.compile.cubin import parameter_layout
from aotgemm.errors import AotgemmError, InputError
from aotgemm.formats.launch import ARG_LAYOUTS
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec


def test_the_same_spec_gives_the_same_bytes_anywhere(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("AOTGEMM_CACHE_DIR", str(tmp_path / "empty cache"))
    monkeypatch.setenv("TRITON_DEBUG", "1")
    shutil.copy(ROOT / "specs" / "tiny.yaml", tmp_path / "other name.yaml")
    built = build(tmp_path / "other name.yaml", tmp_path / "some 'where", processes=1)
    assert built.compiled == 5
    assert contents(tmp_path / "some 'where") == contents(tiny)
    assert not any(str(ROOT).encode() in data for data in contents(tiny).values())


def test_a_cached_build_imports_neither_compiler(tiny, tmp_path):
    script = (
        "import sys, pathlib; from aotgemm.builder.build import build;"
        "print([build(*map(pathlib.Path, sys.argv[1:])).compiled for _ in range(2)],"
        "{'triton', 'cutlass'} & set(sys.modules))"
    )
    done = run(sys.executable, "-c", script, ROOT / "specs" / "tiny.yaml", tmp_path)
    assert done.stdout == "[0, None] set()\n"


def test_a_damaged_output_or_cache_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("AOTGEMM_CACHE_DIR", str(tmp_path / "cache"))
    spec = write_spec(tmp_path, fallback="false")
    library = build(spec, tmp_path / "out").library
    before = contents(tmp_path / "out")
    (entry,) = (tmp_path / "cache" / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"x")
    library.write_bytes(b"")
    assert build(spec, tmp_path / "out").compiled == 1
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("script", "cause"),
    [("import os; os.abort()", "crashed"), ("import time; time.sleep(60)", "no result after 2")],
)
def test_a_worker_that_crashes_or_hangs(good, tmp_path, monkeypatch, script, cause):
    before = contents(good)
    monkeypatch.setattr(pool, "WORKER_COMMAND", (sys.executable, "-c", script))
    monkeypatch.setattr(pool, "TIME_LIMIT_S", 2)
    spec = write_spec(tmp_path, tiles="[32x16x16]", fallback="false")
    variant = "triton_32x16x16_s4_w4_direct of t_linear_bf16 for sm_90"
    for folder, left in ((good, before), (tmp_path / "new", {})):
        with pytest.raises(AotgemmError, match=f"cannot compile {variant}: .*{cause}"):
            build(spec, folder)
        assert contents(folder) == left


def test_a_failed_link_leaves_the_last_build(good, tmp_path, monkeypatch):
    before = contents(good)
    monkeypatch.setenv("CC", os.environ["CC"] + " -Dload_t=+")
    with pytest.raises(AotgemmError, match="the C compiler"):
        build(write_spec(tmp_path, fallback="false"), good)
    assert contents(good) == before


def test_only_the_last_builds_own_files_are_removed(good, tmp_path):
    for name in ("notes.txt", "lib/libother.so", "obj/mine.h"):
        (good / name).write_text("mine")
    build(write_spec(tmp_path, epilogues="{renamed: []}", fallback="false"), good)
    assert sorted(p.name for p in good.glob("lib/*.so")) == ["libother.so", "libt.so"]
    assert [p.name for p in good.rglob("t_linear*")] == []
    assert (good / "notes.txt").read_text() == (good / "obj" / "mine.h").read_text() == "mine"


def test_a_launch_that_does_not_match_its_cubin_fails_the_build(good, tmp_path, monkeypatch):
    monkeypatch.setitem(ARG_LAYOUTS, "float", (8, 8))  # as if it were passed as a double
    write_spec(tmp_path, epilogues="{scaled: [scale]}", fallback="false")
    with pytest.raises(AotgemmError, match="its cubin's parameters are"):
        build(tmp_path / "spec.yaml", tmp_path / "again")


def test_shared_memory_is_checked_again_after_the_compile(tmp_path, monkeypatch):
    monkeypatch.setattr("aotgemm.kernels.triton_gemm.rules.shared_bytes", lambda *_: 1)
    spec = write_spec(tmp_path, dtypes="[fp16]", tiles="[{m: 128, n: 256, k: 64, stages: 6}]")
    with pytest.raises(AotgemmError, match=r"128x256x64_s6.* 294912 bytes.* 232448"):
        build(spec, tmp_path / "out")


def test_every_cubin_is_what_the_manifest_says(sample):
    """NVIDIA's tool must report the manifest's architecture, toolchain and parameters."""
    seen = set()
    variants = {
        (v.function.name, v.algo, str(v.target)): v
        for v in plan(read_spec(ROOT / "tests" / "specs" / "sample.yaml"))
    }
    for op in json.loads((sample / "manifest.json").read_text())["ops"]:
        for algo in op["algos"]:
            for entry in algo["variants"]:
                steps = variants[op["name"], algo["name"], entry["arch"]].recipe.launches
                for cubin, (_, launch) in zip(entry["cubins"], steps, strict=True):
                    check_cubin(sample / "obj" / cubin["file"], entry["arch"], cubin, launch)
                    seen.add(sample / "obj" / cubin["file"])
    assert seen == set(sample.glob("obj/*.cubin"))


def check_cubin(path, arch, cubin, launch):
    dump = run(nvidia_folder() / "bin" / "cuobjdump", "-elf", "-sass", path).stdout
    assert re.search(rf"sm={arch[3:]}a?, toolkit=12\.?9", dump)
    assert cubin["toolchain"].endswith("CUDA 12.9")
    found = re.findall(r"Ordinal : (\w+)\s+Offset\s+: (\w+)\s+Size\s+: (\w+)", dump)
    parameters = sorted([int(number, 16) for number in row] for row in found)
    layout = [(offset - parameters[0][1], size) for _, offset, size in parameters]
    assert layout == parameter_layout([ARG_LAYOUTS[arg.kind] for arg in launch.args])
    assert ("ACQBULK" in dump) == launch.waits  # griddepcontrol.wait
    # Its launch_dependents comes after that, with no branch between them.
    before_release = [part.rpartition("ACQBULK") for part in dump.split("PREEXIT")[:-1]]
    assert len(before_release) == launch.overlaps == launch.waits
    assert all(wait and " BRA" not in between for _, wait, between in before_release)
    assert bool(re.search("HG?MMA", dump)) == cubin["symbol"].startswith("gemm")
    assert cubin["stack_bytes"] == 0


def test_a_worker_is_replaced_before_it_grows_large(tmp_path, monkeypatch):
    started = []
    start = pool._Worker.start
    monkeypatch.setenv("AOTGEMM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(pool, "JOBS_PER_WORKER", 2)

    def record_and_start(worker, job):
        started.append(worker)
        return start(worker, job)

    monkeypatch.setattr(pool._Worker, "start", record_and_start)
    build(write_spec(tmp_path, tiles="[16x16x16, 16x32x16]"), tmp_path / "out", processes=1)
    assert started[0] is started[1] is not started[2]


def test_a_second_library_in_one_folder_is_refused(good, tmp_path):
    before = contents(good)
    with pytest.raises(AotgemmError, match="holds the library t, which a build of other would"):
        build(write_spec(tmp_path, name="other", fallback="false"), good)
    assert contents(good) == before


def test_the_most_residuals_on_a_cute_tile(tmp_path, driver):
    steps = ", ".join(f"{{step: residual, as: r{index}}}" for index in range(29))
    keys = {"epilogues": f"{{e: [{steps}]}}", "tiles": "{backend: cute, m: 64, n: 64}"}
    build(write_spec(tmp_path, fallback="false", **keys), tmp_path / "built" / "t")
    assert Call(driver.open(tmp_path / "built" / "t").ops["t_e_bf16"]).run(driver.stream()) == OK
    assert sum(map(len, driver.args())) > 4096


def test_a_deep_tile_of_mixed_types_gets_stages_that_fit(tmp_path):
    keys = {"dtypes": "{name: x, a: fp32, w: int8}", "tiles": "{m: 64, n: 256, k: 128}"}
    build(write_spec(tmp_path, fallback="false", **keys), tmp_path / "out")
    assert list(tmp_path.glob("out/obj/t_linear_x.triton_64x256x128_s2_*.cubin"))


@pytest.mark.parametrize("name", ["SEEK_SET", "POLLIN", "L_tmpnam"])
def test_a_field_that_is_a_macro(tmp_path, name):
    with pytest.raises(InputError, match=f"spec.yaml:5: .*'{name}'"):
        build(
            write_spec(tmp_path, epilogues=f"{{e: [{{step: bias, as: {name}}}]}}"), tmp_path / "o"
        )
