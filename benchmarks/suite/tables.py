"""Makes the manual's tables from the results. Each is a list of rows, with the heading first."""

from collections.abc import Callable
from statistics import median

from benchmarks.suite.results import Results
from benchmarks.suite.rows import Rows

Table = list[list[str]]

M_UP_TO_64 = range(1, 65)
M_128_256 = range(65, 257)
M_FROM_512 = range(257, 2**31)
SPACINGS = ("back to back", "apart")
WEIGHTS = {"int4": "int4", "mxfp4": "MXFP4"}
LLAMA_COLUMNS = ["all 44 shapes", "M up to 64", "M = 128, 256", "M from 512", "worst shape"]
LAYER_WAYS = {
    "plain": "1. plain ops",
    "swiglu": "2. with SwiGLU",
    "swiglu and norm": "3. with `row_sumsq`",
    "all fused": "4. all fused",
}
LLAMA_CPP_MODELS = {
    "llama-q4_k_m": ("Llama-3-8B", "Q4_K_M"),
    "qwen3-q4_k_m": ("12 layers of Qwen3-30B-A3B", "Q4_K_M"),
    "llama-q8_0": ("8 layers of Llama-3-8B", "Q8_0"),
    "llama-q5_k_m": ("8 layers of Llama-3-8B", "Q5_K_M"),
    "gpt-oss-mxfp4": ("8 layers of gpt-oss-20b", "MXFP4"),
}
LLAMA_CPP_MAIN_TESTS = ("decode", "decode of 32 sequences", "batch of 512", "batch of 2048")


def _llama_cells(rows: Rows) -> list[str]:
    """Returns a cell for each of LLAMA_COLUMNS."""
    means = [rows.where(m=m).mean() for m in (M_UP_TO_64, M_128_256, M_FROM_512)]
    return [f"{figure:.3f}" for figure in (rows.mean(), *means, rows.least())]


def _both_spacings(rows: Rows, field: str = "ratio") -> list[str]:
    return [rows.where(apart=apart).mean_and_worst(field) for apart in (False, True)]


def _error_cell(rows: Rows, peer: str) -> str:
    """The largest ratio of errors is the worst."""
    field = f"error_over_{peer}"
    return f"{rows.mean(field):.3f} ({rows.most(field):.3f})"


def llama(results: Results) -> Table:
    table = [["flags", *LLAMA_COLUMNS, "all 44, against its best"]]
    for flags, benchmark in (
        ("`--static-weights`", "llama"),
        ("none", "llama_no_flag"),
        ("`--batch-invariant`", "llama_invariant"),
        ("`--static-weights --apart`", "llama_apart"),
    ):
        rows = Rows.of(results, benchmark)
        table.append([flags, *_llama_cells(rows), f"{rows.mean('ratio_to_best'):.3f}"])
    return table


def any_shape(results: Results) -> Table:
    rows = Rows.of(results, "shapes_bf16", "shapes_rare")
    unaligned = "unaligned rows: K of 588, 1001 and 4100 with no padding, at M of 1, 64 and 1024"
    table = [["work", "peer", *SPACINGS]]
    for work, peer, suite, suffix in (
        ("200 random shapes", "cuBLASLt", "bf16", ""),
        (unaligned, "cuBLASLt", "unaligned", ""),
        ("tf32", "`torch.mm`", "tf32", ""),
        ("int8 by int8", "`torch._int_mm`", "int8", ""),
        ("fp32", "`torch.mm`", "fp32", ""),
        ("fp32, with no workspace", "`torch.mm`", "fp32", ", no workspace"),
    ):
        by_spacing = [rows.where(suite=suite, figure=spacing + suffix) for spacing in SPACINGS]
        table.append([work, peer, *(each.mean_and_worst() for each in by_spacing)])
    return table


def _random_bf16(rows: Rows, work: str) -> Table:
    cells = [rows.where(figure=spacing).mean_and_worst() for spacing in SPACINGS]
    return [["work", "peer", *SPACINGS], [work, "cuBLASLt", *cells]]


