"""Makes what the GPU tests of integrations/llama_cpp need, in build/gpu/llama_cpp.

CHECKOUT is a llama.cpp that has been built with aotgemm, and BIN is the `bin` folder of that build.
It must have the targets test-backend-ops and llama-quantize. This step needs no GPU, but it
downloads SmolLM2-135M-Instruct:

    PYTHONPATH=tests/gpu python -m llama_cpp.prepare CHECKOUT BIN

The GPU machine needs BIN, build/gpu/llama_cpp, and the packages pytest, numpy and gguf. The first
file's tests use every core. The second's can run in parallel, such as with pytest-xdist.

    export AOTGEMM_LLAMA_CPP_BIN=BIN
    pytest --noconftest -rP tests/gpu/test_llama_cpp_ops.py
    pytest --noconftest -rP tests/gpu/test_llama_cpp_models.py
"""

import argparse
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from . import binaries, smollm2

HERE = Path(__file__).parent


def compile_cpp(source, target, checkout, flags):
    command = shlex.split(os.environ.get("CXX", "c++"))
    command += ["-std=c++17", "-O1", "-s", "-Wall", "-Wextra", "-Werror"]
    command += ["-isystem", checkout / "include", "-isystem", checkout / "ggml" / "include"]
    subprocess.run([*command, HERE / source, "-o", target, *flags], check=True)


def compile_programs(checkout, bin_folder):
    compile_cpp("backend_ops_shim.cpp", binaries.SHIM, checkout, ["-shared", "-fPIC", "-ldl"])
    # The CUDA libraries that llama.cpp's libraries need may be absent from this machine.
    flags = ["-pthread", f"-L{bin_folder}", "-Wl,--allow-shlib-undefined"]
    flags += ["-lllama", "-lggml", "-lggml-base"]
    compile_cpp("write_logits.cpp", binaries.WRITE_LOGITS, checkout, flags)


def make_smollm2(bin_folder):
    with tempfile.TemporaryDirectory() as folder:
        fp32 = Path(folder) / "fp32.gguf"
        tokens = smollm2.write_fp32(fp32)
        binaries.quantize(bin_folder, fp32, binaries.SMOLLM2_Q8_0, "Q8_0")
    binaries.SMOLLM2_TOKENS.write_text(json.dumps(tokens))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", metavar="CHECKOUT", type=Path)
    parser.add_argument("bin_folder", metavar="BIN", type=Path)
    arguments = parser.parse_args()
    binaries.PREPARED.mkdir(parents=True, exist_ok=True)
    compile_programs(arguments.checkout, arguments.bin_folder)
    make_smollm2(arguments.bin_folder.resolve())


if __name__ == "__main__":
    main()
