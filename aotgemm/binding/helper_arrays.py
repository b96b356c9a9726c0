"""Matches the arrays of a helper's Python call to its operands, and finds the call's sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from aotgemm.binding.arrays import Array
from aotgemm.binding.calls import Strided
from aotgemm.binding.library import Helper
from aotgemm.binding.scalars import as_integer
from aotgemm.binding.sizes import helper_shape
from aotgemm.errors import InputError
from aotgemm.formats.run_time_extents import operands_of_call
from aotgemm.ir.operand import Axis, Operand, Shape


def bind_arrays(
    helper: Helper, values: Sequence[Any], arrays: Mapping[int, Array], head_dim: int | None
) -> tuple[Shape, list[Any]]:
    """Returns the call's sizes, and `values` with an address and strides in each array's slot.

    `head_dim` is the K of the helper `rope`, which none of its arrays has to tell.
    """
    if helper.kind == "rope" and head_dim is None:
        raise InputError(f"{helper.name} needs the option head_dim")
    if helper.kind != "rope" and head_dim is not None:
        raise InputError(f"{helper.name} has no option head_dim")
    # A matrix that is read through an index may have any number of rows, so it tells no size.
    telling = {slot: array for slot, array in arrays.items() if not helper.operands[slot].index}
    shape = helper_shape(helper.operands, telling)
    if head_dim is not None:
        shape = shape._replace(k=as_integer("head_dim", head_dim))

    names = [operand.name for operand in helper.operands]
    arguments = dict(zip(names, values, strict=True)) | {"k": shape.k}
    operands = operands_of_call(helper.kind, helper.operands, arguments)
    bound = list(values)
    for slot, array in arrays.items():
        if operands[slot].kind == "cache":
            bound[slot] = _as_cache(array, operands[slot], arguments)
        else:
            bound[slot] = array.as_operand(operands[slot], shape, batched=False)
    return shape, bound


def _as_cache(array: Array, operand: Operand, arguments: Mapping[str, Any]) -> Strided:
    sized = replace(operand, own_axes=(Axis(), Axis(times=arguments["k"])))
    cache = array.as_cache(sized, heads=arguments["kv_heads"])
    blocks = array.shape[0] if len(array.shape) == 4 else 1
    block_size = array.shape[-3]
    if (blocks, block_size) != (arguments["blocks"], arguments["block_size"]):
        raise InputError(
            f"{array.name} has {blocks} blocks of {block_size} tokens, which are not the "
            "arguments blocks and block_size"
        )
    return cache
