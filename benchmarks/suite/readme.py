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


def _mean_and_worst(rows: Rows) -> list[float]:
    return [rows.mean(), rows.least()]


def _llama(results: Results) -> list[float]:
    return _mean_and_worst(Rows.of(results, "llama"))


def _layer(results: Results) -> list[float]:
    """The layer is untuned and all fused. Decode has its mean, and prefill its range."""
    rows = Rows.of(results, "layer_untuned_bf16").where(way="all fused")
    prefill = rows.where(tokens=M_FROM_512)
    return [rows.where(tokens=M_UP_TO_64).mean(), prefill.least(), prefill.most()]


def _layer_in_int4(results: Results) -> list[float]:
    return [Rows.of(results, "layer_untuned_int4").where(tokens=1, way="all fused").value()]


def _random_int4(results: Results) -> list[float]:
    return _mean_and_worst(Rows.of(results, "w4_random").where(apart=False))


def _middle_m(results: Results) -> list[float]:
    return _mean_and_worst(Rows.of(results, "shapes_middle_m").where(figure="back to back"))


def _swiglu(results: Results) -> list[float]:
    return [Rows.of(results, "swiglu").mean()]


def _deep_gemm(results: Results) -> list[float]:
    dense = Rows.of(results, "fp8_deep_gemm").where(work="dense", apart=False)
    return [dense.where(rows=m).mean() for m in (512, 4096)]


def _llama_cpp_in_short(results: Results) -> list[float]:
    return [llama_cpp_ratio(results, "llama-q4_k_m", test) for test in ("decode", "batch of 512")]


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
    "llama.cpp on Llama-3-8B in Q4_K_M": _llama_cpp_in_short,
    "int4 weights, on 100 random shapes of real models": _random_int4,
    "Llama-3-8B's GEMMs in bf16, M from 1 to 8192": _llama,
    "a whole Llama-3-8B layer in bf16, attention included": _layer,
    "a whole Llama-3-8B layer in int4, at batch 1": _layer_in_int4,
    "300 random bf16 shapes of real models, M from 129 to 2000": _middle_m,
    "fused SwiGLU": _swiglu,
    "FP8 with block scales, at M of 512 and 4096": _deep_gemm,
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
