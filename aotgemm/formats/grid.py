"""A launch grid: three integer expressions in C's syntax, as a program for runtime/grid.c."""

import re
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from aotgemm.errors import InputError, unknown
from aotgemm.formats.signature import Binding

MAX_LENGTH = 1000  # which keeps a program within the stack
STACK = 512  # AOT_GRID_STACK
MAX_DEPTH = 32

Operation = Literal[
    "number", "parameter", "select",
    "add", "sub", "mul", "div", "mod", "cdiv", "min", "max", "shl", "shr",
    "lt", "le", "gt", "ge", "eq", "ne", "and", "or", "bit_and", "bit_or", "bit_xor",
]  # fmt: skip

# From the loosest binding to the tightest.
_LEVELS: tuple[dict[str, Operation], ...] = (
    {"||": "or"},
    {"&&": "and"},
    {"|": "bit_or"},
    {"^": "bit_xor"},
    {"&": "bit_and"},
    {"==": "eq", "!=": "ne"},
    {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"},
    {"<<": "shl", ">>": "shr"},
    {"+": "add", "-": "sub"},
    {"*": "mul", "/": "div", "//": "div", "%": "mod"},
)
_UNARY: dict[str, tuple[int, Operation]] = {
    "+": (0, "add"),
    "-": (0, "sub"),
    "!": (0, "eq"),
    "~": (-1, "bit_xor"),
}
_FUNCTIONS: dict[str, Operation] = {"cdiv": "cdiv", "min": "min", "max": "max"}
_CAST = r"\(\s*(?:(?:unsigned|int|long|size_t|u?int\d+_t)\s*)+\)"  # values have 64 bits anyway
_TOKEN = r"[\w.]+|\|\||&&|<<|>>|//|[<>=!]=|\S"


@dataclass(frozen=True)
class Instruction:
    """Pushes a number or a parameter, or replaces the stack's top values with their result."""

    operation: Operation
    value: int = 0


def parse_grid(text: str, binding: Binding) -> tuple[Instruction, ...]:
    """Axes that are left out are 1."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"a grid can have at most {MAX_LENGTH} characters")
    parser = _Parser(text, binding)
    parser.unwrap()
    axes = parser.expressions(MAX_DEPTH)
    if parser.tokens:
        raise parser.unexpected()
    if axes > 3:
        raise InputError(f"a grid has at most 3 axes, and {text!r} has {axes}")
    return (*parser.instructions, *[Instruction("number", 1)] * (3 - axes))


def is_program(instructions: tuple[Instruction, ...], parameters: int) -> bool:
    """Whether the instructions keep to the stack and the parameters, and leave three axes."""
    depth = 0
    for each in instructions:
        depth += {"number": 1, "parameter": 1, "select": -2}.get(each.operation, -1)
        values = range(parameters) if each.operation == "parameter" else range(1 - 2**63, 2**63)
        if not 0 < depth <= STACK or each.value not in values:
            return False
    return depth == 3


class _Parser:
    def __init__(self, text: str, binding: Binding) -> None:
        self.text, self.binding = text, binding
        self.tokens: list[str] = re.findall(_TOKEN, re.sub(_CAST, " ", text), re.ASCII)
        self.instructions: list[Instruction] = []

    def unwrap(self) -> None:
        """Takes off the brackets, and the last comma, of a Python tuple or list."""
        tokens = self.tokens
        depths = list(accumulate((token in "([") - (token in ")]") for token in tokens))
        if len(tokens) > 2 and tokens[0] + tokens[-1] in ("()", "[]") and min(depths[:-1]) > 0:
            tokens = tokens[1:-1]
        self.tokens = tokens[:-1] if tokens[-1:] == [","] else tokens

    def unexpected(self) -> InputError:
        found = repr(self.tokens[0]) if self.tokens else "its end"
        return InputError(f"cannot read the grid {self.text!r} at {found}")

    def _take(self, *wanted: str) -> str | None:
        return self.tokens.pop(0) if self.tokens and self.tokens[0] in wanted else None

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise self.unexpected()

    def expressions(self, room: int) -> int:
        count = 0
        while count == 0 or self._take(","):
            self._conditional(room)
            count += 1
        return count

    def _conditional(self, room: int) -> None:
        self._binary(0, room)
        if self._take("?"):
            self._conditional(room - 1)
            self._expect(":")
            self._conditional(room - 1)
            self.instructions.append(Instruction("select"))

    def _binary(self, level: int, room: int) -> None:
        if level == len(_LEVELS):
            self._operand(room)
            return
        self._binary(level + 1, room)
        while token := self._take(*_LEVELS[level]):
            self._binary(level + 1, room)
            self.instructions.append(Instruction(_LEVELS[level][token]))

    def _operand(self, room: int) -> None:
        if room <= 0:
            raise InputError(f"the grid nests deeper than {MAX_DEPTH} levels")
        if token := self._take(*_UNARY):
            self.instructions.append(Instruction("number", _UNARY[token][0]))
            self._operand(room - 1)
            self.instructions.append(Instruction(_UNARY[token][1]))
        elif self._take("("):
            self._conditional(room - 1)
            self._expect(")")
        elif not self.tokens or not re.match(r"\w", self.tokens[0]):
            raise self.unexpected()
        elif self.tokens[1:2] == ["("]:
            self._call(self.tokens.pop(0), room)
        else:
            self.instructions.append(self._value(self.tokens.pop(0)))

    def _call(self, name: str, room: int) -> None:
        function = _FUNCTIONS.get(name.lower().removeprefix("triton.").removeprefix("tl."))
        if not function:
            raise InputError(f"grid: {unknown('function', name, _FUNCTIONS)}")
        self._expect("(")
        if self.expressions(room - 1) != 2:
            raise InputError(f"grid: {name} takes 2 arguments")
        self._expect(")")
        self.instructions.append(Instruction(function))

    def _value(self, token: str) -> Instruction:
        value, parameters = self.binding.constants.get(token), self.binding.parameters
        if number := re.fullmatch(r"(0|[1-9]\d*|0[xX][\da-fA-F]+)[uUlL]*", token):
            value = int(number[1], 0)
        if isinstance(value, int) and abs(value) < 2**63:
            return Instruction("number", int(value))
        integers = {each.name: i for i, each in enumerate(parameters) if each.is_integer}
        if token not in integers:
            names = [*integers, *(n for n, v in self.binding.constants.items() if type(v) is int)]
            raise InputError(f"grid: {unknown('integer', token, names)}")
        return Instruction("parameter", integers[token])
