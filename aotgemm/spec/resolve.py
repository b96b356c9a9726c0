"""Reads a spec file, and expands it into the ops, helpers and kernels of a library.

The top level and each of the spec's `groups` give one op for each of their epilogues in each of
their dtypes.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from aotgemm.errors import InputError, unknown, warn
from aotgemm.formats.tile import TileRequest
from aotgemm.formats.tuning import TuningEntry, read_tuning
from aotgemm.ir.archs import PTX, arch_name, has_fp8, parse_arch
from aotgemm.ir.compose import StepError, compose
from aotgemm.ir.dtypes import MICROSCALED
from aotgemm.ir.layer_steps import LAYER_STEPS
from aotgemm.ir.names import (
    kernel_symbols,
    library_symbols,
    op_symbols,
    reserved,
    unusable_for_library,
    what_name_hides,
)
from aotgemm.ir.operand import Kind, Shape
from aotgemm.ir.program import Batching, Layout, Program
from aotgemm.ir.steps import STEPS, Step, StepUse
from aotgemm.spec.document import Document, KeyPath
from aotgemm.spec.dtype_entry import DtypeEntry
from aotgemm.spec.kernels import user_kernels
from aotgemm.spec.model import HelperUse, ListedTile, Op, Spec
from aotgemm.spec.schema import (
    Group,
    ShapeEntry,
    SpecFile,
    StepEntry,
    TileEntry,
    spell_budget_key,
)
from aotgemm.spec.section import BadKeyError
from aotgemm.spec.step_text import steps_text

MAX_OPS = 1000
MAX_SHAPES = 2000  # for one op, counting each M

DEFAULT_M = (1, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)
DEFAULT_BATCH = 8

_WITH_W_AS_NK: dict[Layout, Layout] = {"mk_kn": "mk_nk", "km_kn": "km_nk"}

# pydantic puts these into an error's location, though they are not keys of the spec. The first two
# are the tags of the `Tiles` union.
_PYDANTIC_MARKERS = ("word", "list", "[key]")


def read_spec(path: Path) -> Spec:
    """Raises InputError, with the file and line, for the first thing that is wrong."""
    document = Document(path)
    file = _validate(document)
    tuned = _read_tuning_file(document, file)
    top_level = _ResolvedGroup(document, file, index=None)
    groups = [top_level]
    groups += [_ResolvedGroup(document, file, index) for index in range(len(file.groups))]

    spec = Spec(
        name=file.name,
        ops=_all_ops(groups, tuned),
        helpers=_helpers_of_dtypes(groups) + _listed_helpers(document, file, groups),
        kernels=user_kernels(document, file, top_level.archs),
        cublas=tuple(sorted(set(file.cublas))),
        compression=file.compression,
        version=file.version,
    )
    _check_c_names(spec)

    if file.tuning is not None and not any(op.tuned for op in spec.ops):
        reason = "it has no entries"
        if tuned:
            reason += " for this spec's ops, archs and layouts"
        warn(f"{document.where(['tuning'])}: {file.tuning}: {reason}")
    return spec


def _validate(document: Document) -> SpecFile:
    """Checks the document against the schema, and then the library's name."""
    try:
        file = SpecFile.model_validate(document.data)
    except ValidationError as error:
        raise _input_error(document, error.errors()[0]) from None
    if reason := unusable_for_library(file.name):
        raise document.error(["name"], reason)
    if reason := what_name_hides(file.name):
        warn(f"{document.where(['name'])}: {reason}")
    return file


def _input_error(document: Document, error: Any) -> InputError:
    """Rewords one of pydantic's errors for the user, with the line that it is about."""
    key_path = list(error["loc"])
    keys = [key for key in key_path if isinstance(key, str) and key not in _PYDANTIC_MARKERS]
    key = keys[-1] if keys else None

    # A ValueError from one of our validators already has a message for the user.
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, BadKeyError):
        return document.error([*key_path, cause.key], str(cause))
    if cause:
        return document.error(key_path, str(cause))

    if error["type"] == "missing" and isinstance(key_path[-1], str):
        return document.error(key_path, f"the key '{key}' is missing")
    if error["type"] == "too_short":
        return document.error(key_path, f"{key} cannot be empty")
    message = f"{key}: {error['msg'].lower()}"
    if isinstance(error["input"], str):
        message += f", not {error['input'][:40]!r}"
    return document.error(key_path, message)


def _read_tuning_file(document: Document, file: SpecFile) -> list[TuningEntry]:
    if file.tuning is None:
        return []
    return read_tuning(document.file_named(("tuning",), file.tuning, "tuning file"))


