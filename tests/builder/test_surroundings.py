"""A build works wherever people run it: with any C compiler, cache, home and mounts."""

import os
import shlex
import subprocess
import sys

import pytest
from support import ROOT, aotgemm, write_spec

pytestmark = pytest.mark.slow

BUILD = f"{shlex.quote(sys.executable)} -m aotgemm build spec.yaml -o out"


def with_own_mounts(folder, script, **environment):
    if subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode:
        pytest.skip("this user cannot have mounts of its own")
    write_spec(folder, fallback="false")
    (folder / "mount").mkdir()
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    command = ("unshare", "-rm", "sh", "-ec", script)
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Built out/lib/libt.so" in done.stdout
    return done.stderr


def test_a_noexec_temporary_folder(tmp_path):
    script = f"mount -t tmpfs -o noexec none mount; TMPDIR=$PWD/mount {BUILD}"
    with_own_mounts(tmp_path, script, AOTGEMM_CACHE_DIR=str(tmp_path / "cache"))


def test_a_read_only_home(tmp_path):
    script = f"mount -t tmpfs -o ro none mount; unset AOTGEMM_CACHE_DIR XDG_CACHE_HOME; {BUILD}"
    printed = with_own_mounts(tmp_path, script, HOME=str(tmp_path / "mount"))
    assert printed.count("warning: cannot write to the cache") == 1


def test_lib_on_another_mount(tmp_path):
    script = f"mkdir -p out/lib; mount -t tmpfs none out/lib; {BUILD}; test -s out/lib/libt.so"
    with_own_mounts(tmp_path, script)


def test_no_home(tmp_path, monkeypatch):
    from aotgemm.builder.build import build

    for name in ("HOME", "AOTGEMM_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert build(write_spec(tmp_path, fallback="false"), tmp_path / "out").compiled == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "spec.yaml"]


def test_a_relative_cc(tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "cc").write_text('#!/bin/sh\nexec cc "$@"\n')
    (tmp_path / "tools" / "cc").chmod(0o755)
    status, output = aotgemm("build", write_spec(tmp_path), cwd=tmp_path, CC="tools/cc")
    assert status == 0, output


def test_the_cache_command(tmp_path):
    def command(*args):
        return aotgemm(*args, cwd=tmp_path, AOTGEMM_CACHE_DIR=str(tmp_path))[1]

    kernels = tmp_path / "kernels"
    assert command("cache") == f"{kernels}: 0 kernels, 0.0 MB\n"
    command("build", write_spec(tmp_path))
    (kernels / "notes.txt").write_text("mine")
    assert command("cache").startswith(f"{kernels}: 2 kernels, ")
    assert command("cache", "--clear").startswith(f"{kernels}: deleted 2 kernels, ")
    assert [path.name for path in kernels.iterdir()] == ["notes.txt"]
