"""Lists the suite's benchmarks, and the libraries that they time."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from string import Formatter


@dataclass(frozen=True)
class Library:
    """Says how to build one library.

    spec       a spec's path from the repository's root, or None for the spec that `init` writes
    without    keys to remove from the spec
    changes    keys to replace in it
    program    a C program to compile beside the library, with its header
    """

    spec: str | None
    without: tuple[str, ...] = ()
    changes: Mapping[str, object] = field(default_factory=dict)
    program: str | None = None


HOPPER_ONLY = {"archs": ["sm_90"]}
LIBRARIES = {
    "llm": Library("specs/llm.yaml", program="benchmarks/host_time.c"),
    "llm_untuned": Library(
        "specs/llm.yaml", without=("tuning",), changes=HOPPER_ONLY | {"dtypes": ["bf16"]}
    ),
    "kn": Library("benchmarks/mk_kn.yaml"),
    "peers": Library("benchmarks/peers.yaml"),
    "fp8": Library("specs/fp8.yaml"),
    "w4": Library("specs/w4.yaml"),
    "narrow": Library("benchmarks/narrow.yaml"),
    "four_bit": Library("benchmarks/four_bit.yaml"),
    "gguf": Library("benchmarks/gguf_types.yaml"),
    "any": Library("specs/any.yaml", without=("ptx",), changes=HOPPER_ONLY),
    "init": Library(None, without=("ptx",)),
    "routing": Library("benchmarks/routing.yaml"),
    "layer": Library("specs/layer.yaml"),
    "layer_untuned": Library("specs/layer.yaml", without=("tuning", "groups", "helpers")),
    "layer_int4": Library("benchmarks/layer_int4.yaml"),
    "unfused": Library("benchmarks/unfused.yaml"),
    "moe": Library("specs/moe.yaml"),
    "portable": Library("benchmarks/portable.yaml"),
    "portable_untuned": Library("benchmarks/portable.yaml", without=("tuning",)),
    "aotblas": Library("specs/cublas.yaml"),
    "fused": Library("benchmarks/epilogues.yaml"),
}


@dataclass(frozen=True)
class GivenPath:
    """A file or a folder that the user gives, with the option of the same name.

    meaning  the option's help
    files    for a folder, a glob for those of its files that a run's digest covers
    """

    meaning: str
    files: str = "*"


PATHS = {
    "vllm_ops": GivenPath("vllm/_C_stable_libtorch.abi3.so, from the wheel of vLLM 0.26.0."),
    "baseline": GivenPath(
        "An earlier build of benchmarks/four_bit.yaml's op linear_int4, to race too.", "lib/*.so"
    ),
    "llama_ours": GivenPath("The bin folder of llama.cpp, built with GGML_AOTGEMM."),
    "llama_plain": GivenPath("The bin folder of llama.cpp, built without it."),
    "llama_cublas": GivenPath("The bin folder of llama.cpp, built with GGML_CUDA_FORCE_CUBLAS."),
    "real_cublas": GivenPath("A folder with the real libcublas.", "libcublas*.so*"),
}


def placeholders(text: str) -> list[str]:
    return [name for _, name, _, _ in Formatter().parse(text) if name]


@dataclass(frozen=True)
class Benchmark:
    """One process of the suite.

    command   a script in benchmarks/ and its arguments. In them, {NAME} stands for the folder of a
              library, for one of PATHS, for `seed`, or for `scratch`, which is an empty folder
    modules   the Python modules that it needs, beyond those of `aotgemm bench`
    seconds   its time limit
    optional  further arguments, which it gets if their paths were given
    peers     what its option --without can leave out, while another peer remains to give a ratio
    """

    command: str
    modules: tuple[str, ...] = ()
    seconds: float = 300
    optional: str = ""
    peers: tuple[str, ...] = ()

    @property
    def libraries(self) -> list[str]:
        return [name for name in dict.fromkeys(placeholders(self.command)) if name in LIBRARIES]

    @property
    def paths(self) -> list[str]:
        return [name for name in dict.fromkeys(placeholders(self.command)) if name in PATHS]

    def command_given(self, names: Collection[str]) -> str:
        """Returns the command, with the optional arguments if `names` has all their paths."""
        if all(name in names for name in placeholders(self.optional)):
            return f"{self.command} {self.optional}"
        return self.command

    def words(self, values: Mapping[str, object], without: Collection[str] = ()) -> list[str]:
        """Returns the command's words, with a value in the place of each {NAME}."""
        words = [word.format(**values) for word in shlex.split(self.command_given(values))]
        return words + [f"--without={peer}" for peer in self.peers if peer in without]


TORCH = ("torch",)
HUMMING = ("torch", "humming")
LAYER = ("torch", "triton")
LLAMA = (
    "recorded_bench.py {llm} --op llm_linear_bf16"
    " --nk 6144 4096 --nk 4096 4096 --nk 28672 4096 --nk 4096 14336"
)
PORTABLE = "recorded_bench.py {portable} --static-weights"
PORTABLE_UNTUNED = "recorded_bench.py {portable_untuned} --static-weights"
M_UP_TO_64 = "-m 1 -m 16 -m 32 -m 64"
RANDOM_BF16 = "--suite bf16 --no-best-algo --seed {seed}"


def _experts(weights: str, activations: str) -> Benchmark:
    return Benchmark(
        f"four_bit_experts.py {{four_bit}} --weights {weights} --activations {activations}",
        HUMMING,
        peers=("humming_contiguous", "humming_indexed"),
    )


