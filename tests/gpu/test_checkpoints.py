"""Packs each checkpoint format, and checks the weights that the ops make of it.

A is the identity matrix, so that D shows those weights.
"""

from dataclasses import replace

import gguf_samples
import numpy as np
import pytest
import stored_formats
import weight_formats
from stored_formats import CASES, IDS, K, N, assert_weights, checkpoint, expected

import aotgemm
from aotgemm.binding.checkpoint import TENSORS
from aotgemm.check import reference
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.gpu import Memory, gpu
from aotgemm.check.helpers.pack import packer_faults
from aotgemm.check.matrix import POISON, Matrix
from aotgemm.spec.dtype_entry import DtypeEntry

pytestmark = pytest.mark.gpu


def exposed(matrix, typestr):
    """Gives the matrix a `__cuda_array_interface__`, so that the Python API takes it."""
    interface = {"data": (matrix.address, False), "shape": matrix.shape, "typestr": typestr}
    matrix.__cuda_array_interface__ = interface
    return matrix


def uploaded(array):
    memory = Memory.holding(np.ascontiguousarray(array))
    memory.shape = array.shape
    return exposed(memory, array.dtype.str)


def tensors_of(part):
    """The tensors that a `Checkpoint` has, by name."""
    return {name: vars(part)[name] for name in TENSORS if vars(part)[name] is not None}


def group_size_of(dtype):
    return stored_formats.DTYPES[dtype].get("group_size", 32)


def on_gpu(part):
    return replace(part, **{name: uploaded(array) for name, array in tensors_of(part).items()})


def activations(shape, a):
    return exposed(Matrix(shape, a), "<f2" if a == "fp16" else "<V2")


def take(matrix):
    """Reads a matrix, and checks that nothing around it was written."""
    values = matrix.read()
    matrix.memory.fill(POISON, matrix.start, matrix.span)
    assert matrix.is_poison()
    return values


@pytest.fixture(scope="session")
def library(prepared):
    return aotgemm.load(prepared("formats"))


def products(library, name, x, w, n):
    """Yields each algo's fp32 product of x with the packed matrix w."""
    op = getattr(library, f"linear_{name}")
    d = exposed(Matrix((x.shape[0], n), "fp32"), "<f4")
    assert len(op.algos) == 3
    for algo in op.algos:
        op(x, w, d, algo=algo, stream=gpu().stream)
        yield take(d)


def room_to_pack(library, name, n, k, experts=1):
    size = getattr(library, f"packed_bytes_{name}")(n, k)
    return exposed(Matrix((experts, size), "int8"), "|u1")


def assert_within_verifys_bound(ops, name, got, x, weights):
    program = ops("formats")[f"formats_linear_{name}"].program
    assert first_wrong(got, reference.multiply(x, weights, program), "fp32") is None


@pytest.fixture(scope="session")
def unpacked(library):
    """A function that packs some parts. For each expert and algo, it yields the expert's number and
    the weights that the algo sees."""

    def run(dtype, a, parts, n=N, k=K, experts=1):
        name = f"{dtype}_{a}"
        stream = gpu().stream
        packed = room_to_pack(library, name, n, k, experts)
        pack = getattr(library, f"pack_{name}")
        pack(packed, *map(on_gpu, parts), k=k, experts=experts, stream=stream)
        identity = activations((k, k), a).fill(np.eye(k))
        for expert in range(experts):
            w = exposed(packed.view(0, range(expert, expert + 1)), "|u1")
            for product in products(library, name, identity, w, n):
                yield expert, product.T
        packed.memory.fill(POISON, packed.start, packed.span)
        assert packed.is_poison()

    return run


@pytest.mark.parametrize("keys", stored_formats.identity_groups()[0]["dtypes"], ids=str)
def test_a_weight_format_gives_its_reference(unpacked, keys):
    packing = DtypeEntry.model_validate({key: str(value) for key, value in keys.items()}).packing
    part, wanted = weight_formats.made_up(packing, N, K)
    dtype = keys["name"].removesuffix(f"_{keys['a']}")
    for _, got in unpacked(dtype, keys["a"], [part]):
        weight_formats.assert_decoded(got, wanted, packing)


