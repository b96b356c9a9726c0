"""The steps that no formula can say: they know of heads, of blocks, or of other rows.

Each takes the node of the running value and its options, and returns the new node.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace

from aotgemm.ir.draft import Draft
from aotgemm.ir.dtypes import FLOATS, FP8, LARGEST, Dtype
from aotgemm.ir.formula import FormulaError
from aotgemm.ir.operand import SCALE_BLOCK, Axis, Operand
from aotgemm.ir.program import A, D, Heads
from aotgemm.ir.steps import Use

HEAD_DIMS = (16, 32, 64, 128, 256)


def _integer(draft: Draft, name: str) -> int:
    return draft.add_operand(Operand(name, "integer", "int64"))


def _heads(draft: Draft, head_dim: int | None) -> Heads:
    """The first step that works on heads says their size, and adds their counts."""
    if draft.batching != "none":
        raise FormulaError("it needs 'batching: none'; give all sequences' tokens as rows")
    if draft.heads is None:
        if head_dim not in HEAD_DIMS:
            raise FormulaError(f"it needs a head_dim of {', '.join(map(str, HEAD_DIMS))}")
        draft.heads = Heads(head_dim, _integer(draft, "q_heads"))
        _integer(draft, "kv_heads")
    elif head_dim not in (None, draft.heads.dim):
        raise FormulaError(f"an earlier step has a head_dim of {draft.heads.dim}")
    return draft.heads


def _one_of(given: Dtype | None, default: Dtype, *choices: Dtype) -> Dtype:
    if given and given not in choices:
        raise FormulaError(f"its dtype can be {', '.join(choices)}")
    return given or default


def _row_of(length: int) -> tuple[Axis, Axis]:
    return Axis(), Axis(times=length)


def head_norm(
    draft: Draft, x: int, dtype: Dtype | None, head_dim: int | None = None, plus_one: bool = False
) -> int:
    graph, dim = draft.graph, _heads(draft, head_dim).dim
    own = _one_of(dtype, draft.default, *FLOATS)
    q, k = (
        draft.load(Operand(name, "per_head", own, own_axes=_row_of(dim)))
        for name in ("q_norm", "k_norm")
    )
    names = {
        "x": x,
        "weight": graph.add("by_head", q, k, k),
        "sumsq": graph.add("sum_across", graph.add("mul", x, x), width=dim),
        "eps": draft.load(Operand("head_eps", "scalar", "fp32")),
    }
    weight = "(weight + 1)" if plus_one else "weight"
    normed = graph.formula(f"x * rsqrt(sumsq * {1 / dim} + eps) * {weight}", names, False)
    return graph.add("by_head", normed, normed, x)


def rope(
    draft: Draft,
    x: int,
    dtype: Dtype | None,
    head_dim: int | None = None,
    rotary_dim: int | None = None,
    pairs: str = "half",
    index: Dtype = "int64",
) -> int:
    graph, heads = draft.graph, _heads(draft, head_dim)
    rotary_dim = rotary_dim or heads.dim
    if rotary_dim % 16 or rotary_dim > heads.dim:
        raise FormulaError(f"rotary_dim has to be a multiple of 16, up to {heads.dim}")
    draft.heads = replace(heads, rotary_dim=rotary_dim, interleaved=pairs == "interleaved")
    table = Operand(
        "cos",
        "table",
        _one_of(dtype, draft.default, *FLOATS),
        own_axes=(Axis("m"), Axis(times=rotary_dim // 2)),
        index=draft.add_operand(Operand("positions", "list", index)),
        row_count=_integer(draft, "table_rows"),
    )
    cos, sin = draft.load(table), draft.load(replace(table, name="sin"))
    turned = graph.add("fma", x, cos, graph.add("mul", graph.add("partner", x), sin))
    if rotary_dim < heads.dim:
        turned = graph.add("if_turned", turned, x)
    return graph.add("by_head", turned, turned, x)


def kv_cache(
    draft: Draft, x: int, dtype: Dtype | None, head_dim: int | None = None, index: Dtype = "int64"
) -> int:
    graph, dim = draft.graph, _heads(draft, head_dim).dim
    own = _one_of(dtype, draft.default, *FLOATS, *FP8)
    first, _ = (
        draft.add_operand(Operand(name, "cache", own, output=True, own_axes=_row_of(dim)))
        for name in ("k_cache", "v_cache")
    )
    draft.add_operand(Operand("slot_mapping", "list", index))
    _integer(draft, "block_size")
    _integer(draft, "blocks")
    stored = x
    if own in FP8:
        k, v = (draft.load(Operand(f"{name}_scale", "device_scalar", "fp32")) for name in "kv")
        stored = graph.add("mul", x, graph.add("rcp", graph.add("by_head", k, k, v)))
    graph.add("store_cache", stored, slot=first)
    return x


def quantize(draft: Draft, x: int, dtype: Dtype | None, scaling: str = "block") -> int:
    graph, own = draft.graph, _one_of(dtype, "e4m3", *LARGEST)
    if scaling == "tensor":
        scale = draft.load(Operand("d_scale", "device_scalar", "fp32"))
    elif draft.operands[D].index:
        raise FormulaError("block scales cannot be scattered; use 'scaling: tensor'")
    else:
        axes = Axis("m"), Axis("n", SCALE_BLOCK)
        slot = draft.add_operand(Operand("d_scale", "n_parts", "fp32", True, own_axes=axes))
        largest = graph.add("max_across", graph.add("abs", x), width=SCALE_BLOCK)
        scale = graph.formula(f"max(x * {1 / LARGEST[own]}, {2.0**-126})", {"x": largest}, False)
        graph.add("store_parts", scale, slot=slot)
    draft.operands[D] = replace(draft.operands[D], dtype=own)
    return graph.add("mul", x, graph.add("rcp", scale))


def _row_index(draft: Draft, name: str, dtype: Dtype | None) -> int:
    if draft.batching != "grouped":
        raise FormulaError("it needs 'batching: grouped'")
    if dtype:
        raise FormulaError("it has no dtype; its index is int32")
    return draft.add_operand(Operand(name, "list", "int32"))


def gather(draft: Draft, x: int, dtype: Dtype | None) -> int:
    index, count = _row_index(draft, "a_index", dtype), _integer(draft, "a_rows")
    for slot, operand in enumerate(draft.operands):
        if slot == A or (operand.scales == "a" and operand.kind != "device_scalar"):
            draft.operands[slot] = replace(operand, index=index, row_count=count)
    return x


def scatter(draft: Draft, x: int, dtype: Dtype | None) -> int:
    draft.operands[D] = replace(draft.operands[D], index=_row_index(draft, "d_index", dtype))
    return x


_ALL: tuple[Callable[..., int], ...] = (head_norm, rope, kv_cache, quantize, gather, scatter)
LAYER_STEPS = {function.__name__: function for function in _ALL}
MOVE_ROWS = ("gather", "scatter")  # they leave the values alone, and so may come before a gate


def apply(draft: Draft, use: Use, x: int) -> int:
    name = use.step.formula
    keys = list(inspect.signature(LAYER_STEPS[name]).parameters)[3:]
    given = [*use.options, *(["as"] if use.rename else []), *(["optional"] if use.optional else [])]
    for key in (key for key in given if key not in keys):
        raise FormulaError(f"{name} does not take '{key}'")
    return LAYER_STEPS[name](draft, x, use.dtype, **use.options)
