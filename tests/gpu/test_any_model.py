"""examples/any_model, linked statically to specs/any.yaml, gives right results in every format.

The matrices have real models' shapes. A quantized one is put together from random pieces of a
sample that the format's own library wrote, so its exact weights are that library's.
"""

from dataclasses import dataclass, field, replace

import fp8_weights
import gguf_samples
import numpy as np
import pytest
import stored_formats
from any_model import compile_program, line, ops_found, run_list

from aotgemm.check.bounds import NUMPY_TYPES, rounded, stored

pytestmark = pytest.mark.gpu

M = 33
LLAMA = (4096, 4096)  # N and K of Llama-3-8B's q and attn_out
LLAMA_KV = (1024, 4096)
QWEN3_EXPERT = (768, 2048)  # Qwen3-30B-A3B's gate and up
GPT_OSS_EXPERT = (2880, 2880)
GPT_OSS_GATE = "gate(min(gate,7.0)*sigmoid(1.702*min(gate,7.0))*(clamp(up,-7.0,7.0)+1))"
DEEPSEEK_V4_MLP = (2048, 4096)
DEEPSEEK_V4_GATE = "gate(silu(min(gate,10.0))*clamp(up,-10.0,10.0))"

PIECE_ROWS = 8  # whose zero points share a word
PIECE_COLS = 256
POISON = 0xFF  # which makes a NaN
GUARD_BYTES = 256


@dataclass
class Matrix:
    keys: dict  # of its line in the list
    tensors: dict
    exact: np.ndarray  # [N, K], or [experts, N, K] in a stack
    op_keys: dict = field(default_factory=dict)  # what it needs in the line `op`