def middle_m(results: Results) -> Table:
    return _random_bf16(Rows.of(results, "shapes_middle_m"), "300 shapes, M from 129 to 2000")


def fp8(results: Results) -> Table:
    rows = Rows.of(results, "fp8")
    table = [["scaling", *LLAMA_COLUMNS]]
    for scaling, dtype in (
        ("`tensor`", "tensor"),
        ("`tensor` with `fast_accum`", "tensor_fast"),
        ("`row`", "row"),
        ("`block`", "block"),
    ):
        table.append([scaling, *_llama_cells(rows.where(op=f"fp8_linear_{dtype}"))])
    return table


def deep_gemm(results: Results) -> Table:
    rows = Rows.of(results, "fp8_deep_gemm")
    table = [["work", *SPACINGS]]
    for m in (512, 4096):
        table.append([f"dense, M = {m}", *_both_spacings(rows.where(work="dense", rows=m))])
    for m in (128, 512):
        cells = _both_spacings(rows.where(work="grouped", rows=m))
        table.append([f"grouped, {m} rows a group", *cells])
    return table


def four_bit_weights(results: Results) -> Table:
    table = [["weights", "launches", "M = 1, 16, 32, 64", "M = 128, 256", "M = 1024, 4096"]]
    for label, weights in (("int4, groups of 128", "int4"), ("MXFP4", "mxfp4")):
        rows = Rows.of(results, "w4").where(weights=weights)
        all_m = (M_UP_TO_64, M_128_256, M_FROM_512)
        cells = [rows.where(apart=False, m=m).mean_and_worst() for m in all_m]
        table.append([label, "back to back", *cells])
        cells = [rows.where(apart=True, m=m).mean_and_worst() for m in (M_UP_TO_64, M_128_256)]
        table.append(["", "apart", *cells, ""])
    return table


def random_int4(results: Results) -> Table:
    cells = _both_spacings(Rows.of(results, "w4_random"))
    return [["work", *SPACINGS], ["100 shapes, M from 1 to 4096", *cells]]


def eight_bit_weights(results: Results) -> Table:
    table = [["weights", "M = 1, 16", "M = 1024, 4096"]]
    for label, dtype in (
        ("int8, a scale for each row", "int8"),
        ("e4m3, a scale for each row", "e4m3"),
        ("int8, packed in groups of 128", "packed"),
        ("e4m3, unpacked with block scales", "block"),
    ):
        rows = Rows.of(results, "w8").where(op=f"narrow_linear_{dtype}")
        table.append([label, *(rows.where(m=m).mean_and_worst() for m in ((1, 16), (1024, 4096)))])
    return table


def fp8_activations(results: Results) -> Table:
    int4 = Rows.of(results, "w4a8_int4")
    table = [["weights", "peer", "launches", "M = 1, 16, 32, 64", "M = 256", "M = 1024, 4096"]]
    for weights, peer, rows, field in (
        ("int4", "the faster of CUTLASS and Humming", int4, "ratio"),
        ("int4", "our int4 with bf16 activations", int4, "ratio_to_bf16"),
        ("MXFP4", "Humming", Rows.of(results, "w4a8_mxfp4"), "ratio"),
    ):
        for apart, labels in ((False, [weights, peer, "back to back"]), (True, ["", "", "apart"])):
            by_m = [rows.where(apart=apart, m=m) for m in (M_UP_TO_64, 256, M_FROM_512)]
            table.append([*labels, *(each.mean_and_worst(field) for each in by_m)])
    return table


def fp8_activations_error(results: Results) -> Table:
    int4 = Rows.of(results, "w4a8_int4")
    return [
        ["weights", "peer", "our error over the peer's"],
        ["int4", "CUTLASS", _error_cell(int4, "cutlass")],
        ["int4", "Humming", _error_cell(int4, "humming")],
        ["MXFP4", "Humming", _error_cell(Rows.of(results, "w4a8_mxfp4"), "humming")],
    ]


