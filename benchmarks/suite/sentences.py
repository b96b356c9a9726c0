"""Computes the figures that the manual gives in sentences, which are edited by hand."""

from collections.abc import Callable

from benchmarks.suite.results import Results
from benchmarks.suite.rows import Rows


def _against_cublaslt(rows: Rows) -> str:
    return f"{rows.mean_and_worst()}, and {rows.mean('ratio_to_best'):.3f} against its best"


def _with_worst_shapes(rows: Rows) -> str:
    worst = sorted(zip(rows.values(), rows.values("shape"), strict=True))[:3]
    shapes = ", ".join(f"{ratio:.3f} at {m}x{n}x{k}" for ratio, (m, n, k) in worst)
    return f"{rows.mean():.3f}; the worst are {shapes}"


def _best_algo(results: Results, benchmark: str) -> str:
    return _with_worst_shapes(Rows.of(results, benchmark).where(figure="our best algo over AUTO"))


def _quantizers(results: Results) -> str:
    ranges = []
    for scaling in ("row", "block"):
        rows = Rows.of(results, "fp8_quantizers").where(quantizer=f"fp8_quantize_{scaling}")
        ranges.append(f"{scaling} {rows.least('dram_share'):.0%} to {rows.most('dram_share'):.0%}")
    return "; ".join(ranges)


def _packing(results: Results) -> str:
    rows = Rows.of(results, "w4_pack").rows
    return "; ".join("{format} {seconds:.3f} s".format(**row) for row in rows)


def _routing(results: Results) -> str:
    ranges = []
    for label, experts in (("up to 128 experts", range(129)), ("more", range(129, 2**31))):
        rows = Rows.of(results, "any_routing").where(experts=experts)
        ranges.append(f"{label} {rows.least('extra_us'):+.1f} to {rows.most('extra_us'):+.1f} µs")
    return "; ".join(ranges)


SENTENCES: dict[str, Callable[[Results], str]] = {
    "weights stored as [K, N]": lambda results: _against_cublaslt(Rows.of(results, "llama_kn")),
    "fused SwiGLU": lambda results: _against_cublaslt(Rows.of(results, "swiglu")),
    "the 200 random shapes": lambda results: _with_worst_shapes(
        Rows.of(results, "shapes_bf16").where(figure="back to back")
    ),
    "our best algo over AUTO in bf16": lambda results: _best_algo(results, "shapes_bf16"),
    "our best algo over AUTO in FP8": lambda results: _best_algo(results, "shapes_fp8"),
    "the quantizers' share of DRAM's peak": _quantizers,
    "packing Llama-3-8B": _packing,
    "what dynamic_route adds": _routing,
    "all grouped cases": lambda results: Rows.of(results, "groups").mean_and_worst(),
}
