"""The Python form of the functions that are not ops: packers, other helpers and users' kernels.

`api.Library` binds the first two arguments of each wrapper, and the user passes the rest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from aotgemm.binding.arrays import Array
from aotgemm.binding.caller import ArrayArgument, Caller, refuse_pointer_arrays
from aotgemm.binding.calls import Strided, run_helper, run_pack
from aotgemm.binding.checkpoint import (
    TENSORS,
    Checkpoint,
    checked_part,
    format_of,
    rows_of,
    tensor_bytes,
)
from aotgemm.binding.helper_arrays import bind_arrays
from aotgemm.binding.library import Helper
from aotgemm.binding.scalars import SCALAR_CONVERTERS, as_integer
from aotgemm.errors import InputError
from aotgemm.ir.checkpoint import SCALE_TYPES, Format
from aotgemm.ir.operand import Shape
from aotgemm.ir.packing import Packing


def call_packer(
    caller: Caller,
    helper: Helper,
    packed: Any,
    /,
    *parts: Checkpoint,
    k: int | None = None,
    experts: int = 1,
    stream: int | None = None,
) -> None:
    """Packs the rows of `parts`, one part after the other, into the array `packed`.

    By default, `k` is the number of the first part's columns from its `first_col` on.
    """
    if not parts:
        raise InputError(f"{helper.name} takes the array to fill, and one or more Checkpoints")
    _pack(caller, helper, {"packed": packed}, parts, k, experts, stream)


def call_sorted_packer(
    caller: Caller,
    helper: Helper,
    packed: Any,
    order: Any,
    /,
    *parts: Checkpoint,
    k: int | None = None,
    experts: int = 1,
    stream: int | None = None,
) -> None:
    """Packs as `call_packer` does, with the columns sorted by their groups.

    It writes the checkpoint's column for each packed one into `order`, an array of k int32 values.
    """
    if not parts:
        raise InputError(
            f"{helper.sorted_name} takes the array to fill, an array for the order, and one or "
            "more Checkpoints"
        )
    _pack(caller, helper, {"packed": packed, "order": order}, parts, k, experts, stream)


def _pack(
    caller: Caller,
    helper: Helper,
    outputs: Mapping[str, Any],
    parts: Sequence[Checkpoint],
    k: int | None,
    experts: int,
    stream: int | None,
) -> None:
    """`outputs` has the array `packed`, and for the sorted function `order` too."""
    packed_operand = helper.operands[0]
    assert packed_operand.packing
    parts = [checked_part(f"parts[{index}]", part) for index, part in enumerate(parts)]
    k = as_integer("k", parts[0].k - parts[0].first_col if k is None else k)
    experts = as_integer("experts", experts)
    shape = Shape(m=1, n=sum(rows_of(part) for part in parts), k=k, batch=experts)

    arguments = {name: ArrayArgument(name, array) for name, array in outputs.items()}
    for index, part in enumerate(parts):
        for tensor, name in _tensor_names(part, index).items():
            arguments[name] = ArrayArgument(name, getattr(part, tensor))

    with caller.calling(arguments, stream) as (chosen_stream, arrays):
        parts_with_addresses = []
        scale_types = []
        for index, part in enumerate(parts):
            tensors = {tensor: arrays[name] for tensor, name in _tensor_names(part, index).items()}
            scale_type = tensors["scales"].dtype if "scales" in tensors else ""
            scale_types.append(scale_type)
            parts_with_addresses.append(
                _with_addresses(part, tensors, packed_operand.packing, scale_type, experts)
            )
        arrays["packed"].require_bytes(prod(packed_operand.extent(*shape)) * experts)
        address = arrays["packed"].address(written=True)
        order = _order_address(arrays["order"], k) if "order" in arrays else None
        status = run_pack(
            helper, chosen_stream, parts_with_addresses, scale_types, shape, address, order
        )
        caller.library.raise_on_error(status)


def _order_address(order: Array, k: int) -> int:
    if order.dtype != "int32":
        raise InputError(f"order has to be int32, and it is {order.dtype}")
    order.require_bytes(4 * k)
    return order.address(written=True)


def _tensor_names(part: Checkpoint, index: int) -> dict[str, str]:
    """Maps each tensor that the part has to its name in error messages."""
    present = [tensor for tensor in TENSORS if getattr(part, tensor) is not None]
    return {tensor: f"parts[{index}].{tensor}" for tensor in present}


def _with_addresses(
    part: Checkpoint, tensors: Mapping[str, Array], packing: Packing, scale_type: str, experts: int
) -> Checkpoint:
    """Checks the size of each tensor, and returns the part with addresses in place of arrays."""
    scale_bytes = 4 if scale_type == "fp32" else 2
    bytes_per_expert = tensor_bytes(part, packing, scale_bytes)
    addresses: dict[str, Any] = {}
    for tensor, array in tensors.items():
        if tensor in bytes_per_expert:
            array.require_bytes(bytes_per_expert[tensor] * experts)
            _check_tensor_type(part, tensor, array, scale_type)
            addresses[tensor] = array.address(written=False)
        elif prod(array.shape):
            raise InputError(f"{array.name} is given, and the format {part.format} has none")
        else:
            # An empty array can still have an address, which the kernel would read from.
            addresses[tensor] = None
    return replace(part, **addresses)


def _check_tensor_type(part: Checkpoint, tensor: str, array: Array, scale_type: str) -> None:
    """Refuses a tensor of the right size whose numbers the kernel would read as another type."""
    needed_types = {"g_idx": "int32", "global_scale": "fp32"}
    if format_of(part) == Format.PLAIN and scale_type in SCALE_TYPES:
        needed_types["zeros"] = scale_type
    needed = needed_types.get(tensor, array.dtype)
    # Raw bytes name no type, so they may stand for any. The same goes for the bits of bf16.
    is_raw = array.dtype.startswith(("void", "uint")) or (needed, array.dtype) == ("bf16", "int16")
    if array.dtype != needed and not is_raw:
        raise InputError(f"{array.name} has to be {needed}, and it is {array.dtype}")


def call_helper(
    caller: Caller,
    helper: Helper,
    /,
    *args: Any,
    head_dim: int | None = None,
    stream: int | None = None,
) -> None:
    """Takes the C function's operands in C's order. Its sizes come from the arrays' shapes."""
    refuse_pointer_arrays(helper.name, helper.operands)
    operand_names = [name for name in helper.parameters if name not in Shape._fields]
    if len(args) != len(operand_names):
        raise InputError(f"{helper.name} takes {', '.join(operand_names)}")
    args_by_name = dict(zip(operand_names, args, strict=True))
    values = [args_by_name[operand.name] for operand in helper.operands]

    arguments = {}
    for slot, operand in enumerate(helper.operands):
        if operand.passed_as in SCALAR_CONVERTERS:
            convert = SCALAR_CONVERTERS[operand.passed_as]
            values[slot] = convert(operand.name, values[slot])
        elif values[slot] is None and operand.optional:
            values[slot] = Strided()  # a null pointer
        else:
            arguments[slot] = ArrayArgument(operand.name, values[slot])

    with caller.calling(arguments, stream) as (chosen_stream, arrays):
        shape, values = bind_arrays(helper, values, arrays, head_dim)
        caller.library.raise_on_error(run_helper(helper, chosen_stream, shape, values))


def call_user_kernel(
    caller: Caller, name: str, /, *args: Any, stream: int | None = None, algo: int = 0
) -> None:
    """Takes the kernel's parameters, with an array or None for each pointer."""
    library = caller.library
    parameters = library.kernels[name]
    if len(args) != len(parameters):
        raise InputError(f"{name} takes {', '.join(parameter.name for parameter in parameters)}")
    pointer_indexes = [
        index for index, parameter in enumerate(parameters) if parameter.type.startswith("*")
    ]
    arguments = {
        index: ArrayArgument(parameters[index].name, args[index])
        for index in pointer_indexes
        if args[index] is not None
    }
    with caller.calling(arguments, stream) as (chosen_stream, arrays):
        values = list(args)
        for index in pointer_indexes:
            address = arrays[index].address(written=False) if index in arrays else 0
            values[index] = library.ffi.cast("void *", address)
        function = getattr(library.c, name)
        library.raise_on_error(function(library.ffi.cast("void *", chosen_stream), *values, algo))