def four_bit_experts(results: Results) -> Table:
    table = [["weights", "activations", *SPACINGS, "our error over Humming's"]]
    for activations, label in (("fp8", "FP8"), ("bf16", "bf16")):
        for weights, name in WEIGHTS.items():
            rows = Rows.of(results, f"experts_{weights}_{activations}")
            table.append([name, label, *_both_spacings(rows), _error_cell(rows, "humming")])
    return table


def experts_dram_share(results: Results) -> Table:
    all_tokens = (1, 8, 64)
    table = [["experts", "N x K", "activations", "1 token", "8 tokens", "64 tokens"]]
    for experts, n, k in ((128, 1536, 2048), (128, 2048, 768), (32, 4096, 7168), (32, 7168, 2048)):
        for activations, label in (("fp8", "FP8"), ("bf16", "bf16")):
            rows = Rows.of(results, f"experts_int4_{activations}").where(n=n, k=k, apart=False)
            shares = [rows.where(tokens=tokens).value("dram_share") for tokens in all_tokens]
            table.append([str(experts), f"{n}x{k}", label, *(f"{share:.0%}" for share in shares)])
    return table


def gguf_types(results: Results) -> Table:
    columns = [(phase, spacing) for phase in ("decode", "prefill") for spacing in SPACINGS]
    table = [["GGUF type", *(", ".join(column) for column in columns)]]
    for label, dtype in (
        ("Q3_K", "q3_k"),
        ("IQ4_NL, IQ4_XS", "iq4"),
        ("MXFP4", "mxfp4"),
        ("Q4_0", "q4_0"),
        ("Q4_K, Q4_1", "q4_k"),
        ("Q5_0", "q5_0"),
        ("Q5_K, Q5_1", "q5_k"),
        ("Q6_K", "q6_k"),
        ("Q8_0", "q8_0"),
    ):
        rows = Rows.of(results, "gguf_types").where(op=f"gguf_linear_{dtype}")
        by_column = [rows.where(phase=phase, spacing=spacing) for phase, spacing in columns]
        table.append([label, *(each.mean_and_worst() for each in by_column)])
    return table


def any_library(results: Results) -> Table:
    table = [["weights", "shapes", *SPACINGS]]
    for label, dtype in (("bf16", "bf16"), ("block FP8", "fp8"), ("int4", "int4")):
        rows = Rows.of(results, "any_library").where(dtype=dtype)
        by_spacing = [rows.where(spacing=spacing) for spacing in SPACINGS]
        shapes = len(by_spacing[0].values())
        table.append([label, str(shapes), *(each.mean_and_worst() for each in by_spacing)])
    return table


def _tokens_label(tokens: int, all_tokens: tuple[int, ...]) -> str:
    """The first row of each phase names the phase. layer.py decodes up to 128 tokens."""
    if tokens == all_tokens[0]:
        return f"decode, {tokens}"
    is_first_prompt = tokens == next((each for each in all_tokens if each > 128), None)
    return f"prefill, {tokens}" if is_first_prompt else str(tokens)


def _layer_in_bf16(rows: Rows, all_tokens: tuple[int, ...]) -> Table:
    table = [["tokens", "cuBLASLt's layer, µs", *LAYER_WAYS.values()]]
    for tokens in all_tokens:
        ways = rows.where(tokens=tokens)
        ratios = [f"{ways.where(way=way).value():.3f}" for way in LAYER_WAYS]
        table.append([_tokens_label(tokens, all_tokens), f"{ways.value('peer_us'):.0f}", *ratios])
    return table


def _layer_in_int4(rows: Rows, all_tokens: tuple[int, ...], ways: list[str]) -> Table:
    table = [["tokens", *(LAYER_WAYS[way] for way in ways)]]
    for tokens in all_tokens:
        ratios = [f"{rows.where(tokens=tokens, way=way).value():.2f}" for way in ways]
        table.append([_tokens_label(tokens, all_tokens), *ratios])
    return table


def layer_bf16(results: Results) -> Table:
    return _layer_in_bf16(Rows.of(results, "layer_bf16"), (1, 16, 64, 128, 512, 2048, 8192))