@pytest.mark.parametrize("a", ["bf16", "fp16"])
@pytest.mark.parametrize(("sample", "dtype", "format", "fields"), CASES, ids=IDS)
def test_a_format(unpacked, sample, dtype, format, fields, a):
    whole = checkpoint(sample, format, fields)
    wanted = expected(sample, dtype, a)
    for _, got in unpacked(dtype, a, [whole]):
        assert_weights(got, wanted, dtype)

    # Now join the even rows, the odd rows and a run of eight. Take only the second half of K, as
    # one of two GPUs would.
    parts = [
        replace(whole, first_col=128, **rows)
        for rows in ({"row_step": 2}, {"first_row": 1, "row_step": 2}, {"first_row": 5, "rows": 8})
    ]
    joined = np.concatenate([wanted[0::2], wanted[1::2], wanted[5:13]])[:, 128:]
    for _, got in unpacked(dtype, a, parts, n=N + 8, k=128):
        assert_weights(got, joined, dtype)


@pytest.mark.parametrize(("sample", "dtype", "format", "fields"), CASES, ids=IDS)
def test_a_stack_of_experts(unpacked, sample, dtype, format, fields):
    """The first expert's codes and scales are all 0, and so are its weights."""
    part = checkpoint(sample, format, fields)
    stacks = {}
    for name, tensor in tensors_of(part).items():
        first = tensor if name in ("g_idx", "global_scale", "zeros") else 0 * tensor
        stacks[name] = np.stack([first, tensor])
    wanted = expected(sample, dtype, "bf16")
    for expert, got in unpacked(dtype, "bf16", [replace(part, **stacks)], experts=2):
        assert_weights(got, expert * wanted, dtype)


@pytest.mark.parametrize("a", ["bf16", "fp16"])
@pytest.mark.parametrize("source", ["real", "random"])
@pytest.mark.parametrize(("name", "dtype"), gguf_samples.EVERY_CASE)
def test_a_gguf_type_gives_what_the_gguf_library_reads(unpacked, name, dtype, source, a):
    sample = gguf_samples.sample(source, name)
    part = sample.checkpoint
    for _, got in unpacked(dtype, a, [part], n=part.n, k=part.k):
        gguf_samples.assert_weights(got, sample, a, group_size_of(dtype))


@pytest.mark.parametrize(("name", "dtype"), gguf_samples.SMALLEST)
def test_slices_of_a_stack_of_gguf_experts(unpacked, name, dtype):
    """The sample's 24 rows are two experts. The slice of K ends inside a group."""
    sample = gguf_samples.sample("real", name)
    stack = replace(sample.checkpoint, n=12, first_col=224, row_step=2)
    parts = [replace(stack, first_row=1), stack]
    rows = np.array([*range(1, 12, 2), *range(0, 12, 2)])
    for expert, got in unpacked(dtype, "bf16", parts, n=12, k=552, experts=2):
        wanted = sample.select(12 * expert + rows, slice(224, 224 + 552))
        gguf_samples.assert_weights(got, wanted, "bf16", group_size_of(dtype))


@pytest.mark.parametrize("a", ["bf16", "fp16"])
@pytest.mark.parametrize(("name", "dtype"), gguf_samples.SMALLEST)
def test_a_gguf_types_error_ratio(library, ops, name, dtype, a):
    """Prints each ratio, which `pytest -s` shows. A ratio varies from row to row, so the sample's
    blocks are taken as many short rows."""
    sample = gguf_samples.sample("real", name).with_k(256)
    part = sample.checkpoint
    dtype_name = f"{dtype}_{a}"
    packed = room_to_pack(library, dtype_name, part.n, part.k)
    getattr(library, f"pack_{dtype_name}")(packed, on_gpu(part), stream=gpu().stream)
    x = gguf_samples.activations(64, part.k, a)
    is_exact = np.array_equal(rounded(sample.weights, a), sample.weights)
    ratios = []
    for got in products(library, dtype_name, activations(x.shape, a).fill(x), packed, part.n):
        if is_exact:
            assert_within_verifys_bound(ops, dtype_name, got, x, sample.weights)
        else:
            error, error_of_rounding_once = gguf_samples.errors(got, x, sample, a)
            ratios.append(error / error_of_rounding_once)
    print(f"\nerror ratio of {name} in {a}:", "exact" if is_exact else f"{max(ratios):.2f}")
    assert all(ratio <= 5 for ratio in ratios)


