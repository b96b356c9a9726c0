"""`aotgemm cache --prune` deletes the kernels that builds have used least recently."""

import os

import pytest
from click.testing import CliRunner
from support import aotgemm

from aotgemm.cli import cache as cache_command
from aotgemm.compile.cache import Cache, _entry_name
from aotgemm.kernels.job import Compiled, Job

JOBS = [Job("triton", "aotgemm.errors", f"k{index}", 90, (), ()) for index in range(4)]
COMPILED = Compiled(bytes(100_000), symbol="k", threads=32, shared_bytes=0, toolchain="")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache with an entry of a little over 100 kB for each job. The first is the oldest."""
    monkeypatch.setenv("AOTGEMM_CACHE_DIR", str(tmp_path))
    cache = Cache()
    for seconds, job in enumerate(JOBS):
        cache.put(job, COMPILED)
        os.utime(cache.folder / _entry_name(job), (seconds, seconds))
    return cache


def test_a_hit_saves_an_old_entry_and_a_dry_run_does_not(cache, tmp_path):
    assert cache.get(JOBS[0]) == COMPILED
    assert cache.has(JOBS[1])
    summary = f"{cache.folder}: deleted 2 kernels, 0.2 MB; kept 2 kernels, 0.2 MB\n"
    assert aotgemm("cache", "--prune", "0.25MB", cwd=tmp_path) == (0, summary)
    assert [cache.has(job) for job in JOBS] == [True, False, False, True]


@pytest.mark.parametrize(("size", "kept"), [("300kB", 2), ("300KiB", 3), ("1 G", 4), ("0MB", 0)])
def test_units(cache, size, kept):
    assert CliRunner().invoke(cache_command, ["--prune", size]).exit_code == 0
    assert len(cache.sizes()) == kept


@pytest.mark.parametrize("arguments", ["--prune 500", "--prune -1MB", "--prune 1MB --clear"])
def test_bad_usage_deletes_nothing(cache, arguments):
    assert CliRunner().invoke(cache_command, arguments).exit_code == 2
    assert len(cache.sizes()) == len(JOBS)


def test_what_a_running_build_is_writing_stays_and_so_do_other_files(cache):
    others = {cache.folder / f".{_entry_name(JOBS[0])}.0123abcd", cache.folder / "notes.txt"}
    for path in others:
        path.write_text("text")
    cache.prune(0)
    assert set(cache.folder.iterdir()) == others


def test_a_folder_that_is_named_like_an_entry_is_no_entry(cache):
    folder = cache.folder / ("a" * 64)
    folder.mkdir()
    assert len(cache.prune(0)) == len(JOBS)
    assert list(cache.folder.iterdir()) == [folder]


def test_an_entry_that_is_pruned_while_a_build_reads_it_is_still_a_hit(cache, monkeypatch):
    utime = os.utime

    def prune_first(path):
        cache.prune(0)
        utime(path)

    monkeypatch.setattr(os, "utime", prune_first)
    assert cache.get(JOBS[0]) == COMPILED
    assert cache.sizes() == []