class _ResolvedGroup:
    """The spec's top level, or one of its `groups` with the keys that it inherits from there."""

    def __init__(self, document: Document, file: SpecFile, index: int | None) -> None:
        """`index` is the group's position in `groups`, or None for the top level."""
        self.document = document
        self.library = file.name
        self.group_path: KeyPath = ()
        self.overrides: dict[str, Any] = {}  # the keys that the group sets itself
        if index is not None:
            group = file.groups[index]
            self.group_path = ("groups", index)
            self.overrides = {key: getattr(group, key) for key in group.model_fields_set}
        self.settings: Group = file.model_copy(update=self.overrides)

        archs = [parse_arch(name) for name in self.settings.archs]
        if self.settings.ptx:
            archs.append(PTX)
        self.archs = tuple(dict.fromkeys(archs))

    def path_of(self, key: str, *rest: str | int) -> KeyPath:
        """Says where a setting is written: in this group, or at the top level."""
        if key in self.overrides:
            return (*self.group_path, key, *rest)
        return (key, *rest)

    def check_epilogues_of_shapes(self, known_epilogues: list[str]) -> None:
        for index, shape in enumerate(self.settings.shapes):
            for name in shape.epilogues or []:
                if name not in known_epilogues:
                    key_path = self.path_of("shapes", index, "epilogues")
                    raise self.document.error(key_path, unknown("epilogue", name, known_epilogues))

    def check_archs_of_dtypes(self) -> None:
        """Triton multiplies microscaled types only where it has FP8, which their scales may be."""
        archs_without_fp8 = [arch for arch in self.archs if not has_fp8(arch)]
        for index, dtype in enumerate(self.settings.dtypes):
            if dtype.a in MICROSCALED and archs_without_fp8:
                arch = archs_without_fp8[0]
                unfit = "'ptx: true'" if arch == PTX else arch_name(arch)
                message = (
                    f"an a of {dtype.a} needs sm_89 or later, so it does not go with {unfit}; "
                    "give it a group with archs of its own and no ptx"
                )
                raise self.document.error(self.path_of("dtypes", index), message)

    def ops(self, tuned: list[TuningEntry]) -> Iterator[Op]:
        tuned_for_archs = [entry for entry in tuned if entry.arch in self.archs]
        tiles = self._tiles()
        for epilogue in self.settings.epilogues:
            shapes = self._shapes(epilogue)
            for dtype in self.settings.dtypes:
                name = f"{self.library}_{epilogue}_{dtype.name}"
                layouts = self._layouts(dtype)
                tuned_for_op = tuple(
                    entry
                    for entry in tuned_for_archs
                    if entry.op == name and entry.layout in layouts
                )
                yield Op(
                    name=name,
                    program=self._program(epilogue, dtype),
                    archs=self.archs,
                    layouts=layouts,
                    tiles=tiles,
                    tile_budgets=self._tile_budgets(),
                    backends=tuple(sorted(set(self.settings.backends))),
                    shapes=shapes,
                    fallback=self.settings.fallback,
                    tuned=tuned_for_op,
                    where=self._where_is_op(epilogue),
                    steps=self._steps_text(epilogue, dtype),
                    dtype_name=dtype.name,
                )

    def helpers(self) -> Iterator[HelperUse]:
        """Yields the packers and quantizers that come with the group's dtypes."""
        for index, dtype in enumerate(self.settings.dtypes):
            for kind, options in dtype.helpers.items():
                yield HelperUse(
                    name=f"{self.library}_{kind}_{dtype.name}",
                    kind=kind,
                    options=options,
                    archs=self.archs,
                    where=self.document.where(self.path_of("dtypes", index)),
                    size_name=f"{self.library}_packed_bytes_{dtype.name}" if kind == "pack" else "",
                )

    def _where_is_op(self, epilogue: str) -> str:
        """An op's errors point at its epilogue, or at its group if that inherits the epilogue."""
        if self.group_path and "epilogues" not in self.overrides:
            return self.document.where(self.group_path)
        return self.document.where(self.path_of("epilogues", epilogue))

    def _tiles(self) -> Literal["auto", "all"] | tuple[ListedTile, ...]:
        if not isinstance(self.settings.tiles, list):
            return self.settings.tiles
        return tuple(
            _listed_tile(entry, self.document.where(self.path_of("tiles", index)))
            for index, entry in enumerate(self.settings.tiles)
        )

    def _tile_budgets(self) -> dict[int, int]:
        by_name: dict[str, int] = {}
        for key, count in self.settings.tile_budget.items():
            name = spell_budget_key(key)
            if by_name.get(name, count) != count:
                where = self.document.where(self.path_of("tile_budget", key))
                warn(
                    f"{where}: {key} and an earlier key both mean {name}; its budget will be "
                    f"{count}, and not {by_name[name]}"
                )
            by_name[name] = count

        budgets = {}
        for arch in self.archs:
            name = "ptx" if arch == PTX else arch_name(arch)
            if budget := by_name.get(name, by_name.get("default")):
                budgets[arch] = budget
        return budgets

    def _layouts(self, dtype: DtypeEntry) -> tuple[Layout, ...]:
        layouts = self.settings.layouts
        if dtype.a in MICROSCALED:
            return ("mk_nk",)  # a block's codes lie side by side
        if dtype.packing:
            # Packed weights have only one layout, which counts as nk.
            layouts = [_WITH_W_AS_NK.get(layout, layout) for layout in layouts]
        return tuple(dict.fromkeys(layouts))

    def _shapes(self, epilogue: str) -> tuple[Shape, ...]:
        entries = [
            entry
            for entry in self.settings.shapes
            if entry.epilogues is None or epilogue in entry.epilogues
        ]
        if sum(len(entry.m or DEFAULT_M) for entry in entries) > MAX_SHAPES:
            message = f"an op can have at most {MAX_SHAPES} shapes, counting each M"
            raise self.document.error(self.path_of("shapes"), message)

        shapes = []
        for entry in entries or [ShapeEntry(n=4096, k=4096)]:
            batch = 1 if self.settings.batching == "none" else (entry.batch or DEFAULT_BATCH)
            shapes += [Shape(m, entry.n, entry.k, batch) for m in entry.m or DEFAULT_M]
        return tuple(dict.fromkeys(shapes))

    def _steps_text(self, epilogue: str, dtype: DtypeEntry) -> str:
        in_this_dtype = partial(program_of, dtype=dtype, batching=self.settings.batching)
        return steps_text(self.settings.epilogues[epilogue], in_this_dtype)

    def _program(self, epilogue: str, dtype: DtypeEntry) -> Program:
        try:
            return program_of(self.settings.epilogues[epilogue], dtype, self.settings.batching)
        except StepError as error:
            key_path = self.path_of("epilogues", epilogue, error.index)
            message = f"step {error.index + 1} of '{epilogue}': {error}"
            raise self.document.error(key_path, message) from None


