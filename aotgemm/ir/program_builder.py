"""Holds a program's operands and nodes while the steps of its epilogue are being added."""

from aotgemm.ir.dtypes import FLOATS, Dtype
from aotgemm.ir.formula import FormulaError, Graph
from aotgemm.ir.microscaling import MICROSCALINGS
from aotgemm.ir.names import reserved
from aotgemm.ir.nodes import NodeKind
from aotgemm.ir.operand import Operand
from aotgemm.ir.program import FIRST_FIELD, Batching, Heads


class ProgramBuilder:
    """The mutable form of a `Program`. It starts with A, W and D, and with no nodes."""

    def __init__(self, a: Dtype, w: Operand, d: Dtype, batching: Batching) -> None:
        self.graph = Graph()
        self.batching = batching
        a_axes = MICROSCALINGS[a].code_axes("k") if a in MICROSCALINGS else None
        self.operands = [
            Operand("a", "activation", a, own_axes=a_axes),
            w,
            Operand("d", "matrix", d, output=True),
        ]
        self.heads: Heads | None = None
        # A step's vectors and matrices have this type, unless the step names another.
        self.default_dtype: Dtype = d if d in FLOATS else "fp32"

    def add_operand(self, operand: Operand) -> int:
        """Adds a field to the op's params struct, and returns its slot."""
        if reason := reserved(operand.name):
            raise FormulaError(reason)
        if any(operand.name == other.name for other in self.operands[FIRST_FIELD:]):
            raise FormulaError(f"the field '{operand.name}' is used twice; rename one with 'as'")
        self.operands.append(operand)
        return len(self.operands) - 1

    def add_and_load(self, operand: Operand) -> int:
        """Adds a field to the op's params struct, and returns the node that loads its value."""
        return self.graph.add(NodeKind.LOAD, slot=self.add_operand(operand))
