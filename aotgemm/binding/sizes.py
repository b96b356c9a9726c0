"""A call's sizes, as its arrays' shapes give them."""

from collections.abc import Mapping
from math import prod

from aotgemm.binding.arrays import Array
from aotgemm.errors import InputError
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import A, CacheSlots, D, Program, W


def of_op(program: Program, arrays: Mapping[int, Array], n: int | None) -> Shape:
    m, k = arrays[A].matrix_shape()
    if (index := program.operands[A].index) and index in arrays:
        m = prod(arrays[index].shape)
    batches = {slot: array.shape[0] for slot, array in arrays.items() if len(array.shape) == 3}
    if not program.packing:
        n = arrays[W].matrix_shape()[0]
    else:
        if n is None and D not in arrays:
            raise InputError("without d, packed weights need the option n")
        n = arrays[D].matrix_shape()[1] if n is None else n
        size = prod(program.operands[W].extent(m, n, k))
        batches[W] = max(1, arrays[W].contiguous_bytes // max(1, size))
    if program.grouped:
        return Shape(m, n, k, batches.get(W, 1))
    batch = max(batches.get(slot, 1) for slot in (A, W, D))
    return Shape(m, n, k, batch if program.batching == "strided" else 1)


def counts(program: Program, arrays: Mapping[int, Array]) -> dict[int, int]:
    """The integer fields that only count an array's rows or blocks, by slot."""
    found: dict[int, int] = {}
    for slot, array in arrays.items():
        if slot >= 0 and (count := program.operands[slot].row_count) and count not in found:
            found[count] = array.matrix_shape()[0]
    for first in program.slots("cache")[:1]:
        own = CacheSlots.starting_at(first)
        shapes = {(1, 1, 1, 1, *arrays[slot].shape)[-4:-2] for slot in own[:2] if slot in arrays}
        if len(shapes) > 1:
            raise InputError("k_cache and v_cache differ in their blocks or their block_size")
        found[own.blocks], found[own.block_size] = shapes.pop() if shapes else (0, 0)
    return found


def of_helper(operands: tuple[Operand, ...], arrays: Mapping[int, Array]) -> Shape:
    """Each comes from the first matrix that has it as an axis, and the batch from the offsets."""
    sizes: dict[str, int] = {}
    for slot, array in arrays.items():
        operand = operands[slot]
        if operand.kind == "offsets":
            sizes.setdefault("batch", prod(array.shape) - 1)
        elif operand.kind in ("activation", "matrix"):
            for axis, length in zip(operand.axes, array.matrix_shape(exactly=True), strict=True):
                if axis.dim:
                    sizes.setdefault(axis.dim, length // axis.times)
    return Shape(1, 1, 1)._replace(**sizes)