def layer_int4(results: Results) -> Table:
    ways = ["plain", "swiglu", "swiglu and norm"]
    return _layer_in_int4(Rows.of(results, "layer_int4"), (1, 16, 64, 2048), ways)


def layer_untuned_bf16(results: Results) -> Table:
    rows = Rows.of(results, "layer_untuned_bf16")
    return _layer_in_bf16(rows, (1, 5, 16, 512, 1300, 2048, 8192))


def layer_untuned_int4(results: Results) -> Table:
    return _layer_in_int4(Rows.of(results, "layer_untuned_int4"), (1, 5, 16), ["all fused"])


def between_gemms(results: Results) -> Table:
    quantizing = (
        "all quantizing in a block-FP8 Llama-3-8B layer: three `quantize` steps, and a quantizer "
        "after attention"
    )
    routing = "`route`, `gather` and `combine` around Qwen3-30B-A3B's experts in bf16"
    table = [["work between the GEMMs", "tokens", "the GEMMs alone, µs", "what that work adds"]]
    for label, work, all_tokens in (
        (quantizing, "block FP8", (16, 2048)),
        (routing, "experts", (1, 16, 2048)),
    ):
        for tokens in all_tokens:
            row = Rows.of(results, "layer_between_gemms").where(work=work, tokens=tokens)
            gemms_us = row.value("gemms_us")
            added_us = row.value("all_us") - gemms_us
            added = f"{added_us:.1f} µs, {added_us / gemms_us:.1%}"
            first_cell = label if tokens == all_tokens[0] else ""
            table.append([first_cell, str(tokens), f"{gemms_us:.0f}", added])
    return table


def groups(results: Results) -> Table:
    table = [["experts", "N x K", "even", "skewed", "worst case"]]
    for experts, n, k in ((8, 28672, 4096), (8, 4096, 14336), (128, 1536, 2048), (128, 2048, 768)):
        rows = Rows.of(results, "groups").where(batch=experts, n=n, k=k)
        figures = [rows.where(groups="even").mean(), rows.where(groups="skewed").mean()]
        figures.append(rows.least())
        table.append([str(experts), f"{n}x{k}", *(f"{figure:.3f}" for figure in figures)])
    return table


def triton(results: Results) -> Table:
    tma = Rows.of(results, "triton_tma", "triton_tma_apart")
    tma_untuned = Rows.of(results, "triton_tma_untuned").mean_and_worst()
    ptx = Rows.of(results, "triton_ptx", "triton_ptx_apart")
    ptx_untuned = Rows.of(results, "triton_ptx_untuned").mean_and_worst()
    return [
        ["kernels", "M", "peer", *SPACINGS],
        ["the TMA family, tuned", "all 44 shapes", "cuBLASLt", *_both_spacings(tma)],
        ["", "from 512", "cuBLASLt", *_both_spacings(tma.where(m=M_FROM_512))],
        ["the TMA family, untuned", "up to 256", "cuBLASLt", tma_untuned, ""],
        ["sm_80's PTX, tuned", "up to 64", "cuBLASLt", *_both_spacings(ptx)],
        ["sm_80's PTX, untuned", "up to 64", "cuBLASLt", ptx_untuned, ""],
    ]


def triton_int4(results: Results) -> Table:
    rows = Rows.of(results, "triton_int4")
    return [
        ["kernels", "M", "peer", *SPACINGS],
        ["sm_80's PTX in int4, tuned", "up to 32", "Marlin", *_both_spacings(rows)],
    ]


def triton_random(results: Results) -> Table:
    return _random_bf16(Rows.of(results, "triton_random"), "100 shapes, M from 1 to 8192")


def llama_cpp_ratio(results: Results, model: str, test: str) -> float:
    row = Rows.of(results, "llama_cpp").where(model=model, test=test)
    return row.value("ours") / row.value("plain")


