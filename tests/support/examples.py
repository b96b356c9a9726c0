"""Builds examples/ as their README says, on a machine with no CUDA toolkit."""

import json
import math
import os
import re
import shutil
import struct
import tempfile
from pathlib import Path

from rust_programs import build_program
from support import ROOT, STRICT, nvidia_folder, run
from tools import missing_tools

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BF16_BYTES = 2
TOOLS = {
    "c": ("make", "pkg-config"),
    "cpp": ("cmake", "c++"),
    "rust": ("cargo",),
    "go": ("go", "pkg-config"),
}


def copy_example(language, folder):
    outputs = shutil.ignore_patterns("build", "target", "Cargo.lock")
    shutil.copytree(ROOT / "examples" / language, folder, ignore=outputs)


def make_toolkit(folder):
    """Makes the least of a CUDA toolkit: cuda.h, and a stub of the driver to link against."""
    header = nvidia_folder() / "include" / "cuda.h"
    (folder / "include").mkdir(parents=True)
    (folder / "lib64" / "stubs").mkdir(parents=True)
    shutil.copy(header, folder / "include")
    names = set(re.findall(r"CUresult\s+(cu\w+)\(", run("cc", "-E", header).stdout))
    source = "".join(f"int {name}(void) {{ return 100; }}\n" for name in sorted(names))
    stub = ("-Wl,-soname,libcuda.so.1", "-o", folder / "lib64" / "stubs" / "libcuda.so")
    run("cc", "-shared", "-fPIC", "-xc", "-", *stub, input=source)


def build_example(language, library, toolkit, folder):
    """Builds a copy of an example in `folder`, and returns the program's path."""
    if language == "rust":
        return _build_rust_example(library, folder)
    if language == "go":
        return _build_go_example(library, folder)
    copy_example(language, folder)
    flags = " ".join(STRICT)
    settings = {"LIBRARY": library, "CUDA_HOME": toolkit, "CFLAGS": flags, "CXXFLAGS": flags}
    options = {"cwd": folder, "env": os.environ | {key: str(v) for key, v in settings.items()}}
    if language == "c":
        run("make", **options)
        return folder / "build" / "residual"
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={library}", **options)
    run("cmake", "--build", "build", **options)
    return folder / "build" / ("layer" if language == "cpp" else language)


def _build_rust_example(library, folder):
    """The example names its crate by a relative path, so `folder` is laid out like a checkout."""
    copy_example("rust", folder / "examples" / "rust")
    (folder / "build").mkdir()
    (folder / "build" / "decoder").symlink_to(Path(library).absolute())
    return build_program(folder / "examples" / "rust", "swiglu")


def _build_go_example(library, folder):
    copy_example("go", folder)
    environment = os.environ | {
        "CC": "cc",  # Go's own C does not compile with the tests' strict flags.
        "CGO_ENABLED": "1",
        "GOPROXY": "off",
        "PKG_CONFIG_PATH": str(Path(library).absolute() / "lib" / "pkgconfig"),
    }
    run("go", "build", "-o", "build/residual", cwd=folder, env=environment)
    return folder / "build" / "residual"


def save_tensors(path, prefixes, most_rows):
    """Writes a safetensors file with those tensors of MODEL whose names have one of the prefixes.

    Each is cut off after `most_rows` rows. The bf16 bytes are copied as they are.
    """
    from huggingface_hub import hf_hub_download

    content = Path(hf_hub_download(MODEL, "model.safetensors")).read_bytes()
    (header_size,) = struct.unpack_from("<Q", content)
    data_start = 8 + header_size
    header = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, entry in json.loads(content[8:data_start]).items():
        if name.startswith(prefixes):
            entry["shape"][0] = min(entry["shape"][0], most_rows)
            start = data_start + entry["data_offsets"][0]
            size = BF16_BYTES * math.prod(entry["shape"])
            header[name] = entry | {"data_offsets": [len(data), len(data) + size]}
            data += content[start : start + size]
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def prepare(folder):
    """Fills a folder for the GPU tests with the programs, their library and a layer's weights."""
    import aotgemm

    shutil.rmtree(folder, ignore_errors=True)
    library = aotgemm.build(ROOT / "examples" / "decoder.yaml", folder)
    make_toolkit(folder / "cuda")
    save_tensors(folder / "layer0.safetensors", ("model.layers.0.", "model.embed_tokens."), 2048)
    for language in TOOLS:
        if missing_tools(*TOOLS[language]):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            program = build_example(language, library, folder / "cuda", Path(scratch) / language)
            shutil.copy(program, folder / f"{language}_example")
