"""Turns a formula into program nodes. The text is parsed, never evaluated."""

import ast
import warnings
from collections.abc import Mapping

from aotgemm.errors import unknown
from aotgemm.ir.program import Node
from aotgemm.ir.steps import FUNCTIONS, PRIMITIVES, PRIVATE_PRIMITIVES

MAX_LENGTH = 1000
MAX_DEPTH = 32
LARGEST_FP32 = 3.4028234663852886e38

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}


class FormulaError(Exception):
    pass


class _NotArithmeticError(Exception):
    """Holds the part of the syntax tree."""


class Graph:
    """Nodes in the order of their computation, each one only once."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._index: dict[Node, int] = {}

    def add(self, op: str, *inputs: int, slot: int = 0, number: float = 0.0, width: int = 0) -> int:
        if op == "add":
            # Fusing here, and nowhere later, gives every tile the same roundings.
            for product, addend in (inputs, inputs[::-1]):
                if self.nodes[product].op == "mul":
                    return self.add("fma", *self.nodes[product].inputs, addend)
        node = Node(op, inputs, slot, number, width)
        if node not in self._index:
            self._index[node] = len(self.nodes)
            self.nodes.append(node)
        return self._index[node]

    def formula(self, text: str, names: Mapping[str, int], from_spec: bool) -> int:
        """Adds a formula whose variables are the nodes in `names`; returns its node."""
        primitives = PRIMITIVES if from_spec else PRIMITIVES | PRIVATE_PRIMITIVES
        line = " ".join(text.split())
        try:
            return self._expression(_parse(line), names, primitives, MAX_DEPTH)
        except _NotArithmeticError as error:
            part = ast.get_source_segment(line, error.args[0]) or line
            part = part if len(part) <= 60 else f"{part[:28]} ... {part[-28:]}"
            raise FormulaError(
                f"a formula has only + - * /, numbers, names and calls, not '{part}'"
            ) from None

    def _expression(
        self, tree: ast.expr, names: Mapping[str, int], primitives: dict[str, int], room: int
    ) -> int:
        def inner(part: ast.expr) -> int:
            return self._expression(part, names, primitives, room - 1)

        if room == 0:
            raise FormulaError(f"the formula nests deeper than {MAX_DEPTH} levels")
        match tree:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                if value > LARGEST_FP32:
                    raise FormulaError("a number in the formula is too large for fp32")
                return self.add("const", number=float(value))
            case ast.Name(id=name):
                if name not in names:
                    raise FormulaError(unknown("name", name, names))
                return names[name]
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return inner(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._negate(inner(operand))
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return self.add(_OPERATORS[type(operator)], inner(left), inner(right))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                if name in names:
                    raise FormulaError(f"'{name}' is a value here, so it cannot be called")
                return self._call(name, [inner(part) for part in arguments], primitives)
        raise _NotArithmeticError(tree)

    def _negate(self, value: int) -> int:
        if self.nodes[value].op == "const":
            return self.add("const", number=-self.nodes[value].number)
        return self.add("mul", value, self.add("const", number=-1.0))

    def _call(self, name: str, arguments: list[int], primitives: dict[str, int]) -> int:
        counts = primitives | {known: len(names) for known, (names, _) in FUNCTIONS.items()}
        if name not in counts:
            raise FormulaError(unknown("function", name, counts))
        if len(arguments) != counts[name]:
            raise FormulaError(f"{name} takes {counts[name]} argument(s), not {len(arguments)}")
        if name in primitives:
            return self.add(name, *arguments)
        parameters, body = FUNCTIONS[name]
        return self.formula(body, dict(zip(parameters, arguments, strict=True)), from_spec=False)


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"the formula is longer than {MAX_LENGTH} characters")
    if "#" in text:  # Python's parser would drop the rest as a comment
        raise FormulaError("a formula cannot hold '#'")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise FormulaError(f"cannot parse the formula {text[:60]!r}") from error