def _all_ops(groups: Sequence[_ResolvedGroup], tuned: list[TuningEntry]) -> tuple[Op, ...]:
    known_epilogues = [name for group in groups for name in group.settings.epilogues]
    ops: list[Op] = []
    for group in groups:
        group.check_epilogues_of_shapes(known_epilogues)
        group.check_archs_of_dtypes()
        for op in group.ops(tuned):
            if len(ops) == MAX_OPS:
                raise InputError(f"{op.where}: a spec can have at most {MAX_OPS} ops")
            ops.append(op)
    return tuple(ops)


def _helpers_of_dtypes(groups: Sequence[_ResolvedGroup]) -> tuple[HelperUse, ...]:
    """Groups with the same dtype share its helpers, which are then built for all their archs."""
    merged: dict[object, HelperUse] = {}
    for group in groups:
        for helper in group.helpers():
            key = helper.name, helper.options
            first = merged.get(key, helper)
            merged[key] = replace(first, archs=tuple(sorted({*first.archs, *helper.archs})))
    return tuple(merged.values())


def _listed_helpers(
    document: Document, file: SpecFile, groups: Sequence[_ResolvedGroup]
) -> tuple[HelperUse, ...]:
    """The helpers under the spec's `helpers` key are built for the archs of every group."""
    archs = tuple(dict.fromkeys(arch for group in groups for arch in group.archs))
    return tuple(
        HelperUse(
            name=f"{file.name}_{name}",
            kind=entry.helper,
            options=entry.options,
            archs=archs,
            where=document.where(["helpers", name]),
        )
        for name, entry in file.helpers.items()
    )


def _check_c_names(spec: Spec) -> None:
    """Checks that no two functions export the same symbol, and that no symbol is reserved."""
    owners = dict.fromkeys(library_symbols(spec.name), "the library")

    def claim(symbols: list[str], kind: str, where: str) -> None:
        for symbol in symbols:
            if symbol in owners:
                raise InputError(
                    f"{where}: the C name {symbol} is already taken by {owners[symbol]}"
                )
            if reason := reserved(symbol):
                raise InputError(f"{where}: {reason}")
            owners[symbol] = f"the {kind} from {where}"

    for op in spec.ops:
        claim(op_symbols(op.name), "op", op.where)
    for helper in spec.helpers:
        claim(helper.symbols, "helper", helper.where)
    for kernel in spec.kernels:
        claim(kernel_symbols(kernel.name), "kernel", kernel.where)


def program_of(steps: Iterable[StepEntry], dtype: DtypeEntry, batching: Batching) -> Program:
    """Returns the program of one epilogue in one dtype. Raises StepError."""
    return compose(
        uses=[_step_use(entry) for entry in steps],
        a=dtype.a,
        w=dtype.w,
        d=dtype.output,
        product=dtype.product,
        batching=batching,
        packing=dtype.packing,
    )


def _listed_tile(entry: TileEntry, where: str) -> ListedTile:
    request = TileRequest.from_keys(entry.model_dump(exclude={"backend"}))
    return ListedTile(entry.backend or "triton", request, where)


def _step_use(entry: StepEntry) -> StepUse:
    operands: dict[str, Kind] = dict(entry.operands)
    if entry.step in LAYER_STEPS:
        step = Step(entry.step, action="layer")
    elif entry.step:
        step = STEPS[entry.step]
    elif entry.gate is not None:
        step = Step(entry.gate, {"up": "weight", **operands}, "gate", from_spec=True)
    else:
        step = Step(entry.expr or "", operands, from_spec=True)
    return StepUse(step, entry.rename, entry.dtype, entry.optional, entry.options)
