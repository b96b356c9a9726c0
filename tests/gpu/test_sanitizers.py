"""Has compute-sanitizer look for stray accesses and divergent barriers.

The tests cover every family of kernel, and every algo of the shipped specs.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import libraries
import pytest
from support import ROOT, run

from aotgemm.binding.library import Library

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("tool", ["memcheck", "synccheck"])]

SHARES = 4  # of a library's functions, which can run side by side


def results_under(tool, folder, shapes, names):
    """Runs up to `shapes` shapes of each function, and returns how many results it checked."""
    if not shutil.which("compute-sanitizer"):
        pytest.skip("there is no compute-sanitizer")
    script = (sys.executable, Path(__file__).with_name("under_sanitizer.py"), folder, shapes)
    sanitizer = ("compute-sanitizer", "--tool", tool, "--error-exitcode", "9")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    done = run(*sanitizer, *script, *names, env=environment)
    assert "ERROR SUMMARY: 0 errors" in done.stdout
    return int(re.search(r"(\d+) results", done.stdout)[1])


@pytest.mark.parametrize(
    ("library", "names"),
    [
        ("families", "linear_fp16"),
        ("families", "crowded_fp16 gated_bf16"),
        ("hopper", "linear_none_block linear_none_fast crowded_none_fp16"),
        ("hopper", "gated_grouped_block crowded_strided_block"),
        ("hopper", "gated_strided_bf16 crowded_grouped_fp16"),
        ("narrow", "linear_none_int4 gated_strided_int4 crowded_grouped_int4 pack_int4"),
        ("narrow", "linear_strided_nvfp4 gated_grouped_block8 crowded_grouped_row8 pack_nvfp4"),
        ("layer_steps", "qwen_bf16 qwen_block partial_bf16 partial_int4 gemma_bf16 wide_bf16"),
        ("layer_steps", "norm_bf16 gate_bf16 static_bf16 greedy_bf16 rms rms_row rms_block static"),
        ("layer_steps", "moe_in_bf16 moe_in_block moe_out_bf16 moe_out_int4 qwen deepseek combine"),
        ("portable", "linear_none_block crowded_grouped_block plain_grouped_to_e4m3"),
        ("hopper", "plain_none_int8 plain_none_tf32 odd_gated_grouped_tf32 odd_gated_grouped_row"),
        ("tma", "gated_none_bf16 linear_none_tensor linear_strided_block"),
        ("tma", "crowded_strided_fp16 gated_grouped_bf16"),
        ("ptx", "gated_none_int4 crowded_strided_zeros gated_none_row8 linear_none_fp32"),
        ("ptx", "linear_none_int8 gated_strided_tensor quantize_row quantize_block"),
    ],
)
def test_every_family(prepared, tool, library, names):
    full_names = [f"{library}_{name}" for name in names.split()]
    assert results_under(tool, prepared(library), 99, full_names) > 40


@pytest.mark.parametrize("share", range(SHARES))
def test_the_run_time_helpers(prepared, tool, share):
    folder = prepared("run_time_helpers")
    names = list(Library(folder).helpers)[share::SHARES]
    assert names
    results_under(
        tool, folder, 0, names
    )  # which fails on a wrong result, or on a sanitizer's error


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("name", ["fp8_weights", "microscaled"])
def test_quantized_activations_by_packed_weights(prepared, tool, name, share):
    library = Library(prepared(name))
    functions = [*library.ops, *library.helpers][share::SHARES]
    assert results_under(tool, prepared(name), 99, functions) > 40


@pytest.mark.parametrize("share", range(SHARES))
def test_every_step(prepared, tool, share):
    names = list(Library(prepared("steps")).ops)[share::SHARES]
    assert results_under(tool, prepared("steps"), 3, names) >= 15 * len(names)


@pytest.mark.parametrize(
    ("name", "share"),
    [(name, n) for name in libraries.SHIPPED for n in range(1 if name == "tiny" else SHARES)],
)
def test_every_algo_of_a_shipped_spec(prepared, tool, name, share):
    library = Library(prepared(name))
    functions = [*library.ops, *library.helpers][share::SHARES]
    algos = sum(len(op.algos_for(90)) for op in library.ops.values() if op.name in functions)
    assert results_under(tool, prepared(name), 4, functions) >= algos
