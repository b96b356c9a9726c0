"""A program while its steps are being added."""

from aotgemm.ir.dtypes import FLOATS, Dtype
from aotgemm.ir.formula import FormulaError, Graph
from aotgemm.ir.names import reserved
from aotgemm.ir.operand import Operand
from aotgemm.ir.program import FIRST_FIELD, Batching, Heads


class Draft:
    def __init__(self, a: Dtype, w: Operand, d: Dtype, batching: Batching) -> None:
        self.graph, self.batching = Graph(), batching
        self.default: Dtype = d if d in FLOATS else "fp32"  # of vectors and matrices
        self.heads: Heads | None = None
        self.operands = [Operand("a", "activation", a), w, Operand("d", "matrix", d, output=True)]

    def add_operand(self, operand: Operand) -> int:
        if reason := reserved(operand.name):
            raise FormulaError(reason)
        if any(operand.name == other.name for other in self.operands[FIRST_FIELD:]):
            raise FormulaError(f"the field '{operand.name}' is used twice; rename one with 'as'")
        self.operands.append(operand)
        return len(self.operands) - 1

    def load(self, operand: Operand) -> int:
        """Adds a field, and returns the node with its value."""
        return self.graph.add("load", slot=self.add_operand(operand))
