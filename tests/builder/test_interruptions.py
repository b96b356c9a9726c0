"""A build that is stopped, runs out of disk or has a rival leaves a whole library."""

import contextlib
import errno
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import contents, run, write_spec

from aotgemm.binding.library import Library
from aotgemm.builder.build import build
from aotgemm.errors import AotgemmError, InputError
from aotgemm.plan.size import most_variants
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

pytestmark = pytest.mark.slow

SECOND = {"epilogues": "{linear: [], more: []}", "fallback": "false"}


def command(spec, folder):
    return [sys.executable, "-m", "aotgemm", "build", spec, "-o", folder]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_it_compiles(good, tmp_path, number):
    before = contents(good)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | {
        "AOTGEMM_CACHE_DIR": str(tmp_path / "empty"),
        "TMPDIR": str(scratch),
    }
    process = subprocess.Popen(
        command(write_spec(tmp_path, **SECOND), good),
        env=environment,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: any(scratch.glob("aotgemm-*/*/log")))
    process.send_signal(number)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode
    assert contents(good) == before
    assert number == signal.SIGKILL or not any(scratch.iterdir())
    build(tmp_path / "spec.yaml", good)
    assert len(Library(good).ops) == 2
    assert not (good / ".aotgemm-staging").exists()


class Killed(BaseException):
    pass


def before_each_rename(monkeypatch, folder, action):
    replace = Path.replace

    def watched(path, target):
        if Path(target).is_relative_to(folder):
            action()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", watched)


def test_a_kill_before_each_rename(good, tmp_path, monkeypatch):
    first = (tmp_path / "spec.yaml").read_text()
    finished = {}
    for name, text in (("old", first), ("new", write_spec(tmp_path, **SECOND).read_text())):
        (tmp_path / f"{name}.yaml").write_text(text)
        finished[name] = contents(
            build(tmp_path / f"{name}.yaml", tmp_path / name).library.parents[1]
        )
    for allowed in range(20):
        renames = iter(range(allowed))

        def count(renames=renames):
            if next(renames, None) is None:
                raise Killed

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            before_each_rename(patch, good, count)
            build(tmp_path / "new.yaml", good)
            break
        for path, content in contents(good).items():
            whole = [files.get(path) for files in finished.values()]
            assert content in whole or path.name == ".aotgemm.json"
        assert Path("lib/libt.so") in contents(good)
        build(tmp_path / "old.yaml", good)
        assert contents(good) == finished["old"]
    assert allowed > 5
    assert contents(good) == finished["new"]


def test_ctrl_c_waits_until_the_files_agree(good, tmp_path, monkeypatch):
    renames = iter(range(100))
    before_each_rename(
        monkeypatch, good, lambda: next(renames) == 2 and signal.raise_signal(signal.SIGINT)
    )
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            build(write_spec(tmp_path, **SECOND), good)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert build(tmp_path / "spec.yaml", good).compiled is None


@pytest.mark.parametrize("room", [100, 20_000, 100_000])
def test_a_disk_that_takes_no_large_file(good, tmp_path, room):
    before = contents(good)
    tiles = "[64x64x32, 32x32x32, 128x128x32, 64x128x32]"
    build(write_spec(tmp_path, tiles=tiles, **SECOND), tmp_path / "to fill the cache")
    done = subprocess.run(
        command(tmp_path / "spec.yaml", good),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (done.returncode, done.stderr[:7], "Traceback" in done.stderr) == (1, "error: ", False)
    assert contents(good) == before


def test_a_full_cache_disk_leaves_no_half_entry(tmp_path, monkeypatch):
    def half(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("AOTGEMM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(OSError, match="No space"):
        build(write_spec(tmp_path, fallback="false"), tmp_path / "out")
    assert contents(tmp_path / "cache") == contents(tmp_path / "out") == {}


def test_two_builds_at_once(tmp_path):
    specs = [
        write_spec(tmp_path, **keys).rename(tmp_path / f"{i}.yaml")
        for i, keys in enumerate(({}, SECOND))
    ]
    environment = os.environ | {"AOTGEMM_CACHE_DIR": str(tmp_path / "cache")}
    folders = [tmp_path / name for name in ("out", "out", "other")]
    rivals = [
        subprocess.Popen(command(spec, folder), env=environment)
        for spec, folder in zip([*specs, specs[0]], folders, strict=True)
    ]
    assert [process.wait() for process in rivals] == [0, 0, 0]
    run(*command(specs[1], tmp_path / "alone"), env=environment)
    assert contents(tmp_path / "out") in [contents(tmp_path / name) for name in ("other", "alone")]


@pytest.mark.parametrize("name", ["manifest.json", "include/t.h"])
def test_a_users_file_is_not_overwritten(tmp_path, name):
    (tmp_path / "out" / "include").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(AotgemmError, match=f"{name} is in the way"):
        build(write_spec(tmp_path, fallback="false"), tmp_path / "out")
    assert contents(tmp_path / "out") == {Path(name): b"mine"}


def test_too_many_variants_are_refused_before_any_is_planned(tmp_path, monkeypatch):
    epilogues = "{" + ", ".join(f"e{index}: []" for index in range(900)) + "}"
    spec = write_spec(tmp_path, tiles="all", epilogues=epilogues)
    monkeypatch.delattr("aotgemm.plan.variants.tiles_of")
    with pytest.raises(
        InputError, match=r"spec.yaml:5: .* the limit is 11000; --max-variants raises"
    ):
        build(spec, tmp_path / "out")


@pytest.mark.parametrize(("tiles", "uncounted"), [("all", 348 - 340), ("auto", 18 - 11 + 50 - 44)])
def test_the_count_that_the_limit_goes_by_misses_only_the_later_tiles(tmp_path, tiles, uncounted):
    """`auto` builds up to 18 tiles on sm_100 and 50 on sm_90, where `all` has up to 348 CuTe tiles.
    They count as 11, 44 and 340, as they did in earlier releases."""
    dtypes = "[bf16, int8, {name: x, a: e4m3, w: e4m3, scaling: row, fast_accum: true}]"
    spec = read_spec(write_spec(tmp_path, tiles=tiles, dtypes=dtypes, archs="[80, 90, 100]"))
    variants = plan(spec)
    for op in spec.ops:
        assert sum(v.function.name == op.name for v in variants) <= most_variants(op) + uncounted
