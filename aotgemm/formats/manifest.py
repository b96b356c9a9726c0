"""The model of manifest.json, which tells tools and bindings all about a built library."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from aotgemm.errors import InputError, unknown
from aotgemm.formats.consistency import helper_problems, program_problems
from aotgemm.formats.migration import QUANTIZER_PARAMETERS
from aotgemm.formats.records import Identifier, Kernel
from aotgemm.formats.validation import validated
from aotgemm.ir.archs import ARCHS, arch_name, parse_arch
from aotgemm.ir.helper import Helper
from aotgemm.ir.nodes import Node
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import Batching, Heads, Layout, Product, Program

FORMAT = 1


@dataclass(frozen=True)
class VariantEntry:
    arch: Literal[*map(arch_name, ARCHS)]  # type: ignore[valid-type]
    cubins: Annotated[tuple[Kernel, ...], Field(min_length=1)]
    layout: Layout | None = None  # a user's kernel has none
    promising: tuple[int, ...] = ()  # indexes of the op's shapes for which `tune` should time it


@dataclass(frozen=True)
class AlgoEntry:
    id: int
    name: Identifier
    variants: tuple[VariantEntry, ...]

    @property
    def archs(self) -> set[int]:
        return {parse_arch(variant.arch) for variant in self.variants}


@dataclass(frozen=True, kw_only=True)
class FieldEntry(Operand):
    """An operand that is a field of the op's params struct, with its C type and byte offset."""

    c_type: str
    offset: int


def _plain_operand(operand: Operand) -> Operand:
    """Drops what a FieldEntry adds, so that the result equals the operand that it was made from."""
    return Operand(**{field.name: getattr(operand, field.name) for field in fields(Operand)})


@dataclass(frozen=True)
class OpEntry:
    name: Identifier
    problem: tuple[Operand, Operand, Operand]  # A, W and D
    params: tuple[FieldEntry, ...]
    product: Product
    batching: Batching
    nodes: tuple[Node, ...]
    shapes: tuple[Shape, ...]
    layouts: tuple[Layout, ...]
    algos: tuple[AlgoEntry, ...]
    heads: Heads | None = None

    @property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(_plain_operand(operand) for operand in (*self.problem, *self.params))

    @property
    def program(self) -> Program:
        return Program(self.operands, self.nodes, self.product, self.batching, heads=self.heads)


@dataclass(frozen=True)
class HelperEntry:
    name: Identifier
    operands: tuple[Operand, ...]
    algos: tuple[AlgoEntry, ...]
    # Release 0.1 wrote none of the fields below. Their defaults describe its only helper.
    kind: str = "quantize"
    parameters: tuple[str, ...] = QUANTIZER_PARAMETERS
    size_name: Identifier | None = None
    settings: tuple[tuple[str, int], ...] = ()
    sorted_name: Identifier | None = None

    @property
    def helper(self) -> Helper:
        return Helper(self.kind, self.operands, self.parameters, self.settings)


@dataclass(frozen=True)
class ParameterEntry:
    name: str
    type: str
    hint: int
    c_type: str


@dataclass(frozen=True)
class KernelEntry:
    """One of the user's Triton kernels."""

    name: Identifier
    parameters: tuple[ParameterEntry, ...]
    algos: tuple[AlgoEntry, ...]


@dataclass(frozen=True)
class Manifest:
    format: int
    aotgemm: str  # the version that built the library
    name: Identifier
    ops: tuple[OpEntry, ...]
    quantizers: tuple[HelperEntry, ...]
    kernels: tuple[KernelEntry, ...]
    other_helpers: tuple[HelperEntry, ...] = ()

    @property
    def helpers(self) -> tuple[HelperEntry, ...]:
        return self.quantizers + self.other_helpers

    def text(self) -> str:
        return _MANIFEST.dump_json(self).decode() + "\n"


_MANIFEST = TypeAdapter(Manifest)


def read_manifest(folder: Path) -> Manifest:
    path = folder / "manifest.json"
    try:
        content = path.read_bytes()
        version = json.loads(content)["format"]
    except (OSError, KeyError, TypeError):
        raise InputError(f"{folder} is not a build: it has no manifest.json of aotgemm's") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}:{getattr(error, 'lineno', 1)}: it is damaged: {error}") from None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path}: format {version} needs a newer aotgemm")
    manifest = validated(_MANIFEST, content, f"{path}: it is damaged")
    if problem := next(_problems(manifest), None):
        raise InputError(f"{path}: it is damaged: {problem}")
    return manifest


def _problems(manifest: Manifest) -> Iterator[str]:
    for op in manifest.ops:
        for problem in program_problems(op.program):
            yield f"{op.name}: {problem}"
    for entry in manifest.helpers:
        for problem in helper_problems(entry.helper):
            yield f"{entry.name}: {problem}"


def matching_names(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """Returns the names that match the glob patterns of `--op`, or all if there are none."""
    if not patterns:
        return list(names)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(unknown("op", pattern, names))
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