@pytest.mark.parametrize("a", ["bf16", "fp16"])
@pytest.mark.parametrize(("first_col", "k"), [(0, K), (128, 128)], ids=["whole", "slice"])
@pytest.mark.parametrize(("sample", "dtype", "format", "fields"), stored_formats.ACT_ORDER_CASES)
def test_act_order_through_convert(library, ops, sample, dtype, format, fields, first_col, k, a):
    name = f"{dtype}_{a}"
    stream = gpu().stream
    whole = replace(checkpoint(sample, format, fields), first_col=first_col)
    parts = [on_gpu(replace(whole, rows=5)), on_gpu(replace(whole, first_row=5))]
    packed = room_to_pack(library, name, N, k)
    order = Matrix((1, k), "int32")
    order.__cuda_array_interface__ = {
        "data": (order.address, False),
        "shape": (k,),
        "typestr": "<i4",
    }
    getattr(library, f"pack_sorted_{name}")(packed, order, *parts, stream=stream)

    x = np.random.default_rng(0).standard_normal((37, K)).astype(np.float32)
    x_on_gpu = uploaded(x)
    converted = activations((len(x), k), a)
    getattr(library, f"to_{a}")(x_on_gpu, order, converted, stream=stream)

    # The reference keeps the checkpoint's own order. A slice has the columns of its groups.
    in_slice = whole.g_idx >= first_col // 64
    weights = rounded(stored_formats.exact_weights(sample), a) * in_slice
    for got in products(library, name, converted, packed, N):
        assert_within_verifys_bound(ops, name, got, rounded(x, a), weights)
    np.testing.assert_array_equal(
        take(order)[0], np.argsort(whole.g_idx, kind="stable")[first_col:]
    )


@pytest.mark.parametrize("a", ["bf16", "fp16"])
def test_each_mxfp4_weight_that_fits_comes_through(unpacked, a):
    part, wanted = stored_formats.mxfp4_weights_that_fit(a)
    for _, got in unpacked("mxfp4", a, [part]):
        assert_weights(got, wanted, "mxfp4")


def test_joined_nvfp4_matrices_keep_their_own_second_scales(unpacked):
    samples = {"modelopt_nvfp4": "nvfp4", "compressed_nvfp4": "nvfp4_divided"}
    parts = [checkpoint(sample, format, {}) for sample, format in samples.items()]
    wanted = np.concatenate([expected(sample, "nvfp4", "bf16") for sample in samples])
    for _, got in unpacked("nvfp4", "bf16", parts, n=2 * N):
        assert_weights(got, wanted, "nvfp4")


def test_what_only_the_tensors_show_to_be_wrong_becomes_nan(unpacked):
    shuffled = checkpoint("gptq_symmetric", "gptq", {})
    shuffled = replace(shuffled, g_idx=shuffled.g_idx[::-1])
    asymmetric = checkpoint("gptq_v1", "gptq", {"group_size": 64})
    for dtype, part in (("int4", shuffled), ("int4_32", asymmetric)):
        assert all(np.isnan(got).all() for _, got in unpacked(dtype, "bf16", [part]))


@pytest.mark.parametrize("dtype", stored_formats.DTYPES)
def test_packing_does_not_depend_on_the_parts(ops, dtype):
    library = ops("formats")[f"formats_linear_{dtype}_bf16"].library
    for a in ("bf16", "fp16"):
        assert list(packer_faults(library.helpers[f"formats_pack_{dtype}_{a}"])) == []
