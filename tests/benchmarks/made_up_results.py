"""Results with made-up figures, in the form that each benchmark's script records them."""

from itertools import product

from benchmarks.suite.results import Results, Run

RATIO = 1.25  # Every made-up ratio is this.
LLAMA_M = [1, *(2**power for power in range(4, 14))]
APART = [False, True]
SPACINGS = ["back to back", "apart"]
WAYS = ["plain", "swiglu", "swiglu and norm", "all fused"]
QWEN_EXPERTS = [(128, 1536, 2048), (128, 2048, 768)]


def rows(**fields):
    """Returns a row for each combination of the fields that are lists. The others are constant."""
    choices = [value if isinstance(value, list) else [value] for value in fields.values()]
    return [dict(zip(fields, values, strict=True)) for values in product(*choices)]


def ratios(**fields):
    return rows(ratio=RATIO, **fields)


def bench(op="llm_linear_bf16", apart=False):
    """These are the rows of recorded_bench.py."""
    shape = {"m": LLAMA_M, "n": 4096, "k": 4096, "batch": 1, "layout": "mk_nk"}
    times = {"us": 8.0, "peer_us": 10.0, "peer_best_us": 9.0, "roofline_us": 7.0}
    algos = {"algo": "an_algo", "best_algo": None, "best_algo_us": None, "peer": "product"}
    return ratios(op=op, apart=apart, ratio_to_best=1.125, cublaslt=1, **shape, **times, **algos)


def any_shape(*suites):
    figures = [*SPACINGS, *(f"{each}, no workspace" for each in SPACINGS)]
    return ratios(suite=[*suites], figure=[*figures, "our best algo over AUTO"], shape=(1, 2, 3))


def experts():
    fields = {"tokens": [1, 8, 64], "apart": APART, "error_over_humming": 0.75, "dram_share": 0.5}
    matrices = [*QWEN_EXPERTS, (32, 4096, 7168), (32, 7168, 2048)]
    return [row for count, n, k in matrices for row in ratios(experts=count, n=n, k=k, **fields)]


def groups():
    matrices = [*QWEN_EXPERTS, (8, 28672, 4096), (8, 4096, 14336)]
    sizes = ["even", "skewed"]
    return [row for count, n, k in matrices for row in ratios(batch=count, n=n, k=k, groups=sizes)]


def llama_cpp():
    models = ["llama-q4_k_m", "qwen3-q4_k_m", "llama-q8_0", "llama-q5_k_m", "gpt-oss-mxfp4"]
    batches = [f"batch of {size}" for size in (2, 4, 8, 16, 33, 128, 512, 2048)]
    tests = ["decode", "decode of 32 sequences", *batches]
    speeds = rows(model=models, test=tests, ours=1000 * RATIO, plain=1000, cublas=1000)
    return speeds + rows(model=models, side="ours", weights_mib=100)


def all_rows():
    fp8_ops = [f"fp8_linear_{name}" for name in ("tensor", "tensor_fast", "row", "block")]
    gguf_dtypes = ("q3_k", "iq4", "mxfp4", "q4_0", "q4_k", "q5_0", "q5_k", "q6_k", "q8_0")
    epilogues = ("linear", "bias_gelu", "residual", "residual_norm")
    layer_tokens = [1, 5, 16, 64, 128, 512, 1300, 2048, 8192]
    layer = ratios(tokens=layer_tokens, way=WAYS, peer_us=200.0)
    w4a8 = ratios(
        m=LLAMA_M, apart=APART, ratio_to_bf16=1.0, error_over_cutlass=0.75, error_over_humming=3.0
    )
    return {
        "llama": bench(),
        "llama_no_flag": bench(),
        "llama_invariant": bench(),
        "llama_apart": bench(apart=True),
        "llama_kn": bench(),
        "swiglu": bench(),
        "shapes_bf16": any_shape("bf16"),
        "shapes_fp8": any_shape("fp8"),
        "shapes_rare": any_shape("unaligned", "tf32", "fp32", "int8"),
        "shapes_middle_m": any_shape("bf16"),
        "fp8": ratios(op=fp8_ops, m=LLAMA_M),
        "fp8_deep_gemm": ratios(work=["dense", "grouped"], rows=[128, 512, 4096], apart=APART),
        "fp8_quantizers": rows(
            quantizer=["fp8_quantize_row", "fp8_quantize_block"], dram_share=0.5
        ),
        "w4": ratios(weights=["int4", "mxfp4"], m=LLAMA_M, apart=APART),
        "w4_random": ratios(apart=APART),
        "w4_pack": rows(format="gptq", seconds=0.5),
        "w8": bench([f"narrow_linear_{name}" for name in ("int8", "e4m3", "packed", "block")]),
        "w4a8_int4": w4a8,
        "w4a8_mxfp4": w4a8,
        "experts_int4_fp8": experts(),
        "experts_mxfp4_fp8": experts(),
        "experts_int4_bf16": experts(),
        "experts_mxfp4_bf16": experts(),
        "gguf_types": ratios(
            op=[f"gguf_linear_{name}" for name in gguf_dtypes],
            phase=["decode", "prefill"],
            spacing=SPACINGS,
        ),
        "any_library": ratios(dtype=["bf16", "fp8", "int4"], spacing=SPACINGS),
        "any_routing": rows(experts=[8, 256], extra_us=0.5),
        "layer_bf16": layer,
        "layer_int4": layer,
        "layer_untuned_bf16": layer,
        "layer_untuned_int4": layer,
        "layer_between_gemms": rows(
            work=["block FP8", "experts"], tokens=[1, 16, 2048], gemms_us=80.0, all_us=90.0
        ),
        "groups": groups(),
        "triton_tma": bench(),
        "triton_tma_apart": bench(apart=True),
        "triton_tma_untuned": bench(),
        "triton_ptx": bench(),
        "triton_ptx_apart": bench(apart=True),
        "triton_ptx_untuned": bench(),
        "triton_int4": ratios(apart=APART),
        "triton_random": any_shape("bf16"),
        "llama_cpp": llama_cpp(),
        "standin_llama_cpp": ratios(model=["F16", "BF16"], tokens=[32, 128, 333, 512]),
        "standin_transformers": ratios(model=["llama", "bert"], tokens=[1, 32, 128, 512]),
        "epilogues": rows(
            op=[f"fused_{name}_bf16" for name in epilogues],
            m=[16, 512, 4096],
            us=10.0,
            more=0.05,
            beyond_bytes=0.025,
        ),
        "host_time": rows(side=["ours", "cuBLASLt"], first_result_ms=2.0, call_us=4.0),
    }


def results_of(**rows_by_benchmark):
    runs = {name: Run(status="done", rows=rows) for name, rows in rows_by_benchmark.items()}
    return Results(card="a made-up H100", runs=runs)


def complete_results():
    return results_of(**all_rows())