# A full run takes them in this order.
BENCHMARKS = {
    "llama": Benchmark(f"{LLAMA} --static-weights"),
    "llama_no_flag": Benchmark(LLAMA),
    "llama_invariant": Benchmark(f"{LLAMA} --batch-invariant"),
    "llama_apart": Benchmark(f"{LLAMA} --static-weights --apart"),
    "llama_kn": Benchmark("recorded_bench.py {kn}"),
    "swiglu": Benchmark("recorded_bench.py {llm} --op llm_swiglu_bf16"),
    "shapes_bf16": Benchmark("any_shape.py {llm} --suite bf16", TORCH, seconds=540),
    "shapes_fp8": Benchmark("any_shape.py {peers} --suite fp8", TORCH),
    "shapes_rare": Benchmark(
        "any_shape.py {llm} {peers} --suite unaligned --suite tf32 --suite fp32 --suite int8", TORCH
    ),
    "shapes_middle_m": Benchmark(
        f"any_shape.py {{llm_untuned}} {RANDOM_BF16} --count 300 --m-range 129 2000",
        TORCH,
        seconds=540,
    ),
    "fp8": Benchmark("torch_peers.py {fp8} fp8_linear_*", TORCH),
    "fp8_deep_gemm": Benchmark("deep_gemm_peer.py {peers}", ("torch", "deep_gemm"), seconds=540),
    "fp8_quantizers": Benchmark("quantize.py {fp8}"),
    "w4": Benchmark("quantized_peers.py {w4} {narrow} {vllm_ops}", HUMMING, seconds=540),
    "w4_random": Benchmark(
        "random_int4.py {four_bit} {vllm_ops} --seed {seed}",
        HUMMING,
        seconds=540,
        optional="--baseline {baseline}",
        peers=("marlin", "machete", "humming"),
    ),
    "w4_pack": Benchmark("pack.py {w4}", TORCH),
    "w8": Benchmark(
        "recorded_bench.py {narrow} --static-weights -m 1 -m 16 -m 1024 -m 4096"
        " --op *_int8 --op *_e4m3 --op *_packed --op *_block"
    ),
    "w4a8_int4": Benchmark(
        "fp8_activations.py {four_bit} --weights int4 --vllm-ops {vllm_ops}",
        HUMMING,
        peers=("cutlass", "humming"),
    ),
    "w4a8_mxfp4": Benchmark("fp8_activations.py {four_bit} --weights mxfp4", HUMMING),
    "experts_int4_fp8": _experts("int4", "fp8"),
    "experts_mxfp4_fp8": _experts("mxfp4", "fp8"),
    "experts_int4_bf16": _experts("int4", "bf16"),
    "experts_mxfp4_bf16": _experts("mxfp4", "bf16"),
    "gguf_types": Benchmark("gguf_types.py {gguf}"),
    "any_library": Benchmark("any_library.py {any} {init}"),
    "any_routing": Benchmark("routing.py {routing}"),
    "layer_bf16": Benchmark("layer.py bf16 {llm} {layer}", LAYER),
    "layer_int4": Benchmark("layer.py int4 {w4} -m 1 -m 16 -m 64 -m 2048", LAYER),
    "layer_untuned_bf16": Benchmark(
        "layer.py bf16 {llm_untuned} {layer_untuned} --with-workspace"
        " -m 1 -m 5 -m 16 -m 512 -m 1300 -m 2048 -m 8192",
        LAYER,
    ),
    "layer_untuned_int4": Benchmark(
        "layer.py int4 {layer_int4} --with-workspace -m 1 -m 5 -m 16", LAYER
    ),
    "layer_between_gemms": Benchmark("between_gemms.py {layer} {unfused}", TORCH),
    "groups": Benchmark("torch_peers.py {moe} moe_linear_bf16", TORCH),
    "triton_tma": Benchmark(f"{PORTABLE} --op portable_linear_bf16"),
    "triton_tma_apart": Benchmark(f"{PORTABLE} --op portable_linear_bf16 --apart"),
    "triton_tma_untuned": Benchmark(
        f"{PORTABLE_UNTUNED} --op portable_linear_bf16 {M_UP_TO_64} -m 128 -m 256"
    ),
    "triton_ptx": Benchmark(f"{PORTABLE} --op portable_ptx_bf16 {M_UP_TO_64}"),
    "triton_ptx_apart": Benchmark(f"{PORTABLE} --op portable_ptx_bf16 {M_UP_TO_64} --apart"),
    "triton_ptx_untuned": Benchmark(f"{PORTABLE_UNTUNED} --op portable_ptx_bf16 {M_UP_TO_64}"),
    "triton_int4": Benchmark("marlin_peer.py {portable} {vllm_ops}", TORCH),
    "triton_random": Benchmark(
        f"any_shape.py {{portable_untuned}} --op portable_linear_bf16 {RANDOM_BF16} --count 100",
        TORCH,
    ),
    "llama_cpp": Benchmark(
        "llama_cpp_quantized.py --ours {llama_ours} --plain {llama_plain}"
        " --model-folder build/models --results {scratch}/llama_cpp.jsonl",
        ("gguf",),
        seconds=900,
        optional="--cublas {llama_cublas}",
    ),
    "standin_llama_cpp": Benchmark(
        "llama_cpp.py {llama_plain}/llama-bench {real_cublas} {aotblas}/cublas", ("gguf",)
    ),
    "standin_transformers": Benchmark(
        "eager_models.py {aotblas}/cublas/libaotblas_preload.so", ("torch", "transformers")
    ),
    "epilogues": Benchmark("epilogues.py {fused}"),
    "host_time": Benchmark("host_time.py {llm}/host_time {llm}/lib/libllm.so"),
}
PEERS = sorted({peer for benchmark in BENCHMARKS.values() for peer in benchmark.peers})