def from_pieces(array, row_pieces, picks):
    """Cuts an array into `row_pieces` runs of rows, and lays those out as `picks` says."""
    pieces = array.reshape(row_pieces, array.shape[0] // row_pieces, -1)
    laid_out = pieces[picks].transpose(0, 2, 1, 3)
    return laid_out.reshape(picks.shape[0] * pieces.shape[1], -1)


def safetensors_matrix(random, shape, sample, format, symmetric=False, **keys):
    n, k = shape
    original = stored_formats.checkpoint(sample, format, {})
    row_pieces = stored_formats.N // PIECE_ROWS
    picks = random.integers(row_pieces, size=(n // PIECE_ROWS, k // PIECE_COLS))
    tensors = {}
    for name in ("codes", "scales") if symmetric else ("codes", "scales", "zeros"):
        array = getattr(original, name)
        if array is None:
            continue
        if format in ("GPTQ", "GPTQ_V2", "AWQ"):  # These have K as their first axis.
            tensors[name] = from_pieces(array.T, row_pieces, picks).T
        else:
            tensors[name] = from_pieces(array, row_pieces, picks)
    if original.global_scale is not None:
        tensors["global_scale"] = original.global_scale
    if keys.get("act_order"):
        first_groups = np.arange(0, k, PIECE_COLS, dtype=np.int32) // keys["group_size"]
        tensors["g_idx"] = (first_groups[:, None] + original.g_idx).astype(np.int32)
    if original.scales.dtype == np.float32:
        keys["scale_type"] = "fp32"
    exact = from_pieces(stored_formats.exact_weights(sample), row_pieces, picks)
    return Matrix({"format": format, **keys}, tensors, exact)


def gguf_matrix(random, shape, type_name):
    n, k = shape
    sample = gguf_samples.sample("real", type_name).with_k(PIECE_COLS if k % 256 == 0 else 32)
    pieces, piece_cols = sample.levels.shape
    picks = random.integers(pieces, size=(n, k // piece_cols))
    codes = from_pieces(sample.codes, pieces, picks)
    exact = from_pieces(sample.weights, pieces, picks)
    return Matrix({"format": f"GGUF_{type_name}"}, {"codes": codes}, exact)


def float_matrix(random, shape, stored_type, op_type, transposed=False):
    values = stored(random.standard_normal(shape, np.float32) / 32, stored_type)
    keys = {"type": stored_type, "transposed": int(transposed)}
    op_keys = dict.fromkeys(("a_type", "w_type", "d_type"), op_type)
    tensors = {"codes": values.T if transposed else values}
    return Matrix(keys, tensors, values.astype(np.float64), op_keys)


def fp8_matrix(random, shape, scaling):
    n, k = shape
    rows, cols = {"tensor": (n, k), "row": (1, k), "block": (128, 128)}[scaling]
    codes = stored(random.standard_normal(shape, np.float32) * 64, "e4m3")
    scales = (random.uniform(0.5, 2, (n // rows, k // cols)) / 2048).astype(np.float32)
    exact = codes.astype(np.float64) * scales.repeat(rows, 0).repeat(cols, 1)
    a_scaling = "block" if scaling == "block" else "row"
    op_keys = {"a_type": "e4m3", "w_type": "e4m3", "a_scaling": a_scaling, "w_scaling": scaling}
    return Matrix({}, {"codes": codes, "scales": scales}, exact, op_keys)


def for_fp8_activations(matrix):
    """Asks for e4m3 activations. That rounds int4 weights, so `exact` becomes the rounded ones.

    MXFP4 rounds only blocks that are 2^11 times smaller than their row's largest, which is far
    within the tolerance.
    """
    exact = matrix.exact
    if "MXFP4" not in matrix.keys["format"]:
        scales = matrix.tensors["scales"]
        scales = scales.T if matrix.keys["format"] == "GPTQ" else scales
        values = np.rint(exact / scales.repeat(matrix.keys["group_size"], axis=1))
        exact = fp8_weights.int4_weights(values, scales)
    return replace(matrix, exact=exact, op_keys={"a_type": "e4m3", "a_scaling": "row"})


def stack(experts):
    first = experts[0]
    tensors = {name: np.stack([one.tensors[name] for one in experts]) for name in first.tensors}
    return Matrix(first.keys, tensors, np.stack([one.exact for one in experts]), first.op_keys)


def safetensors(sample, format, **keys):
    return lambda random, shape: safetensors_matrix(random, shape, sample, format, **keys)


def gguf(type_name):
    return lambda random, shape: gguf_matrix(random, shape, type_name)


def floats(*types, **keys):
    return lambda random, shape: float_matrix(random, shape, *types, **keys)


def fp8(scaling):
    return lambda random, shape: fp8_matrix(random, shape, scaling)


def integers(sample, format, bits, group_size, **keys):
    return safetensors(sample, format, bits=bits, group_size=group_size, **keys)


def with_fp8(make):
    return lambda random, shape: for_fp8_activations(make(random, shape))


COMPRESSED = "COMPRESSED_TENSORS"
# Each format has the dtype that the program has to find, and a function that makes a matrix.
FORMATS = {
    "bf16": ("bf16", floats("bf16", "bf16")),
    "fp16": ("fp16", floats("fp16", "fp16")),
    "fp32": ("bf16", floats("fp32", "bf16")),
    "transposed": ("bf16", floats("bf16", "bf16", transposed=True)),
    "fp8_tensor": ("fp8_row", fp8("tensor")),
    "fp8_row": ("fp8_row", fp8("row")),
    "fp8_block": ("fp8_block", fp8("block")),
    "gptq_symmetric": ("int4_g128", integers("gptq_symmetric", "GPTQ", 4, 128, symmetric=True)),
    "gptq": ("int4_g32", integers("gptq_v1", "GPTQ", 4, 64)),
    "gptq_v2": ("int4_g32", integers("gptq_v2", "GPTQ_V2", 4, 64)),
    "gptq_8": ("int8", integers("gptq_8", "GPTQ", 8, 32)),
    "gptq_act_order": ("int4_g32", integers("desc_act", "GPTQ", 4, 64, act_order=1)),
    "awq": ("int4_g32", integers("awq", "AWQ", 4, 128)),
    "compressed": ("int4_g128", integers("compressed_symmetric", COMPRESSED, 4, 128)),
    "compressed_zeros": ("int4_g32", integers("compressed_zeros", COMPRESSED, 4, 64)),
    "compressed_8": ("int8", integers("compressed_8", COMPRESSED, 8, 128)),
    "nvfp4": ("nvfp4", safetensors("modelopt_nvfp4", "NVFP4")),
    "nvfp4_divided": ("nvfp4", safetensors("compressed_nvfp4", "NVFP4_DIVIDED")),
    "mxfp4": ("mxfp4", safetensors("gpt_oss_mxfp4", "MXFP4")),
    "Q3_K": ("int3", gguf("Q3_K")),
    **{name: ("int4_g32", gguf(name)) for name in ("Q4_0", "Q4_1", "Q4_K")},
    **{name: ("int5", gguf(name)) for name in ("Q5_0", "Q5_1", "Q5_K")},
    **{name: ("iq4", gguf(name)) for name in ("IQ4_NL", "IQ4_XS")},
    "Q6_K": ("int6", gguf("Q6_K")),
    "Q8_0": ("int8", gguf("Q8_0")),
    "gguf_mxfp4": ("mxfp4", gguf("MXFP4")),
}
FORMATS |= {
    "gptq_with_fp8": ("int4_fp8", with_fp8(FORMATS["gptq_symmetric"][1])),
    "compressed_with_fp8": ("int4_fp8", with_fp8(FORMATS["compressed"][1])),
    "mxfp4_with_fp8": ("mxfp4_fp8", with_fp8(FORMATS["mxfp4"][1])),
    "gguf_mxfp4_with_fp8": ("mxfp4_fp8", with_fp8(FORMATS["gguf_mxfp4"][1])),
}
WITH_FP8 = ["gptq_with_fp8", "mxfp4_with_fp8"]  # one format for each of those two dtypes


def activations(random, w):
    """Returns an x whose products with this matrix are near 1, where a gate is not flat.

    Every type of A holds it exactly. That includes FP8, as each block of 128 has FP8's largest
    value times a power of two, which becomes the quantizer's scale.
    """
    k = w.exact.shape[-1]
    x = rounded(random.standard_normal((M, k)) * 128, "e4m3")
    x[:, ::128] = 448
    row_norm = np.median(np.linalg.norm(w.exact, axis=-1))
    return x / 2.0 ** np.round(np.log2(128 * row_norm))


def product(x, exact):
    """Returns the product, and how far a right result may be from it.

    A kernel's weights are rounded up to three times to 8 bits, which leaves an error of about 2^-8
    of each. The signs of x are random, so those errors add up as a root of a sum of squares. The
    tolerance is 8 times that. For packed weights with FP8 activations, `exact` is already rounded,
    and the tolerance covers the sums, which keep about 14 bits.
    """
    return x @ exact.T, 2.0**-5 * np.sqrt(x**2 @ (exact**2).T)


def expert_of_each_row(experts):
    """As the program routes: the experts share the rows evenly."""
    offsets = np.arange(experts + 1) * M // experts
    return np.repeat(np.arange(experts), np.diff(offsets))


def grouped_product(x, exact):
    """The program gathers the rows of x from last to first."""
    experts = expert_of_each_row(len(exact))
    results = [product(x[::-1][experts == index], w) for index, w in enumerate(exact)]
    return tuple(np.concatenate(pieces) for pieces in zip(*results, strict=True))


def sigmoid(values):
    return 0.5 + 0.5 * np.tanh(values / 2)


def gated(activated, gate_tolerance, up, up_tolerance):
    """Neither activation here has a slope above 1.1."""
    activated_tolerance = 1.1 * gate_tolerance
    tolerance = activated_tolerance * (np.abs(up) + up_tolerance) + np.abs(activated) * up_tolerance
    return activated * up, tolerance


def swiglu(gate_product, up_product):
    gate, gate_tolerance = gate_product
    return gated(gate * sigmoid(gate), gate_tolerance, *up_product)


class Product:
    """One run of the program. `w` and `up` are lists of matrices to join."""

    def __init__(self, program, folder, w, up=()):
        self.program = program
        self.folder = folder
        self.n = sum(matrix.exact.shape[-2] for matrix in w)
        self.k = w[0].exact.shape[-1]
        self.op_keys = {"name": "test", "m": M, "k": self.k, **w[0].op_keys}
        self.dtype = self.op_keys.get("d_type", "bf16")
        self.file_count = 0
        self.lines = [self.weights_line("w", matrix) for matrix in w]
        self.lines += [self.weights_line("up", matrix) for matrix in up]

    def write(self, array):
        self.file_count += 1
        name = f"tensor_{self.file_count}.bin"
        (self.folder / name).write_bytes(np.ascontiguousarray(array).tobytes())
        return name

    def weights_line(self, keyword, matrix):
        files = {name: self.write(array) for name, array in matrix.tensors.items()}
        return line(keyword, {"n": matrix.exact.shape[-2], **matrix.keys, **files})

    def give(self, name, values):
        """Adds an operand in D's type, and returns its rounded values."""
        self.op_keys[name] = self.write(stored(values, self.dtype))
        return rounded(values, self.dtype)

    def check(self, op, expected, tolerance, **keys):
        y_name = self.write(np.full(M * self.n * 2 + GUARD_BYTES, POISON, np.uint8))
        op_line = line("op", self.op_keys | keys | {"y": y_name})
        done = run_list(self.program, self.folder, [*self.lines, op_line])
        assert done.returncode == 0, done.stderr
        assert ops_found(done) == [op]

        y_bytes = np.fromfile(self.folder / y_name, np.uint8)
        assert (y_bytes[-GUARD_BYTES:] == POISON).all()
        y = y_bytes[:-GUARD_BYTES].view(NUMPY_TYPES[self.dtype]).astype(np.float64)
        errors = np.abs(y.reshape(M, self.n) - expected)
        limits = tolerance + 2.0**-8 * (np.abs(expected) + tolerance)  # D is rounded too
        assert np.mean(limits < np.abs(expected) / 4) > 1 / 3, "the check is too lax"
        is_wrong = ~(errors <= limits)
        assert not is_wrong.any(), f"{is_wrong.sum()} are wrong, first {np.argwhere(is_wrong)[0]}"


@pytest.fixture(scope="module")
def program(prepared, tmp_path_factory):
    return compile_program(prepared("any"), tmp_path_factory.mktemp("any_model"))


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("format", FORMATS)
def test_a_product_with_bias_and_residual(program, tmp_path, random, format):
    dtype, make = FORMATS[format]
    w = make(random, LLAMA)
    run = Product(program, tmp_path, [w])
    expected, tolerance = product(run.give("x", activations(random, w)), w.exact)
    spread = np.median(np.abs(expected))
    expected += run.give("bias", random.standard_normal(run.n) * spread)
    expected += run.give("residual", random.standard_normal((M, run.n)) * spread)
    run.check(f"linear_{dtype}", expected, tolerance, steps="bias,residual")


def test_q_k_and_v_of_mixed_types_are_joined(program, tmp_path, random):
    shapes = {"Q4_K": LLAMA, "Q4_0": LLAMA_KV, "Q5_K": LLAMA_KV}
    parts = [gguf_matrix(random, shape, name) for name, shape in shapes.items()]
    run = Product(program, tmp_path, parts)
    x = run.give("x", activations(random, parts[0]))
    run.check("linear_int5", *product(x, np.concatenate([part.exact for part in parts])))


@pytest.mark.parametrize("format", ["bf16", "fp8_block", "gptq_act_order", "Q4_K", *WITH_FP8])
def test_swiglu(program, tmp_path, random, format):
    dtype, make = FORMATS[format]
    gate, up = make(random, QWEN3_EXPERT), make(random, QWEN3_EXPERT)
    run = Product(program, tmp_path, [gate], [up])
    x = run.give("x", activations(random, gate))
    expected, tolerance = swiglu(product(x, gate.exact), product(x, up.exact))
    run.check(f"swiglu_{dtype}", expected, tolerance, steps="swiglu")


@pytest.mark.parametrize(
    "format", ["bf16", "fp8_tensor", "fp8_block", "awq", "nvfp4", "Q6_K", *WITH_FP8]
)
def test_experts(program, tmp_path, random, format):
    dtype, make = FORMATS[format]
    gate, up = (stack([make(random, QWEN3_EXPERT) for _ in range(4)]) for _ in range(2))
    run = Product(program, tmp_path, [gate], [up])
    x = run.give("x", activations(random, gate))
    expected, tolerance = swiglu(grouped_product(x, gate.exact), grouped_product(x, up.exact))
    run.check(f"experts_swiglu_{dtype}", expected, tolerance, steps="gather,swiglu", experts=4)


@pytest.mark.parametrize("format", ["gguf_mxfp4", "gguf_mxfp4_with_fp8"])
def test_the_experts_of_gpt_oss(program, tmp_path, random, format):
    dtype, make = FORMATS[format]
    matrices = [stack([make(random, GPT_OSS_EXPERT) for _ in range(2)]) for _ in range(2)]
    run = Product(program, tmp_path, matrices[:1], matrices[1:])
    x = run.give("x", activations(random, matrices[0]))
    gate, gate_tolerance = grouped_product(x, matrices[0].exact)
    up, up_tolerance = grouped_product(x, matrices[1].exact)
    gate += run.give("bias", random.standard_normal((2, run.n)))[expert_of_each_row(2)]
    up += run.give("up_bias", random.standard_normal((2, run.n)))[expert_of_each_row(2)]

    capped = np.minimum(gate, 7)
    activated = capped * sigmoid(1.702 * capped)
    expected, tolerance = gated(activated, gate_tolerance, up.clip(-7, 7) + 1, up_tolerance)
    steps = f"gather,bias,{GPT_OSS_GATE}"
    run.check(f"experts_gpt_oss_{dtype}", expected, tolerance, steps=steps, experts=2)


def clamped_swiglu(gate_product, up_product):
    gate, gate_tolerance = gate_product
    up, up_tolerance = up_product
    assert (gate > 10).any() and (np.abs(up) > 10).any(), "the clamps change nothing"
    return swiglu((np.minimum(gate, 10), gate_tolerance), (up.clip(-10, 10), up_tolerance))


def test_the_shared_expert_of_deepseek_v4(program, tmp_path, random):
    gate, up = (fp8_matrix(random, DEEPSEEK_V4_MLP, "block") for _ in range(2))
    run = Product(program, tmp_path, [gate], [up])
    x = run.give("x", 8 * activations(random, gate))  # so that some products reach the clamps
    expected, tolerance = clamped_swiglu(product(x, gate.exact), product(x, up.exact))
    run.check("deepseek_v4_fp8_block", expected, tolerance, steps=DEEPSEEK_V4_GATE)


@pytest.mark.parametrize("format", ["fp8_block", "mxfp4", "mxfp4_with_fp8"])
def test_the_experts_of_deepseek_v4(program, tmp_path, random, format):
    dtype, make = FORMATS[format]
    gate, up = (stack([make(random, DEEPSEEK_V4_MLP) for _ in range(2)]) for _ in range(2))
    run = Product(program, tmp_path, [gate], [up])
    x = run.give("x", 8 * activations(random, gate))  # so that some products reach the clamps
    products = grouped_product(x, gate.exact), grouped_product(x, up.exact)
    expected, tolerance = clamped_swiglu(*products)
    steps = f"gather,{DEEPSEEK_V4_GATE}"
    run.check(f"experts_deepseek_v4_{dtype}", expected, tolerance, steps=steps, experts=2)
