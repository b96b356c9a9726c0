"""What can be checked of examples/generate without a GPU, and without compiling its kernels."""

import subprocess

import generate_example
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from support import ROOT, STRICT, run
from tools import require_tools

from aotgemm.ir.archs import ARCHS, PTX, best_arch
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec


def test_every_gpu_gets_a_tile_other_than_the_fallback():
    spec = read_spec(ROOT / "examples" / "generate" / "model.yaml")
    variants = [variant for variant in plan(spec) if "fallback" not in variant.algo]
    for device in set(ARCHS) - {PTX}:
        for function in (*spec.ops, *spec.helpers):
            built = {v.target.arch for v in variants if v.function.name == function.name}
            assert best_arch(built, device) is not None, (function.name, device)
        for kernel in spec.kernels:
            assert best_arch(kernel.archs, device) is not None, (kernel.name, device)


def test_the_loader_rounds_other_floats_to_bf16(tmp_path):
    require_tools("c++")
    (tmp_path / "main.cpp").write_text("""
        #include <iostream>
        #include "files.h"
        int main(int, char **words) try {
            for (bf16 bits : Checkpoint(".").read_as_bf16(words[1])) std::cout << bits << ' ';
        } catch (const std::exception &error) {
            std::cerr << error.what();
            return 1;
        }""")
    run("c++", "-std=c++17", *STRICT, f"-I{generate_example.EXAMPLE}", "main.cpp", cwd=tmp_path)
    floats = {
        "every_fp16": np.arange(2**16, dtype=np.uint16).view(np.float16),
        "fp32": np.random.default_rng(0).integers(0, 2**32, 5000, np.uint32).view(np.float32),
    }
    save_file(floats | {"integers": np.arange(4, dtype=np.int32)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text("{}")

    for name, values in floats.items():
        printed = run(tmp_path / "a.out", name, cwd=tmp_path).stdout.split()
        got = np.array(printed, np.uint16).view(ml_dtypes.bfloat16)
        with np.errstate(all="ignore"):
            wanted = values.astype(ml_dtypes.bfloat16)
        np.testing.assert_array_equal(got.astype(np.float32), wanted.astype(np.float32))
    refused = subprocess.run(["./a.out", "integers"], cwd=tmp_path, capture_output=True, text=True)
    assert refused.returncode == 1
    assert refused.stderr == "integers is I32, and not bf16, fp16 or fp32"


def test_the_gpu_tests_awq_words_are_those_of_the_formats_own_library():
    sample = np.load(ROOT / "tests" / "data" / "checkpoints" / "samples.npz")
    steps, zeros = sample["awq/steps"], sample["awq/zero_points"]
    codes = np.rint(sample["awq/weights"] / steps) + zeros
    np.testing.assert_array_equal(generate_example.awq_words(codes), sample["awq/codes"])
    np.testing.assert_array_equal(generate_example.awq_words(zeros[:, ::128]), sample["awq/zeros"])
