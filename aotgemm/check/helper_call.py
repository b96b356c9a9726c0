"""Calls a helper on values from the host, with poison around and in its outputs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from aotgemm.binding.calls import Strided, run_helper
from aotgemm.binding.library import Helper
from aotgemm.check.case import Placement, place
from aotgemm.check.gpu import gpu
from aotgemm.check.intervals import Array
from aotgemm.check.matrix import Matrix
from aotgemm.errors import AotgemmError
from aotgemm.ir.operand import Shape

# From inputs to outputs, by name. None is a null pointer, and an output that is given the name of
# an input is exactly that input.
Run = Callable[[Shape, Placement, Mapping[str, Any]], dict[str, Array]]


def on_gpu(helper: Helper) -> Run:
    def run(shape: Shape, placement: Placement, given: Mapping[str, Any]) -> dict[str, Array]:
        matrices: dict[str, Matrix] = {}
        values: list[Strided | float] = []
        for operand in helper.operands:
            value = given.get(operand.name, ())
            if value is None or operand.passed_as in ("float", "integer"):
                values.append(Strided() if value is None else value)
                continue
            own: Placement = placement if operand.passed_as == "strided" else "packed"
            if isinstance(value, str):
                matrix = matrices[value]
            else:
                matrix = place(operand.extent(*shape), operand.dtype, own)
                if not operand.output:
                    matrix.fill(np.reshape(value, matrix.shape))
            matrices[operand.name] = matrix
            values.append(matrix.strided)
        helper.library.require(run_helper(helper, gpu().stream, shape, values))
        outputs = (each.name for each in helper.operands if each.output and each.name in matrices)
        return {name: _take(name, matrices[name]) for name in outputs}

    return run


def _take(name: str, matrix: Matrix) -> Array:
    values, rest_is_poison = matrix.take(matrix.offsets(np.arange(matrix.shape[0])))
    if not rest_is_poison:
        raise AotgemmError(f"{name} has bytes written outside its elements")
    return values.astype(np.float64)
