"""Checks each step, and random epilogues, against a reference that shares no code with aotgemm."""

import epilogue_reference
import numpy as np
import pytest

from aotgemm.check.case import Case

pytestmark = pytest.mark.gpu


def inputs_of(case):
    """The inputs by name. A case keeps only a small pattern of each, which repeats to fill it."""
    values = {}
    for slot, pattern in case.patterns.items():
        operand = case.op.program.operands[slot]
        extent = operand.extent(*case.shape)
        padding = [(0, size - period) for size, period in zip(extent, pattern.shape, strict=True)]
        values[operand.name] = np.pad(pattern, padding, "wrap")
    return values


@pytest.mark.parametrize("name", epilogue_reference.EPILOGUES)
def test_an_epilogue_in_every_family(ops, name):
    (op,) = [op for op in ops("steps").values() if op.name.startswith(f"steps_{name}_")]
    operands = op.program.operands
    ran = set()
    optional = [operand.name for operand in operands if operand.optional]
    for shape, placement, absent in (
        ((1, 72, 136), "padded", []),
        ((129, 264, 520), "padded", []),
        ((150, 136, 200), "packed", optional[::2]),
        ((7, 77, 200), "padded", optional[1::2]),
        ((19, 45, 33), "unaligned", []),
    ):
        case = Case(op, shape, placement, dict.fromkeys(absent))
        values = inputs_of(case)
        for algo in op.algos:
            if case.prepare(algo.id) is None:
                continue
            case.launch(algo.id)
            results = {
                operands[slot].name: matrix.read()
                for slot, matrix in case.matrices.items()
                if operands[slot].output
            }
            dtypes = {operand.name: operand.dtype for operand in operands}
            epilogue_reference.assert_close(
                epilogue_reference.EPILOGUES[name], values, results, dtypes
            )
            assert case.faults() == [], (str(case), algo.name)
            ran.add(algo.name)
    assert len(ran) == 5
