"""Names the function NAME_pack_sorted_DTYPE, which a packer has if it reads GPTQ's act-order."""

from aotgemm.errors import warn
from aotgemm.ir.checkpoint import Format
from aotgemm.ir.names import kernel_symbols, library_symbols, op_symbols
from aotgemm.spec.model import Spec


def sorted_names(spec: Spec) -> dict[str, str]:
    """Maps the name of each packer that has a sorted function to that function's name.

    A spec may use such a name for something else, and it still has to build. The function is then
    left out.
    """
    taken = set(library_symbols(spec.name))
    taken.update(symbol for op in spec.ops for symbol in op_symbols(op.name))
    taken.update(symbol for helper in spec.helpers for symbol in helper.symbols)
    taken.update(symbol for kernel in spec.kernels for symbol in kernel_symbols(kernel.name))

    names = {}
    for helper in spec.helpers:
        if helper.kind != "pack":
            continue
        (packing,) = helper.options
        if Format.GPTQ not in packing.format.checkpoints:
            continue
        dtype_name = helper.name.removeprefix(f"{spec.name}_pack_")
        name = f"{spec.name}_pack_sorted_{dtype_name}"
        if name in taken:
            warn(
                f"{helper.where}: the C name {name} is already taken, so the dtype '{dtype_name}' "
                "has no function that packs act-order checkpoints"
            )
        else:
            names[helper.name] = name
    return names
