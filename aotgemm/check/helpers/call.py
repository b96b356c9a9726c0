"""This module calls a helper on values from the host, with poison in and around its outputs."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np

from aotgemm.binding.calls import Strided, run_helper
from aotgemm.binding.library import Helper
from aotgemm.check.gpu import gpu
from aotgemm.check.intervals import Array
from aotgemm.check.matrix import STRAY_WRITE, Matrix
from aotgemm.check.placement import Placement, place
from aotgemm.errors import AotgemmError
from aotgemm.formats.run_time_extents import operands_of_call
from aotgemm.ir.dtypes import stored_as
from aotgemm.ir.operand import Operand, Shape

# A function that runs a helper. It takes the inputs by name, and returns the outputs by name.
# A value of None is a null pointer. If an output's value is the name of an input, the helper writes
# over that input. The checks take such a function, so that they also work in Triton's interpreter.
Run = Callable[[Shape, Placement, Mapping[str, Any]], dict[str, Array]]


def cache_axes(given: Mapping[str, Any]) -> tuple[int, int, int]:
    """A cache is checked as a matrix with a row for each block, head and token, in that order.

    This returns the lengths of those three axes. Each head has a spare token, as a guard.
    """
    return given["blocks"], given["kv_heads"], given["block_size"] + 1


def cache_at(address: int, row_stride: int, given: Mapping[str, Any]) -> Strided:
    """Returns the `aotgemm_cache` for such a matrix."""
    _, heads, tokens = cache_axes(given)
    return Strided(address, row_stride, tokens * row_stride, heads * tokens * row_stride)


def on_gpu(helper: Helper) -> Run:
    def run(shape: Shape, placement: Placement, given: Mapping[str, Any]) -> dict[str, Array]:
        matrices: dict[str, Matrix] = {}
        arguments: list[Strided | float] = []
        for operand in operands_of_call(helper.kind, helper.operands, {**given, "k": shape.k}):
            value = given.get(operand.name, ())
            if value is None:
                arguments.append(Strided())
            elif operand.passed_as in ("float", "integer"):
                arguments.append(value)
            elif operand.passed_as == "cache":
                by_rows = "unaligned" if placement == "transposed" else placement
                cache = place((prod(cache_axes(given)), shape.k), operand.dtype, by_rows)
                matrices[operand.name] = cache
                arguments.append(cache_at(cache.address, cache.strides[0], given))
            else:
                if isinstance(value, str):
                    matrices[operand.name] = matrices[value]
                else:
                    matrices[operand.name] = _new_matrix(operand, shape, placement, value)
                arguments.append(matrices[operand.name].strided)
        helper.library.raise_on_error(run_helper(helper, gpu().stream, shape, arguments))
        return {
            operand.name: _read_output(operand.name, matrices[operand.name])
            for operand in helper.operands
            if operand.output and operand.name in matrices
        }

    return run


def _new_matrix(operand: Operand, shape: Shape, placement: Placement, value: Any) -> Matrix:
    if operand.passed_as != "strided":
        placement = "packed"  # the helper gets only its address
    matrix = place(operand.extent(*shape), stored_as(operand.dtype), placement)
    if operand.dtype == "int64" and not operand.output:
        matrix.write_list(np.asarray(value))
    elif not operand.output:
        matrix.fill(np.reshape(value, matrix.shape))
    return matrix


def _read_output(name: str, matrix: Matrix) -> Array:
    values, rest_is_poison = matrix.take(matrix.offsets(np.arange(matrix.shape[0])))
    if not rest_is_poison:
        raise AotgemmError(f"{name} {STRAY_WRITE}")
    return values.astype(np.float64)
