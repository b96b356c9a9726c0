"""The schema of a spec file: its keys, their values, and which of them go together.

Short forms are expanded here, so the rest of aotgemm sees only the long form. The docstrings of the
classes and their fields go into docs/spec.schema.json, which `aotgemm schema` prints.
"""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from aotgemm.formats import tile
from aotgemm.formats.compression import Compression
from aotgemm.formats.signature import check_warps
from aotgemm.formats.tile import Backend
from aotgemm.ir.archs import CARDS, NAMES, spell_arch
from aotgemm.ir.dtypes import (
    ALIASES,
    Dtype,
)
from aotgemm.ir.layer_steps import LAYER_STEPS
from aotgemm.ir.program import Batching, Layout
from aotgemm.ir.steps import STEPS
from aotgemm.spec.dtype_entry import DtypeOrName, StepType
from aotgemm.spec.forms import Joined, Listed, Name, any_of, choice, short_form
from aotgemm.spec.helpers import HelperEntry
from aotgemm.spec.section import Section

MAX_SIZE = 2**31 - 2**16

_STEP_NAMES = (*STEPS, *LAYER_STEPS)
# `Document` keeps scalars as strings, but an editor that checks the spec sees YAML's types.
Scalar = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
SmallInt = Annotated[int, Field(ge=1, le=tile.MAX_SIZE)]
ArchName = Annotated[
    str,
    choice("arch", NAMES, CARDS),
    short_form(
        spell_arch, {"type": ["string", "number"], "pattern": r"^[A-Za-z_:-]*\d[\d.:]*[aA]?$"}
    ),
]
OperandKind = Literal["scalar", "device_scalar", "per_row", "per_col", "matrix"]


BackendName = Annotated[Backend, choice("backend", get_args(Backend))]


class TileEntry(Section):
    m: SmallInt
    n: SmallInt
    k: SmallInt | None = None
    backend: BackendName | None = None
    stages: SmallInt | None = None
    warps: SmallInt | None = None
    split_k: SmallInt = 1
    swizzle: SmallInt | None = None
    cluster: tuple[SmallInt, SmallInt] = (1, 1)
    pingpong: bool = False
    swap_ab: bool = False
    direct: bool | None = None
    flex: bool = False
    unaligned: bool = False
    tma: bool = False
    unit_scales: bool = False
    """Multiply FP8 with the block-scaled instruction, which sm_120 and sm_121 run at full rate."""


def _expand_tile(text: str) -> dict[str, Any]:
    """Turns a tile such as `128x128x64` into the keys of a TileEntry."""
    sizes = re.split(r"\s*[xX\u00d7]\s*", text)
    if len(sizes) != 3:
        raise ValueError(f"a tile is MxNxK, such as 128x128x64, or a mapping; not {text[:40]!r}")
    m, n, k = sizes
    return {"m": m, "n": n, "k": k}


def _tag_of_tiles(tiles: Any) -> str:
    """Picks the member of `Tiles`, so that an error is about only the one that the user meant.

    A string that starts with a digit is a list of one tile, without its brackets.
    """
    is_word = tiles is None or (isinstance(tiles, str) and not tiles[:1].isdigit())
    return "word" if is_word else "list"


TileOrSizes = Annotated[
    TileEntry, short_form(_expand_tile, {"type": "string", "pattern": r"^\d+(\D+\d+){2}$"})
]
TileList = Annotated[list[TileOrSizes], Field(min_length=1), Listed]
TileWord = Annotated[Literal["auto", "all"], choice("set of tiles", ("auto", "all"))]
Tiles = Annotated[
    Annotated[TileWord, Tag("word")] | Annotated[TileList, Tag("list")],
    Discriminator(_tag_of_tiles),
]


def spell_budget_key(key: str) -> str:
    if key.lower() in ("ptx", "default"):
        return key.lower()
    try:
        return spell_arch(key)
    except ValueError as error:
        raise ValueError(f"{error}, ptx, default") from None


def _check_budget_key(key: str) -> str:
    """Keeps the spelling, so that a warning can tell two names of one architecture apart."""
    spell_budget_key(key)
    return key


def _expand_budget(count: str) -> dict[str, int]:
    """Checks the number here, or its error would blame a key `default` that the spec lacks."""
    try:
        return {"default": TypeAdapter(SmallInt).validate_python(count)}
    except ValidationError:
        raise ValueError(
            f"tile_budget is a number from 1 to {tile.MAX_SIZE}, or a mapping; not {count[:40]!r}"
        ) from None


TileBudget = Annotated[
    dict[Annotated[str, AfterValidator(_check_budget_key)], SmallInt],
    short_form(_expand_budget, {"type": "integer", "minimum": 1}),
]