def llama_cpp_ratios(results: Results) -> Table:
    batches = (2, 4, 8, 16, 33, 128, 512, 2048)
    tests = ["decode", *(f"batch of {batch}" for batch in batches)]
    table = [["model", "batch of 1", *map(str, batches)]]
    for model, name_and_type in LLAMA_CPP_MODELS.items():
        ratios = [f"{llama_cpp_ratio(results, model, test):.2f}" for test in tests]
        table.append([", ".join(name_and_type), *ratios])
    return table


def llama_cpp_speeds(results: Results) -> Table:
    table = [
        ["model", "build", "decode", "decode of 32 sequences", "prompt of 512", "prompt of 2048"]
    ]
    for model in ("llama-q4_k_m", "qwen3-q4_k_m"):
        rows = Rows.of(results, "llama_cpp").where(model=model)
        name, _ = LLAMA_CPP_MODELS[model]
        for side, labels in (
            ("ours", [name, "with our kernels"]),
            ("plain", ["", "default"]),
            ("cublas", ["", "`GGML_CUDA_FORCE_CUBLAS`"]),
        ):
            cells = []
            for test in LLAMA_CPP_MAIN_TESTS:
                is_timed = (side, test) != ("cublas", "decode of 32 sequences")
                cells.append(f"{rows.where(test=test).value(side):,.0f}" if is_timed else "")
            table.append([*labels, *cells])
    return table


def cublas_standin(results: Results) -> Table:
    rows = Rows.of(results, "standin_llama_cpp", "standin_transformers")
    table = [["client", "1 token", "32 tokens", "128 tokens", "333 tokens", "512 tokens"]]
    for client, model, untimed_tokens in (
        ("llama.cpp, F16", "F16", 1),
        ("llama.cpp, BF16", "BF16", 1),
        ("transformers, Llama", "llama", 333),
        ("transformers, BERT-base", "bert", 333),
    ):
        cells = []
        for tokens in (1, 32, 128, 333, 512):
            row = rows.where(model=model, tokens=tokens)
            cells.append("" if tokens == untimed_tokens else f"{row.value():.3f}")
        table.append([client, *cells])
    return table


def epilogues(results: Results) -> Table:
    all_m = (16, 512, 4096)
    by_m = [Rows.of(results, "epilogues").where(m=m) for m in all_m]
    plain_us = [f"{rows.where(op='fused_linear_bf16').value('us'):.1f}" for rows in by_m]
    table = [["epilogue", *(f"M = {m}" for m in all_m)], ["none (the op's time, in µs)", *plain_us]]
    for steps, epilogue in (
        ("`[bias, gelu_tanh]`", "bias_gelu"),
        ("`[residual]`", "residual"),
        ("`[residual, store, row_sumsq, col_scale]`", "residual_norm"),
    ):
        fused = [rows.where(op=f"fused_{epilogue}_bf16") for rows in by_m]
        cells = [f"{row.value('more'):.1%} ({row.value('beyond_bytes'):.1%})" for row in fused]
        table.append([steps, *cells])
    return table


def host_time(results: Results) -> Table:
    sides = [Rows.of(results, "host_time").where(side=side) for side in ("ours", "cuBLASLt")]
    calls = [f"{median(side.values('call_us')):.1f} µs" for side in sides]
    starts = [f"{median(side.values('first_result_ms')):.1f} ms" for side in sides]
    return [
        ["", "aotgemm", "cuBLASLt"],
        ["host time for a call", *calls],
        ["from `dlopen` to the first result", *starts],
    ]


# The manual marks each table's place with the name of its function.
TABLES: dict[str, Callable[[Results], Table]] = {
    table.__name__: table
    for table in (
        llama,
        any_shape,
        middle_m,
        fp8,
        deep_gemm,
        four_bit_weights,
        random_int4,
        eight_bit_weights,
        fp8_activations,
        fp8_activations_error,
        four_bit_experts,
        experts_dram_share,
        gguf_types,
        any_library,
        layer_bf16,
        layer_int4,
        layer_untuned_bf16,
        layer_untuned_int4,
        between_gemms,
        groups,
        triton,
        triton_int4,
        triton_random,
        llama_cpp_ratios,
        llama_cpp_speeds,
        cublas_standin,
        epilogues,
        host_time,
    )
}
