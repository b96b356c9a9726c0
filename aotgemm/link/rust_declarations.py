"""Translates the declarations of a library's header from C into Rust.

The header's comments are dropped, so the only text that reaches the Rust is identifiers and numbers
that the C parser has accepted.
"""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pycparser import CParser, c_ast

from aotgemm.ir.names import reserved

# The parser has to be told that these are types, as it reads no #include.
_STANDARD_TYPEDEFS = {
    "int8_t": "i8",
    "int16_t": "i16",
    "int32_t": "i32",
    "int64_t": "i64",
    "uint8_t": "u8",
    "uint16_t": "u16",
    "uint32_t": "u32",
    "uint64_t": "u64",
    "size_t": "usize",
}
_BUILT_IN_TYPES = {
    "void": "c_void",
    "char": "c_char",
    "int": "c_int",
    "unsigned": "c_uint",
    "float": "f32",
    "double": "f64",
}

# Rust reserves these too. `reserved` leaves them out, because C or C++ has them or no spec can.
_OTHER_RUST_KEYWORDS = """_ break const continue do else enum extern false for if return static
    struct true try typeof virtual while"""

_BINARY_OPERATORS = {"+": operator.add, "-": operator.sub, "|": operator.or_, "<<": operator.lshift}

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)

Node = Any  # of pycparser's syntax tree, whose attributes have no types


class Typed(NamedTuple):
    """A field, a parameter, a variable or a type alias."""

    name: str
    type: str


class Function(NamedTuple):
    name: str
    signature: str  # such as `(algo_id: c_int) -> *const c_char`


@dataclass
class RustDeclarations:
    aliases: list[Typed] = field(default_factory=list)
    constants: dict[str, int] = field(default_factory=dict)
    # A struct that the header never defines has no fields here.
    structs: dict[str, list[Typed]] = field(default_factory=dict)
    variables: list[Typed] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)


def translate(c_declarations: str) -> RustDeclarations:
    """Takes C that has no preprocessor line."""
    prelude = "".join(f"typedef int {name};" for name in _STANDARD_TYPEDEFS)
    tree = CParser().parse(prelude + _COMMENT.sub(" ", c_declarations))
    translator = _Translator()
    for node in tree.ext[len(_STANDARD_TYPEDEFS) :]:
        translator.add(node)
    return translator.result


class _Translator:
    """Collects the declarations, in the header's order."""

    def __init__(self) -> None:
        self.result = RustDeclarations()

    def add(self, declaration: Node) -> None:
        name = declaration.name
        if isinstance(declaration, c_ast.Typedef):
            rust_type = self._type(declaration.type, name_if_anonymous=name)
            if rust_type != name:  # `typedef struct x x;` needs no alias.
                self.result.aliases.append(Typed(name, rust_type))
        elif isinstance(declaration.type, c_ast.FuncDecl):
            self.result.functions.append(Function(name, self._signature(declaration.type)))
        elif name:
            self.result.variables.append(Typed(name, self._type(declaration.type)))
        else:  # It only defines a struct or an enum.
            self._type(declaration.type)

    def _type(self, node: Node, name_if_anonymous: str | None = None) -> str:
        """Spells a type in Rust, and records the struct or the constants that it defines."""
        match node:
            case c_ast.TypeDecl():
                return self._type(node.type, name_if_anonymous)
            case c_ast.IdentifierType(names=[name]):
                return str((_STANDARD_TYPEDEFS | _BUILT_IN_TYPES).get(name, name))
            case c_ast.PtrDecl(type=c_ast.FuncDecl()):
                # Rust's function pointers cannot be null. An Option of one has C's layout.
                return f'Option<unsafe extern "C" fn{self._signature(node.type)}>'
            case c_ast.PtrDecl():
                return self._pointer_to(node.type)
            case c_ast.ArrayDecl() if node.dim:
                return f"[{self._type(node.type)}; {self._integer(node.dim)}]"
            case c_ast.Struct():
                if struct_name := node.name or name_if_anonymous:
                    return self._struct(struct_name, node.decls or [])
            case c_ast.Enum():
                self._add_constants(node.values.enumerators if node.values else [])
                return "c_int"
        raise _unsupported(node)

    def _pointer_to(self, target: Node) -> str:
        is_const = "const" in getattr(target, "quals", ())
        return f"*{'const' if is_const else 'mut'} {self._type(target)}"

    def _struct(self, name: str, members: Sequence[Node]) -> str:
        fields = self.result.structs.setdefault(name, [])
        for member, member_name in zip(members, _rust_names(members), strict=True):
            if member.bitsize:
                raise _unsupported(member)
            fields.append(Typed(member_name, self._type(member.type)))
        return name

    def _add_constants(self, enumerators: Sequence[Node]) -> None:
        value = -1
        for enumerator in enumerators:
            value = self._integer(enumerator.value) if enumerator.value else value + 1
            self.result.constants[enumerator.name] = value

    def _integer(self, node: Node) -> int:
        match node:
            case c_ast.Constant(type="int"):
                return int(node.value, 0)
            case c_ast.ID():
                return self.result.constants[node.name]
            case c_ast.UnaryOp(op="-"):
                return -self._integer(node.expr)
            case c_ast.BinaryOp() if node.op in _BINARY_OPERATORS:
                apply = _BINARY_OPERATORS[node.op]
                return int(apply(self._integer(node.left), self._integer(node.right)))
        raise _unsupported(node)

    def _signature(self, function: Node) -> str:
        parameters = function.args.params
        if isinstance(parameters[-1], c_ast.EllipsisParam):
            raise _unsupported(parameters[-1])
        types = [self._parameter_type(parameter.type) for parameter in parameters]
        if types == ["c_void"]:
            text = "()"
        else:
            pairs = zip(_rust_names(parameters), types, strict=True)
            text = "(" + ", ".join(f"{name}: {rust_type}" for name, rust_type in pairs) + ")"
        result = self._type(function.type)
        return text if result == "c_void" else f"{text} -> {result}"

    def _parameter_type(self, node: Node) -> str:
        if isinstance(node, c_ast.ArrayDecl):  # C passes an array as a pointer.
            return self._pointer_to(node.type)
        return self._type(node)


def _rust_names(declarations: Sequence[Node]) -> list[str]:
    """Names fields or parameters. A keyword gets underscores until it differs from all others."""
    taken = {declaration.name for declaration in declarations}
    names = []
    for declaration in declarations:
        name = declaration.name or "_"
        if _is_keyword(name):
            while _is_keyword(name) or name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names


def _is_keyword(name: str) -> bool:
    return name in _OTHER_RUST_KEYWORDS.split() or reserved(name, ["Rust"]) is not None


def _unsupported(node: Node) -> NotImplementedError:
    """No spec can cause this error. It means that the header's template has outgrown this file."""
    return NotImplementedError(f"the Rust crate cannot declare this C: {node}")