class StepEntry(Section):
    step: Annotated[str, choice("step", _STEP_NAMES)] | None = None
    expr: str | None = None
    gate: str | None = None
    operands: dict[Name, Annotated[OperandKind, choice("kind", get_args(OperandKind))]] = {}
    rename: Name | None = Field(None, alias="as")
    dtype: StepType | None = None
    optional: bool = False
    head_dim: SmallInt | None = None
    """The size of a head. The first of the steps head_norm, rope and kv_cache has to give it."""
    rotary_dim: SmallInt | None = None
    """How many columns at the start of each head rope rotates. The default is all of them."""
    pairs: Annotated[str, choice("pairs", ("half", "interleaved"))] | None = None
    plus_one: bool | None = None
    """Whether head_norm multiplies by 1 + weight."""
    index: Annotated[Dtype, choice("index", ("int64", "int32"), ALIASES)] | None = None
    """The type of rope's positions, or of kv_cache's slot_mapping."""
    scaling: Annotated[str, choice("scaling", ("block", "tensor"))] | None = None
    """For quantize: `block` computes a scale for each block, and `tensor` reads one scale."""

    @property
    def options(self) -> dict[str, Any]:
        """Those of the given keys that only a layer step can take."""
        keys = {"head_dim", "rotary_dim", "pairs", "plus_one", "index", "scaling"}
        return self.model_dump(include=keys, exclude_none=True)

    @model_validator(mode="after")
    def _check_kind_of_step(self) -> "StepEntry":
        given = [value for value in (self.step, self.expr, self.gate) if value is not None]
        if len(given) != 1:
            raise ValueError("a step has exactly one of the keys step, expr and gate")
        if self.step and self.operands:
            raise ValueError("only expr and gate take operands")
        running_values = ("gate", "up") if self.gate else ("x",)
        for name in running_values:
            if name in self.operands:
                raise ValueError(f"'{name}' is the formula's own value, and cannot be an operand")
        return self


StepOrName = Annotated[StepEntry, short_form(lambda text: {"step": text}, *any_of(_STEP_NAMES))]
Steps = Annotated[list[StepOrName], Field(max_length=64), Listed]


class ShapeEntry(Section):
    n: Size
    k: Size
    m: Annotated[list[Size], Field(min_length=1), Listed] | None = None
    batch: Size | None = None
    epilogues: Annotated[list[str], Listed] | None = None


Archs = Annotated[list[ArchName], Field(min_length=1), Listed]
Dtypes = Annotated[list[DtypeOrName], Field(min_length=1), Listed]
Epilogues = Annotated[dict[Name, Steps], Field(min_length=1)]
LayoutName = Annotated[Layout, choice("layout", get_args(Layout))]


class Group(Section):
    """Further ops with other settings. A key that a group leaves out comes from the top level."""

    archs: Archs = []
    dtypes: Dtypes = []
    epilogues: Epilogues = {}
    tiles: Tiles = "auto"
    """`auto`, `all`, or a list of tile configurations."""
    tile_budget: TileBudget = {}
    """The most tiles that `auto` gives an op: one number, or one for each arch, ptx and default."""
    backends: Annotated[list[BackendName], Field(min_length=1), Listed] = ["triton", "cute"]
    """The back ends that `auto` and `all` may take tiles from."""
    shapes: Annotated[list[ShapeEntry], Listed] = []
    """The shapes to optimize for. An op still accepts every other shape."""
    fallback: bool = True
    """End each op with an algo that takes any size, stride and alignment."""
    layouts: Annotated[list[LayoutName], Field(min_length=1), Listed] = ["mk_nk"]
    """The layouts of A and W that get fast variants. Each pair's last axis is contiguous."""
    batching: Annotated[Batching, choice("batching", get_args(Batching))] = "none"
    ptx: bool = False
    """Add sm_80 PTX, for GPUs that `archs` does not name."""


class KernelEntry(Section):
    name: Name
    file: str
    function: str | None = None
    signature: Annotated[str, Joined]
    grid: Annotated[str, Joined]
    warps: Annotated[int, AfterValidator(check_warps)] = 4
    stages: SmallInt = 3
    constants: dict[str, Annotated[list[Scalar], Field(min_length=1), Listed]] = {}


def _check_cublas_version(version: int) -> int:
    if version not in (12, 13):
        raise ValueError(f"there is a stand-in for cuBLAS 12 and 13, and not for {version}")
    return version


CublasVersion = Annotated[int, AfterValidator(_check_cublas_version)]

# Cargo refuses leading zeros, and CMake reads each number as 32 bits.
_VERSION_PATTERN = r"^(0|[1-9][0-9]{0,8})(\.(0|[1-9][0-9]{0,8})){2}$"


def _check_library_version(version: str) -> str:
    if not re.fullmatch(_VERSION_PATTERN, version):
        raise ValueError(
            "a version is three numbers of up to nine digits without leading zeros, such as "
            f"1.4.0, and not {version[:40]!r}"
        )
    return version


LibraryVersion = Annotated[
    str,
    AfterValidator(_check_library_version),
    WithJsonSchema({"type": "string", "pattern": _VERSION_PATTERN}),
]


class SpecFile(Group):
    """An aotgemm spec. Each epilogue in each dtype becomes a C function, NAME_EPILOGUE_DTYPE."""

    name: Name
    """The library's name, and the start of its symbols."""
    archs: Archs
    dtypes: Dtypes
    epilogues: Epilogues
    """Maps the name of each epilogue to the steps that it runs on the product."""
    groups: Annotated[list[Group], Listed] = []
    helpers: dict[Name, HelperEntry] = {}
    """Kernels for the work between GEMMs. Each key KEY becomes a C function, NAME_KEY."""
    kernels: Annotated[list[KernelEntry], Listed] = []
    """Triton kernels of your own. A build runs their Python files."""
    tuning: str | None = None
    """A file from `aotgemm tune`, relative to the spec."""
    cublas: Annotated[list[CublasVersion], Listed] = []
    """The major versions of cuBLAS to write a stand-in for."""
    version: LibraryVersion | None = None
    """The library's own version, such as 1.4.0, for its SONAME, pkg-config and CMake."""
    compression: Annotated[Compression, choice("compression", get_args(Compression))] = "default"
    """How the library stores its kernels. `smallest` needs a driver for CUDA 12.4."""


def json_schema() -> dict[str, Any]:
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **SpecFile.model_json_schema()}
