"""The spec's keys and values. Short forms are spelled out here, so the rest sees only one form."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from aotgemm.archs import ARCHS
from aotgemm.dtypes import ALIASES, SIZES, Dtype
from aotgemm.epilogue.steps import STEPS
from aotgemm.errors import unknown
from aotgemm.names import check_name
from aotgemm.plan.tile import Backend

MAX_SIZE = 2**31 - 2**16


def _choice(
    what: str, choices: Iterable[str], later: Iterable[str] = (), aliases: Mapping[str, str] = {}
) -> BeforeValidator:
    """`later` holds the values that this release knows of but cannot build."""

    def check(value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError(f"expected one of: {', '.join(choices)}")
        name = aliases.get(value.lower(), value.lower())
        if name in later:
            raise ValueError(f"{what} '{name}' is not supported yet; use {' or '.join(choices)}")
        if name not in choices:
            raise ValueError(unknown(what, value, choices))
        return name

    return BeforeValidator(check)


def _spell_arch(value: Any) -> Any:
    pattern = r"(?:sm|compute)?[_-]?(\d{1,2})\.?(\d)a?"
    match = re.fullmatch(pattern, value.lower()) if isinstance(value, str) else None
    return f"sm_{match[1]}{match[2]}" if match else value


def _listed(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list) else [value]


def _short_form(spell_out: Callable[[str], dict[str, Any]]) -> BeforeValidator:
    return BeforeValidator(lambda value: spell_out(value) if isinstance(value, str) else value)


_LATER_ARCHS = ("sm_86", "sm_89", "sm_100", "sm_103", "sm_120", "sm_121")
_LATER_DTYPES = ("int8", "int32", "e4m3", "e5m2", "tf32")

Name = Annotated[str, AfterValidator(check_name)]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
Small = Annotated[int, Field(ge=1, le=1024)]
ArchName = Annotated[
    str,
    _choice("arch", [f"sm_{arch}" for arch in ARCHS], _LATER_ARCHS),
    BeforeValidator(_spell_arch),
]
InputType = Annotated[Dtype, _choice("dtype", ("fp16", "bf16"), ("fp32", *_LATER_DTYPES), ALIASES)]
AnyType = Annotated[Dtype, _choice("dtype", SIZES, _LATER_DTYPES, ALIASES)]
Scaling = Annotated[str, _choice("scaling", ["none"], ["tensor", "row", "block"])]
OperandKind = Literal["scalar", "device_scalar", "per_row", "per_col", "matrix"]
Listed = BeforeValidator(_listed)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(data, dict):
            raise ValueError(f"expected a mapping with the keys {', '.join(keys)}")
        for key in data:
            if key == "kernels" and cls is SpecFile:
                raise BadKeyError(key, "'kernels' is not supported yet")
            if key not in keys:
                raise BadKeyError(key, unknown("key", key, keys))
        return data


class BadKeyError(ValueError):
    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class DtypeEntry(Section):
    name: Name
    a: InputType
    w: InputType
    d: AnyType | None = None
    acc: Annotated[str, _choice("acc", ["fp32"], ["fp16", "int32"], ALIASES)] = "fp32"
    precision: Annotated[str, _choice("precision", ["ieee"], ["tf32", "tf32x3"])] = "ieee"
    scaling: Annotated[
        dict[Literal["a", "w"], Scaling], _short_form(lambda text: dict.fromkeys("aw", text))
    ] = {}
    fast_accum: bool = False

    @model_validator(mode="after")
    def _supported(self) -> "DtypeEntry":
        if self.a != self.w:
            raise ValueError("mixed types for a and w are not supported yet")
        if self.fast_accum:
            raise ValueError("fast_accum applies only to fp8 inputs")
        return self


def _spell_dtype(text: str) -> dict[str, Any]:
    name = _choice("dtype", ("fp16", "bf16"), ("fp32", *_LATER_DTYPES), ALIASES).func(text)  # type: ignore[call-arg]
    return {"name": name, "a": name, "w": name}


class TileEntry(Section):
    m: Small
    n: Small
    k: Small | None = None
    backend: Annotated[Backend, _choice("backend", ("triton", "cute"))] | None = None
    stages: Small | None = None
    warps: Small | None = None
    split_k: Small = 1
    swizzle: Small | None = None
    cluster: tuple[Small, Small] = (1, 1)
    pingpong: bool = False
    swap_ab: bool = False
    direct: bool | None = None


def _spell_tile(text: str) -> dict[str, Any]:
    sizes = re.split(r"\s*[xX\u00d7]\s*", text)
    if len(sizes) != 3:
        raise ValueError(f"a tile is MxNxK, such as 128x128x64, or a mapping; not {text[:40]!r}")
    return dict(zip("mnk", sizes, strict=True))


Tiles = Annotated[
    Annotated[Literal["auto", "all"], _choice("set of tiles", ("auto", "all")), Tag("word")]
    | Annotated[
        list[Annotated[TileEntry, _short_form(_spell_tile)]], Field(min_length=1), Tag("list")
    ],
    Discriminator(lambda value: "list" if isinstance(value, list) else "word"),
]


class StepEntry(Section):
    step: Annotated[str, _choice("step", STEPS)] | None = None
    expr: str | None = None
    gate: str | None = None
    operands: dict[Name, Annotated[OperandKind, _choice("kind", get_args(OperandKind))]] = {}
    rename: Name | None = Field(None, alias="as")
    dtype: AnyType | None = None
    optional: bool = False

    @model_validator(mode="after")
    def _one_meaning(self) -> "StepEntry":
        if [self.step, self.expr, self.gate].count(None) != 2:
            raise ValueError("a step has exactly one of the keys step, expr and gate")
        if self.step and self.operands:
            raise ValueError("only expr and gate take operands")
        for name in ("gate", "up") if self.gate else ("x",):
            if name in self.operands:
                raise ValueError(f"'{name}' is the formula's own value, and cannot be an operand")
        return self


Steps = Annotated[
    list[Annotated[StepEntry, _short_form(lambda text: {"step": text})]],
    Field(max_length=64),
    Listed,
]


class ShapeEntry(Section):
    n: Size
    k: Size
    m: Annotated[list[Size], Field(min_length=1), Listed] | None = None
    epilogues: Annotated[list[str], Listed] | None = None


Archs = Annotated[list[ArchName], Field(min_length=1), Listed]
Dtypes = Annotated[
    list[Annotated[DtypeEntry, _short_form(_spell_dtype)]], Field(min_length=1), Listed
]
Epilogues = Annotated[dict[Name, Steps], Field(min_length=1)]
Layout = Annotated[str, _choice("layout", ["mk_nk"], ["mk_kn", "km_nk", "km_kn"])]


class Group(Section):
    """A key that a group leaves out comes from the top level."""

    archs: Archs = []
    dtypes: Dtypes = []
    epilogues: Epilogues = {}
    tiles: Tiles = "auto"
    shapes: Annotated[list[ShapeEntry], Listed] = []
    fallback: bool = True
    layouts: Annotated[list[Layout], Field(min_length=1), Listed] = ["mk_nk"]
    batching: Annotated[str, _choice("batching", ["none"], ["strided", "grouped"])] = "none"
    ptx: bool = False

    @model_validator(mode="after")
    def _supported(self) -> "Group":
        if self.ptx:
            raise BadKeyError("ptx", "'ptx: true' is not supported yet")
        return self


class SpecFile(Group):
    name: Name
    archs: Archs
    dtypes: Dtypes
    epilogues: Epilogues
    groups: Annotated[list[Group], Listed] = []
    tuning: str | None = None
