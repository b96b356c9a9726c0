"""Checks the figures in the README's tables, and in some of its sentences, against the results."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.suite.results import Results
from benchmarks.suite.rows import NotMeasured, Rows
from benchmarks.suite.tables import LLAMA_CPP_MAIN_TESTS, M_FROM_512, M_UP_TO_64, llama_cpp_ratio

# A figure has a decimal point, which tells it from a size such as a batch of 16.
FIGURE = re.compile(r"\d+\.\d+")


def _llama(results: Results) -> list[float]:
    return [Rows.of(results, "llama").mean(), Rows.of(results, "llama_apart").mean()]


def _layer(results: Results) -> list[float]:
    """Decode is all fused. Prefill has the range, over the prompts, of each one's fastest way."""
    rows = Rows.of(results, "layer_bf16")
    prefill = [rows.where(tokens=tokens).most() for tokens in (512, 2048, 8192)]
    return [rows.where(tokens=(1, 16), way="all fused").mean(), min(prefill), max(prefill)]


def _layer_in_int4(results: Results) -> list[float]:
    return [Rows.of(results, "layer_int4").where(tokens=1).most()]


def _four_bit_weights(results: Results) -> list[float]:
    rows = Rows.of(results, "w4").where(m=M_UP_TO_64)
    return [
        rows.where(apart=apart, weights=weights).mean()
        for apart in (False, True)
        for weights in ("int4", "mxfp4")
    ]


def _fp8_activations(results: Results) -> list[float]:
    rows = Rows.of(results, "w4a8_int4").where(apart=False)
    return [rows.where(m=m).mean() for m in (M_UP_TO_64, 256, M_FROM_512)]


def _int4_experts(results: Results) -> list[float]:
    names = ("experts_int4_fp8", "experts_int4_bf16")
    return [Rows.of(results, name).where(apart=False).mean() for name in names]


def _random_shapes(results: Results) -> list[float]:
    rows = Rows.of(results, "shapes_bf16")
    back_to_back = rows.where(figure="back to back")
    return [back_to_back.mean(), back_to_back.least(), rows.where(figure="apart").mean()]


def _swiglu(results: Results) -> list[float]:
    return [Rows.of(results, "swiglu").mean()]


def _fp8(results: Results) -> list[float]:
    rows = Rows.of(results, "fp8")
    return [rows.where(op=f"fp8_linear_{name}").mean() for name in ("tensor", "row", "block")]


def _deep_gemm(results: Results) -> list[float]:
    dense = Rows.of(results, "fp8_deep_gemm").where(work="dense", apart=False)
    return [dense.where(rows=m).mean() for m in (512, 4096)]


def _groups(results: Results) -> list[float]:
    return [Rows.of(results, "groups").mean()]


def _standin(results: Results) -> list[float]:
    rows = Rows.of(results, "standin_llama_cpp")
    return [rows.where(model=model).mean() for model in ("F16", "BF16")]


def _llama_cpp(model: str, results: Results) -> list[float]:
    return [llama_cpp_ratio(results, model, test) for test in LLAMA_CPP_MAIN_TESTS]


def _llama_cpp_over_cublas(results: Results) -> list[float]:
    rows = Rows.of(results, "llama_cpp").where(model="llama-q4_k_m")
    prompts = [rows.where(test=f"batch of {tokens}") for tokens in (512, 2048)]
    return [prompt.value("ours") / prompt.value("cublas") for prompt in prompts]


# For the first cell of each of the README's rows, this computes the row's figures in their order.
# A line outside the tables is checked if its words before the first comma are a key here.
CLAIMS: dict[str, Callable[[Results], list[float]]] = {
    "Llama-3-8B": partial(_llama_cpp, "llama-q4_k_m"),
    "12 layers of Qwen3-30B-A3B": partial(_llama_cpp, "qwen3-q4_k_m"),
    "Against a build with `GGML_CUDA_FORCE_CUBLAS`": _llama_cpp_over_cublas,
    "Llama-3-8B's GEMMs in bf16, M from 1 to 8192": _llama,
    "a whole Llama-3-8B layer, attention included": _layer,
    "that layer in int4, at batch 1": _layer_in_int4,
    "int4 and MXFP4 weights, M up to 64": _four_bit_weights,
    "int4 weights with FP8 activations, untuned, for M up to 64, M = 256 and M from 1024": (
        _fp8_activations
    ),
    "int4 experts with FP8 and with bf16 activations, untuned": _int4_experts,
    "200 random shapes of real models, untuned": _random_shapes,
    "fused SwiGLU": _swiglu,
    "FP8 with tensor, row and block scales": _fp8,
    "FP8 with block scales, at M of 512 and 4096": _deep_gemm,
    "grouped bf16 experts": _groups,
    "llama.cpp's prompts in F16 and BF16, on the stand-in": _standin,
}


class RowWithFigures(NamedTuple):
    line: int
    first_cell: str
    figures: list[str]


def rows_with_figures(readme: Path) -> Iterator[RowWithFigures]:
    for number, line in enumerate(readme.read_text().splitlines(), 1):
        if line.startswith("|"):
            first_cell, _, rest = line[1:].partition("|")
        else:
            first_cell, _, rest = line.partition(",")
            if first_cell not in CLAIMS:
                continue
        if figures := FIGURE.findall(rest):
            yield RowWithFigures(number, first_cell.strip(), figures)


def _fault(row: RowWithFigures, results: Results) -> str | None:
    if row.first_cell not in CLAIMS:
        return "CLAIMS in benchmarks/suite/readme.py does not say where this row comes from"
    try:
        measured = CLAIMS[row.first_cell](results)
    except NotMeasured as reason:
        return f"it was not measured, as {reason}"
    if len(measured) != len(row.figures):
        return f"it has {len(row.figures)} figures, and CLAIMS computes {len(measured)}"
    rounded = [
        f"{value:.{len(figure.partition('.')[2])}f}"
        for value, figure in zip(measured, row.figures, strict=True)
    ]
    if rounded != row.figures:
        return f"it says {', '.join(row.figures)}, and the results say {', '.join(rounded)}"
    return None


def readme_faults(readme: Path, results: Results) -> list[str]:
    """Returns a message for each row whose figures are not the measured ones, rounded."""
    return [
        f"{readme}:{row.line}: {fault}"
        for row in rows_with_figures(readme)
        if (fault := _fault(row, results))
    ]
