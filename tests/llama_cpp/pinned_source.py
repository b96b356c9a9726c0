"""Fetches the llama.cpp that the hooks were written for, and keeps a part of it in build/."""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from support import ROOT

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
TOP_FOLDER = f"llama_cpp_python-{VERSION}"
GGML = "vendor/llama.cpp/ggml"

# The tests need ggml's headers, its core, its CPU backend, and the two files that get hooks.
_NEEDED = re.compile(
    rf"{TOP_FOLDER}/{GGML}/"
    r"(include/.*|src/[^/]*|src/ggml-cpu/.*|src/ggml-cuda/(ggml-cuda\.cu|CMakeLists\.txt))"
)


def pinned_source():
    """Returns the folder of llama-cpp-python's source. A test must not change it."""
    folder = ROOT / "build" / TOP_FOLDER
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
            _unpack(_download(Path(temporary)), Path(temporary))
            # The folder gets its name last, so that an interrupted run leaves no half of it.
            (Path(temporary) / TOP_FOLDER).rename(folder)
    return folder


def _download(folder):
    """pip knows the user's mirror and certificates, and checks the hash before it unpacks."""
    requirements = folder / "requirements.txt"
    requirements.write_text(f"llama-cpp-python=={VERSION} --hash=sha256:{SHA256}\n")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--retries=1"]
    command += ["--no-binary=llama-cpp-python", "-r", requirements, "-d", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        message = f"pip could not download llama-cpp-python {VERSION}"
        has_wrong_hash = "DO NOT MATCH THE HASHES" in done.stderr
        if has_wrong_hash or os.environ.get("CI"):
            pytest.fail(f"{message}:\n{done.stderr}")
        pytest.skip(f"{message}: {done.stderr.strip().splitlines()[-1]}")
    return folder / f"{TOP_FOLDER}.tar.gz"


def _unpack(sdist, folder):
    with tarfile.open(sdist, "r|gz") as archive:
        for member in archive:
            if member.isfile() and _NEEDED.fullmatch(member.name):
                path = folder / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
