"""Checks that a row's bits depend neither on M nor on the row's place."""

from collections.abc import Iterator, Mapping

import numpy as np

from aotgemm.binding.library import BATCH_INVARIANT, Op
from aotgemm.check.case import Case
from aotgemm.check.patterns import PERIOD_M

# The first has every row of the pattern, and the others are held against it.
ALL_M = (PERIOD_M, 1, 9, 48, 400)


def variances(op: Op, algos: Mapping[int, str], n: int, k: int) -> Iterator[str]:
    """Yields a line for each result that differs."""
    first: dict[tuple[int, int], np.ndarray] = {}
    outputs = [slot for slot, operand in enumerate(op.program.operands) if operand.output]
    operands = op.program.operands
    in_order = [s for s in outputs if not operands[s].index and operands[s].kind != "cache"]
    for m in ALL_M:
        case = Case(op, (m, n, k), layout=op.layouts[0], values="cancelling")
        for algo, name in algos.items():
            if case.prepare(algo, BATCH_INVARIANT) is None:
                continue
            case.launch(algo)
            for slot in in_order:
                rows = case.matrices[slot].read_bits()
                wanted = first.setdefault((algo, slot), rows)[np.arange(m) % PERIOD_M]
                if len(changed := np.argwhere(rows != wanted)):
                    operand, row = op.program.operands[slot].name, changed[0][0]
                    yield (
                        f"{case} {name}: with AOTGEMM_BATCH_INVARIANT, row {row} of {operand} has "
                        f"other bits than the same row at M={ALL_M[0]}"
                    )
            for slot in outputs:
                case.matrices[slot].poison()
