"""Works out a call's sizes from the shapes of its arrays, so that the user need not pass them.

In each function, `arrays` maps an operand's slot to its array, and lacks the null operands.
"""

from collections.abc import Mapping
from math import prod

from aotgemm.binding.arrays import Array
from aotgemm.errors import InputError
from aotgemm.ir.microscaling import codes_in_element
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import A, CacheSlots, D, Program, W


def op_shape(program: Program, arrays: Mapping[int, Array], given_n: int | None) -> Shape:
    """Returns M, N, K and the batch. `given_n` is the user's option `n`, for packed weights."""
    m, a_elements = arrays[A].matrix_shape()
    k = a_elements * codes_in_element(program.operands[A].dtype)
    gather_slot = program.operands[A].index
    if gather_slot and gather_slot in arrays:  # D has a row for each index, not for each row of A.
        m = prod(arrays[gather_slot].shape)

    batches = {slot: array.shape[0] for slot, array in arrays.items() if len(array.shape) == 3}
    if program.packing:
        n = _n_of_packed_weights(program, arrays, given_n)
        matrix_bytes = prod(program.operands[W].extent(m, n, k))
        batches[W] = max(1, arrays[W].contiguous_bytes // max(1, matrix_bytes))
    else:
        n, _ = arrays[W].matrix_shape()

    if program.grouped:
        batch = batches.get(W, 1)
    elif program.batching == "strided":
        batch = max(batches.get(slot, 1) for slot in (A, W, D))
    else:
        batch = 1
    return Shape(m, n, k, batch)


def _n_of_packed_weights(program: Program, arrays: Mapping[int, Array], given_n: int | None) -> int:
    """Packed weights are plain bytes, so their shape does not tell N."""
    if given_n is not None:
        return given_n
    if D not in arrays:
        raise InputError("without d, packed weights need the option n")
    _, d_elements = arrays[D].matrix_shape()
    return d_elements * codes_in_element(program.operands[D].dtype)


def inferred_counts(program: Program, arrays: Mapping[int, Array]) -> dict[int, int]:
    """Returns, by slot, the integer fields that only count an array's rows or cache blocks."""
    counts: dict[int, int] = {}
    for slot, array in arrays.items():
        count_slot = program.operands[slot].row_count
        if count_slot and count_slot not in counts:
            rows, _ = array.matrix_shape()
            counts[count_slot] = rows

    if caches := program.slots("cache"):
        slots = CacheSlots.starting_at(caches[0])
        given_caches = [arrays[slot] for slot in (slots.keys, slots.values) if slot in arrays]
        geometries = {_blocks_and_block_size(cache) for cache in given_caches}
        if len(geometries) > 1:
            raise InputError("k_cache and v_cache differ in their blocks or their block_size")
        blocks, block_size = geometries.pop() if geometries else (0, 0)
        counts[slots.blocks] = blocks
        counts[slots.block_size] = block_size
    return counts


def _blocks_and_block_size(cache: Array) -> tuple[int, int]:
    """A missing axis counts as 1 here. `Array.as_cache` refuses a wrong shape later."""
    padded_shape = (1, 1, 1, 1, *cache.shape)
    blocks, block_size, _heads, _head_dim = padded_shape[-4:]
    return blocks, block_size


def helper_shape(operands: tuple[Operand, ...], arrays: Mapping[int, Array]) -> Shape:
    """Returns a helper's sizes, with 1 for each that no array tells.

    A size comes from the first matrix that has it as an axis, and the batch from the offsets.
    """
    sizes: dict[str, int] = {}
    for slot, array in arrays.items():
        operand = operands[slot]
        if operand.kind == "offsets":
            sizes.setdefault("batch", prod(array.shape) - 1)
        elif operand.kind in ("activation", "matrix"):
            lengths = array.matrix_shape(allow_batch=False)
            for axis, length in zip(operand.axes, lengths, strict=True):
                if axis.dim:
                    sizes.setdefault(axis.dim, length // axis.times)
    return Shape(m=1, n=1, k=1)._replace(**sizes)
