"""The epilogue steps that cannot be written as a formula of one element of D.

They work on attention heads or on blocks of columns, or they move whole rows. Each is a function
that takes `x`, the node of the running value, and returns the node of the new running value. Its
keyword-only parameters are the options that a spec may give that step.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace

from aotgemm.ir.dtypes import FLOATS, FP8, LARGEST, Dtype
from aotgemm.ir.formula import FormulaError
from aotgemm.ir.microscaling import MICROSCALINGS, Microscaling
from aotgemm.ir.nodes import NodeKind
from aotgemm.ir.operand import SCALE_BLOCK, Axis, Operand
from aotgemm.ir.program import A, D, Heads
from aotgemm.ir.program_builder import ProgramBuilder
from aotgemm.ir.steps import StepUse

HEAD_DIMS = (16, 32, 64, 128, 256)

_SMALLEST_NORMAL_FP32 = 2.0**-126


def _add_integer(builder: ProgramBuilder, name: str) -> int:
    return builder.add_operand(Operand(name, "integer", "int64"))


def _declare_heads(builder: ProgramBuilder, head_dim: int | None) -> Heads:
    """The first step that works on heads gives their size, and adds the fields that count them.

    A later step may repeat that size or leave it out.
    """
    if builder.batching != "none":
        raise FormulaError("it needs 'batching: none'; give all sequences' tokens as rows")
    if builder.heads is None:
        if head_dim not in HEAD_DIMS:
            raise FormulaError(f"it needs a head_dim of {', '.join(map(str, HEAD_DIMS))}")
        q_heads_slot = _add_integer(builder, "q_heads")
        _add_integer(builder, "kv_heads")
        builder.heads = Heads(dim=head_dim, counts=q_heads_slot)
    elif head_dim not in (None, builder.heads.dim):
        raise FormulaError(f"an earlier step has a head_dim of {builder.heads.dim}")
    return builder.heads


def _choose_dtype(given: Dtype | None, default: Dtype, choices: tuple[Dtype, ...]) -> Dtype:
    if given and given not in choices:
        raise FormulaError(f"its dtype can be {', '.join(choices)}")
    return given or default


def _axes_of_one_row(length: int) -> tuple[Axis, Axis]:
    return Axis(), Axis(times=length)


def head_norm(
    builder: ProgramBuilder,
    x: int,
    dtype: Dtype | None,
    *,
    head_dim: int | None = None,
    plus_one: bool = False,
) -> int:
    """Applies RMSNorm to each head of q and k. The heads of v stay as they are."""
    graph = builder.graph
    head_dim = _declare_heads(builder, head_dim).dim
    weight_dtype = _choose_dtype(dtype, builder.default_dtype, FLOATS)
    axes = _axes_of_one_row(head_dim)
    q_weight = builder.add_and_load(Operand("q_norm", "per_head", weight_dtype, own_axes=axes))
    k_weight = builder.add_and_load(Operand("k_norm", "per_head", weight_dtype, own_axes=axes))
    variables = {
        "x": x,
        "weight": graph.add(NodeKind.BY_HEAD, q_weight, k_weight, k_weight),
        "sumsq": graph.add(NodeKind.SUM_ACROSS, graph.add(NodeKind.MUL, x, x), width=head_dim),
        "eps": builder.add_and_load(Operand("head_eps", "scalar", "fp32")),
    }
    weight = "(weight + 1)" if plus_one else "weight"
    formula = f"x * rsqrt(sumsq * {1 / head_dim} + eps) * {weight}"
    normalized = graph.add_formula(formula, variables, from_spec=False)
    return graph.add(NodeKind.BY_HEAD, normalized, normalized, x)


def rope(
    builder: ProgramBuilder,
    x: int,
    dtype: Dtype | None,
    *,
    head_dim: int | None = None,
    rotary_dim: int | None = None,
    pairs: str = "half",
    index: Dtype = "int64",
) -> int:
    """Rotates the first `rotary_dim` columns of each head of q and k by the token's position."""
    graph = builder.graph
    heads = _declare_heads(builder, head_dim)
    rotary_dim = rotary_dim or heads.dim
    if rotary_dim % 16 or rotary_dim > heads.dim:
        raise FormulaError(f"rotary_dim has to be a multiple of 16, up to {heads.dim}")
    builder.heads = replace(heads, rotary_dim=rotary_dim, interleaved=pairs == "interleaved")

    table_dtype = _choose_dtype(dtype, builder.default_dtype, FLOATS)
    positions_slot = builder.add_operand(Operand("positions", "list", index))
    table_rows_slot = _add_integer(builder, "table_rows")
    cos_table = Operand(
        "cos",
        "table",
        table_dtype,
        own_axes=(Axis("m"), Axis(times=rotary_dim // 2)),
        index=positions_slot,
        row_count=table_rows_slot,
    )
    cos = builder.add_and_load(cos_table)
    sin = builder.add_and_load(replace(cos_table, name="sin"))

    partner = graph.add(NodeKind.PARTNER, x)
    rotated = graph.add(NodeKind.FMA, x, cos, graph.add(NodeKind.MUL, partner, sin))
    if rotary_dim < heads.dim:
        rotated = graph.add(NodeKind.IF_ROTATED, rotated, x)
    return graph.add(NodeKind.BY_HEAD, rotated, rotated, x)


def kv_cache(
    builder: ProgramBuilder,
    x: int,
    dtype: Dtype | None,
    *,
    head_dim: int | None = None,
    index: Dtype = "int64",
) -> int:
    """Writes the heads of k and v to a paged cache. An FP8 cache gets them divided by a scale."""
    graph = builder.graph
    head_dim = _declare_heads(builder, head_dim).dim
    cache_dtype = _choose_dtype(dtype, builder.default_dtype, (*FLOATS, *FP8))

    # The node names only the first of these five slots, so their order is that of `CacheSlots`.
    k_cache = Operand(
        "k_cache", "cache", cache_dtype, output=True, own_axes=_axes_of_one_row(head_dim)
    )
    first_slot = builder.add_operand(k_cache)
    builder.add_operand(replace(k_cache, name="v_cache"))
    builder.add_operand(Operand("slot_mapping", "list", index))
    _add_integer(builder, "block_size")
    _add_integer(builder, "blocks")

    stored = x
    if cache_dtype in FP8:
        k_scale = builder.add_and_load(Operand("k_scale", "device_scalar", "fp32"))
        v_scale = builder.add_and_load(Operand("v_scale", "device_scalar", "fp32"))
        scale = graph.add(NodeKind.BY_HEAD, k_scale, k_scale, v_scale)
        stored = graph.add(NodeKind.MUL, x, graph.add(NodeKind.RCP, scale))
    graph.add(NodeKind.STORE_CACHE, stored, slot=first_slot)
    return x


def quantize(
    builder: ProgramBuilder, x: int, dtype: Dtype | None, *, scaling: str = "block"
) -> int:
    """Gives D an 8-bit or microscaled type. A tensor scale is an input, and block scales are an
    output."""
    quantized_dtype = _choose_dtype(dtype, "e4m3", (*LARGEST, *MICROSCALINGS))
    if quantized_dtype in MICROSCALINGS:
        if scaling != "block":
            raise FormulaError(f"{quantized_dtype} always has block scales; leave 'scaling' out")
        _store_microscaled(builder, x, MICROSCALINGS[quantized_dtype])
        return x
    if scaling == "tensor":
        scale = builder.add_and_load(Operand("d_scale", "device_scalar", "fp32"))
    elif builder.operands[D].index:
        raise FormulaError("block scales cannot be scattered; use 'scaling: tensor'")
    else:
        scale = _add_block_scales(builder, x, quantized_dtype)
    builder.operands[D] = replace(builder.operands[D], dtype=quantized_dtype)
    return builder.graph.add(NodeKind.MUL, x, builder.graph.add(NodeKind.RCP, scale))


def _store_microscaled(builder: ProgramBuilder, x: int, d_type: Microscaling) -> None:
    d = builder.operands[D]
    if d.index:
        raise FormulaError(f"the scales of {d_type.name} cannot be scattered")
    builder.operands[D] = replace(d, dtype=d_type.name, own_axes=d_type.code_axes("n"))
    slot = builder.add_operand(d_type.scales_operand("d_scale", "n", output=True))
    inputs = [x]
    if d_type.has_global_scale:
        inputs.append(builder.add_and_load(Operand("d_global_scale", "device_scalar", "fp32")))
    builder.graph.add(NodeKind.STORE_MICROSCALED, *inputs, slot=slot, width=d_type.block)


def _add_block_scales(builder: ProgramBuilder, x: int, quantized_dtype: Dtype) -> int:
    """Computes and stores a scale for each block of columns, and returns the scale's node."""
    graph = builder.graph
    axes = Axis("m"), Axis("n", per=SCALE_BLOCK)
    slot = builder.add_operand(Operand("d_scale", "n_parts", "fp32", output=True, own_axes=axes))
    absmax = graph.add(NodeKind.MAX_ACROSS, graph.add(NodeKind.ABS, x), width=SCALE_BLOCK)
    # The lower bound keeps the scale's reciprocal finite in a block of zeros.
    formula = f"max(absmax * {1 / LARGEST[quantized_dtype]}, {_SMALLEST_NORMAL_FP32})"
    scale = graph.add_formula(formula, {"absmax": absmax}, from_spec=False)
    graph.add(NodeKind.STORE_PARTS, scale, slot=slot)
    return scale


def _add_row_index(builder: ProgramBuilder, name: str, dtype: Dtype | None) -> int:
    if builder.batching != "grouped":
        raise FormulaError("it needs 'batching: grouped'")
    if dtype:
        raise FormulaError("it has no dtype; its index is int32")
    return builder.add_operand(Operand(name, "list", "int32"))


def gather(builder: ProgramBuilder, x: int, dtype: Dtype | None) -> int:
    """Reads the rows of A, and of A's row or block scales, through an index."""
    index_slot = _add_row_index(builder, "a_index", dtype)
    row_count_slot = _add_integer(builder, "a_rows")
    for slot, operand in enumerate(builder.operands):
        scales_rows_of_a = operand.scales == "a" and operand.kind != "device_scalar"
        if slot == A or scales_rows_of_a:
            builder.operands[slot] = replace(operand, index=index_slot, row_count=row_count_slot)
    return x


def scatter(builder: ProgramBuilder, x: int, dtype: Dtype | None) -> int:
    """Writes the rows of D through an index."""
    index_slot = _add_row_index(builder, "d_index", dtype)
    builder.operands[D] = replace(builder.operands[D], index=index_slot)
    return x


LAYER_STEPS: dict[str, Callable[..., int]] = {
    "head_norm": head_norm,
    "rope": rope,
    "kv_cache": kv_cache,
    "quantize": quantize,
    "gather": gather,
    "scatter": scatter,
}

# These only move rows and leave the values alone.
ALLOWED_BEFORE_GATE = ("gather", "scatter")


def apply(builder: ProgramBuilder, use: StepUse, x: int) -> int:
    """Adds the layer step that `use` names, after checking that it takes the keys given."""
    name = use.step.layer_step_name
    function = LAYER_STEPS[name]
    parameters = inspect.signature(function).parameters.values()
    accepted_keys = [
        parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY
    ]
    given_keys = list(use.options)
    if use.rename:
        given_keys.append("as")
    if use.optional:
        given_keys.append("optional")
    for key in given_keys:
        if key not in accepted_keys:
            raise FormulaError(f"{name} does not take '{key}'")
    return function(builder, x, use.dtype, **use.options)
