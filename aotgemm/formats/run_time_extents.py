"""Gives the extents that depend on a helper's integer arguments, such as a list of m * top_k.

An operand's axes can depend only on one of the problem's sizes. So some helpers store operands with
placeholder axes, and each call fills them in. templates/runtime/helper_checks.c does that in C, and
this module does the same for Python.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from aotgemm.ir.operand import Axis, Operand

# For the helpers whose lists have an entry for each choice, the parameter that gives top_k.
_TOP_K_PARAMETERS = {"dynamic_route": "top_k", "dynamic_combine": "top_k", "sort_experts": "k"}

_ROPE_EXTENTS = {
    "q_norm": "the columns of the norm",
    "k_norm": "the columns of the norm",
    "cos": "table_rows,rotary_dim/2",
    "sin": "table_rows,rotary_dim/2",
}


def operands_of_call(
    kind: str, operands: Sequence[Operand], arguments: Mapping[str, Any]
) -> tuple[Operand, ...]:
    """Returns a helper's operands with the axes that they have in one call.

    `arguments` has the call's `k` and its integers, by name.
    """
    sized = []
    for operand in operands:
        if _counts_choices(kind, operand):
            choices = Axis("m", times=arguments[_TOP_K_PARAMETERS[kind]])
            axes = (Axis(), choices) if operand.kind == "list" else (choices, Axis("n"))
        elif kind == "rope" and operand.name in _ROPE_EXTENTS:
            axes = _rope_axes(operand.name, arguments)
        else:
            axes = operand.axes
        sized.append(replace(operand, own_axes=axes))
    return tuple(sized)


def extent_text(kind: str, operand: Operand) -> str | None:
    """Spells the operand's extent for a header, if that depends on a call's integers."""
    if _counts_choices(kind, operand):
        choices = f"m * {_TOP_K_PARAMETERS[kind]}"
        return choices if operand.kind == "list" else f"{choices},n"
    return _ROPE_EXTENTS.get(operand.name) if kind == "rope" else None


def _counts_choices(kind: str, operand: Operand) -> bool:
    is_list_of_choices = operand.kind == "list" and operand.name != "bias"
    return kind in _TOP_K_PARAMETERS and (is_list_of_choices or operand.name == "y")


def _rope_axes(name: str, arguments: Mapping[str, Any]) -> tuple[Axis, Axis]:
    if name in ("cos", "sin"):
        return Axis(times=arguments["table_rows"]), Axis(times=arguments["rotary_dim"] // 2)
    if arguments["norm_across_heads"]:
        heads = arguments["q_heads" if name == "q_norm" else "kv_heads"]
        return Axis(), Axis(times=heads * arguments["k"])
    return Axis(), Axis(times=arguments["norm_dim"] or arguments["k"])
