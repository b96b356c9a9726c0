"""Which files `aotgemm init` reads on this machine, and what it says of those that it cannot."""

import gzip
import json
import pickle
import re
import struct
import subprocess
import sys
import warnings

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_folders import (
    FOLDERS,
    FP16,
    HEAD,
    LFS_POINTER,
    MODEL,
    Q4_K,
    WITH_CONFIG,
    gguf_model,
    outcome,
    pytorch_weights,
    shards,
    text,
    weights,
    write_folder,
)
from support import ROOT

from aotgemm.errors import InputError
from aotgemm.init.spec import initial_spec

ARRAY = gguf.GGUFValueType.ARRAY
STRING = gguf.GGUFValueType.STRING


def init(path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            spec = initial_spec(str(path), 1, [90], "t")
        except InputError as error:
            return outcome(None, error=error)
    return outcome(spec, [warning.message for warning in caught])


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder(tmp_path, name):
    files, expected = FOLDERS[name]
    assert re.match(expected, init(write_folder(tmp_path, files)))


@pytest.mark.parametrize("numbers", [[0, 1], [0, 1, 2], [1, 2]])
def test_any_shard_leads_to_all_of_them(tmp_path, numbers):
    write_folder(tmp_path, WITH_CONFIG | shards(numbers, 2))
    for name in shards(numbers, 2):
        assert re.match(FP16, init(tmp_path / name))


@pytest.mark.parametrize("name", ["sha256-" + "ab" * 32, "M.GGUF", "model.bin"])
def test_weights_are_known_by_their_content(tmp_path, name):
    write_folder(tmp_path, WITH_CONFIG | {name: gguf_model()})
    assert re.match(Q4_K, init(tmp_path / name))
    write_folder(tmp_path, {name: MODEL})
    assert re.match(FP16, init(tmp_path / name))


def test_a_big_endian_gguf_file(tmp_path):
    gguf_model(endianess=gguf.GGUFEndian.BIG)(tmp_path / "a.gguf")
    assert re.match(Q4_K, init(tmp_path / "a.gguf"))


def test_a_renamed_gguf_shard_gets_a_warning(tmp_path):
    gguf_model(split_max_tensors=8)(tmp_path / "a.gguf")
    (tmp_path / "a-00001-of-00002.gguf").rename(tmp_path / "blob")
    assert "blob is one of 2 shards" in init(tmp_path / "blob")


def content(data):
    return lambda path: path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("pytorch_model.bin", pytorch_weights, "it is a PyTorch or pickle file"),
        ("model.pt", content(pickle.dumps(bytes(5 << 20), 2)), "it is a PyTorch or pickle file"),
        ("model.safetensors", pytorch_weights, "it is a PyTorch or pickle file"),
        *(
            (name, text(LFS_POINTER), "it is a Git LFS pointer")
            for name in ("model.safetensors", "a.gguf", "config.json", "pytorch_model.bin")
        ),
        ("a.gguf", text("<!doctype html>\n<html>"), "it is a web page"),
        ("ggml-model.bin", content(b"tjgg\3\0\0\0"), "formats from before GGUF"),
        ("a.gguf", content(b"GGUF\4\0\0\0" + bytes(99)), "it has GGUF version 4"),
        ("calls.log.gz", content(gzip.compress(b"{}")), "it is compressed"),
        ("calls.log", text(""), "it is empty"),
        ("model.onnx", content(b"\x08\x07\x12" + bytes(5 << 20)), "no safetensors file, GGUF file"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, name, write, message):
    write(tmp_path / name)
    assert re.match(f"error: .*{name}.*{message}", init(tmp_path / name))


def test_a_clone_with_lfs_pointers_goes_by_its_config(tmp_path):
    write_folder(tmp_path, WITH_CONFIG | {"model.safetensors": text(LFS_POINTER)})
    assert re.match("bf16 .*; warning: .*Git LFS pointer.*config alone", init(tmp_path))


@pytest.fixture(scope="module")
def whole_gguf(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "a.gguf"
    gguf_model()(path)
    return path.read_bytes()


def after(data, name):
    return data.index(name) + len(name)


def test_a_tensor_type_that_is_too_new(tmp_path, whole_gguf):
    data = bytearray(whole_gguf)
    struct.pack_into("<I", data, after(data, b"blk.1.ffn_up.weight") + 4 + 2 * 8, 200)
    (tmp_path / "a.gguf").write_bytes(data)
    expected = "q4_k .*; warning: .*up_proj.*GGUF type number 200.* too new"
    assert re.match(expected, init(tmp_path / "a.gguf"))


@pytest.mark.parametrize("count", [2**22 + 1, 2**64 - 1])
def test_a_damaged_count_of_strings_is_refused_unread(tmp_path, whole_gguf, count):
    data = bytearray(whole_gguf)
    struct.pack_into("<Q", data, after(data, b"tokenizer.ggml.tokens") + 8, count)
    (tmp_path / "a.gguf").write_bytes(data)
    status, output = run_limited("init", tmp_path / "a.gguf")
    assert (status, f"a count of {count} strings" in output) == (2, True)


def with_nested_array(data, depth):
    """Inserts a key before the file's other keys. Its length keeps the tensors' data aligned."""
    value = struct.pack("<IQ", ARRAY, 1) * (depth - 1) + struct.pack("<IQ", STRING, 0)
    key = b"k" * (32 + -(12 + len(value)) % 32)
    (count,) = struct.unpack_from("<Q", data, 16)
    entry = struct.pack("<Q", len(key)) + key + struct.pack("<I", ARRAY) + value
    return data[:16] + struct.pack("<Q", count + 1) + entry + data[24:]


def test_arrays_may_be_nested_but_not_deeply(tmp_path, whole_gguf):
    (tmp_path / "a.gguf").write_bytes(with_nested_array(whole_gguf, 3))
    assert re.match(Q4_K, init(tmp_path / "a.gguf"))
    (tmp_path / "a.gguf").write_bytes(with_nested_array(whole_gguf, 5000))
    assert re.match("error: .*a.gguf: .*nested more than 8 deep", init(tmp_path / "a.gguf"))


DAMAGE = st.sampled_from([b"\0", b"\1", b"\x09", b"\xff", b"\xff" * 8, bytes(8), b"-", b"9", b"["])


@settings(max_examples=100)
@given(st.integers(0, 380) | st.integers(5500, 6900), DAMAGE)
def test_damage_to_a_gguf_header_gives_a_spec_or_an_error(tmp_path, whole_gguf, place, damage):
    (tmp_path / "a.gguf").write_bytes(
        whole_gguf[:place] + damage + whole_gguf[place + len(damage) :]
    )
    assert re.match(r"error: .*a\.gguf|\w+ ", init(tmp_path / "a.gguf"))


@settings(max_examples=60)
@given(st.integers(0, 90), DAMAGE)
def test_damage_to_a_safetensors_header_gives_a_spec_or_an_error(tmp_path, place, damage):
    path = tmp_path / "a.safetensors"
    weights(HEAD)(path)
    with path.open("r+b") as file:
        file.seek(place)
        file.write(damage)
    assert re.match(r"error: .*a\.safetensors|fp16 linear", init(path))


def test_a_download_that_stopped_early(tmp_path):
    path = tmp_path / "a.safetensors"
    MODEL(path)
    whole = path.read_bytes()
    for size, message in ((100, "ends within its header"), (-7, "last 7 bytes are missing")):
        path.write_bytes(whole[:size])
        assert message in init(path)


def run_limited(*args):
    """Runs the command in 4 GB of virtual memory, and ends it after 20 seconds of CPU time."""
    limits = 'ulimit -v 4000000 -t 20 && exec "$@"'
    command = ["bash", "-c", limits, "bash", sys.executable, "-m", "aotgemm", *map(str, args)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


def write_huge_safetensors(file, n, k):
    entry = {"dtype": "F16", "shape": [n, k], "data_offsets": [0, 2 * n * k]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "huge.weight": entry}).encode()
    file.write(struct.pack("<Q", len(header)) + header)


def write_huge_gguf(file, n, k):
    writer = gguf.GGUFWriter(file.name, "huge")
    writer.add_tensor_info("huge.weight", (n, k), np.dtype(np.float16), 2 * n * k)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()


@pytest.mark.parametrize(
    ("name", "write_header"),
    [("a.safetensors", write_huge_safetensors), ("a.gguf", write_huge_gguf)],
)
def test_a_file_may_be_larger_than_virtual_memory(tmp_path, name, write_header):
    n, k = 131072, 65536
    with (tmp_path / name).open("wb") as file:
        write_header(file, n, k)
        file.truncate(2 * n * k + 4096)  # 16 GiB, which take no room on the disk
    status, output = run_limited("init", tmp_path / name)
    assert (status, f"n: {n}, k: {k}" in output) == (0, True)
