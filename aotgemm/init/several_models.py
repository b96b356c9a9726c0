"""Makes the outline of one spec for several models.

What the models have in common is written once:

- Dtypes are equal if they differ only in their names, and so are helpers.
- Ops are equal if they are for the same projection, and have the same dtype, steps, layout and
  batching. The merged op lists the shapes of all its models.

Whatever comes first keeps the name that it would have in a spec for its model alone. Something
different that wants the same name gets a number after it. The models are numbered from 1, and the
comments say by those numbers which models use what.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from aotgemm.init import comments
from aotgemm.init.fusion import Steps
from aotgemm.init.needs import Needs
from aotgemm.init.ops import MAX_SHAPES, Batching, Op, unique_name
from aotgemm.init.outline import GroupOutline, HelperOutline, OpOutline, Outline, format_notes
from aotgemm.init.weights.formats import Format
from aotgemm.ir.dtypes import FLOATS


class _Users:
    """Records, for each of some texts, the numbers of the models that it applies to."""

    def __init__(self) -> None:
        self.by_text: dict[str, list[int]] = {}

    def add(self, text: str, model: int) -> None:
        models = self.by_text.setdefault(text, [])
        if model not in models:
            models.append(model)

    def comment_lines(self) -> Iterator[str]:
        """Yields the texts, each under a heading that names its models."""
        texts_by_heading: dict[str, list[str]] = {}
        for text, models in self.by_text.items():
            texts_by_heading.setdefault(f"For {_model_list(models)}:", []).append(text)
        for heading, texts in texts_by_heading.items():
            yield from comments.lines(heading)
            for text in texts:
                yield from comments.lines(f"- {text}")


def _model_list(models: list[int]) -> str:
    numbers = ", ".join(str(model) for model in models)
    return f"model {numbers}" if len(models) == 1 else f"models {numbers}"


@dataclass
class _MergedOp:
    name: str
    steps: Steps
    remarks: _Users = field(default_factory=_Users)
    shapes: _Users = field(default_factory=_Users)
    module_names: dict[str, list[str]] = field(default_factory=dict)  # by shape, for a plain op
    has_unlisted_shapes: bool = False

    def add(self, op: Op, model: int) -> None:
        self.remarks.add(op.remark or "a plain op", model)
        self.has_unlisted_shapes |= op.has_unlisted_shapes
        for sizes, module_names in op.shapes.items():
            if sizes not in self.module_names and len(self.module_names) >= MAX_SHAPES:
                self.has_unlisted_shapes = True
                continue
            self.shapes.add(sizes, model)
            self.module_names.setdefault(sizes, []).extend(module_names)

    def outline(self) -> OpOutline:
        remarks = self.remarks.by_text.items()
        return OpOutline(
            name=self.name,
            steps=self.steps,
            comment="; ".join(f"{remark} ({_model_list(models)})" for remark, models in remarks),
            shapes={sizes: self._shape_comment(sizes) for sizes in self.module_names},
            has_unlisted_shapes=self.has_unlisted_shapes,
        )

    def _shape_comment(self, sizes: str) -> str:
        models = _model_list(self.shapes.by_text[sizes])
        modules = comments.listing(self.module_names[sizes])
        return f"{models}: {modules}" if modules else models


class _GroupKey(NamedTuple):
    dtype: str  # as YAML, with its name
    transposed: bool
    batching: Batching


@dataclass
class _MergedGroup:
    notes: _Users = field(default_factory=_Users)
    # The key of an op is its projection's name and its steps.
    ops: dict[tuple[str, Steps], _MergedOp] = field(default_factory=dict)


class _MergedSpec:
    """Takes in one model after the other."""

    def __init__(self, library: str, plain_dtypes: Iterable[str]) -> None:
        """`plain_dtypes` are those that a spec writes as one word, so they cannot be renamed."""
        self._library = library
        # The key of a dtype is its YAML with an empty name. A helper's is its definition.
        self._dtype_names = {dtype: dtype for dtype in plain_dtypes}
        self._helper_names: dict[str, str] = {}
        self._op_names_by_dtype: dict[str, list[str]] = {}
        self._helper_users = _Users()
        self._groups: dict[_GroupKey, _MergedGroup] = {}
        self._notes = _Users()

    def add(self, needs: Needs, model: int) -> None:
        dtype_names = {format: self._dtype_name(format, needs) for format in needs.formats}
        renamed_helpers = self._add_helpers(needs.helpers(dtype_names), model)
        for note in needs.notes:
            self._notes.add(note, model)
        for usual_name, name in renamed_helpers.items():
            self._notes.add(f"The helper {usual_name} is called {name} in this spec.", model)

        for settings, ops in needs.groups.items():
            format = settings.format
            dtype_name = dtype_names[format]
            key = _GroupKey(
                dtype=format.dtypes_entry(dtype_name, needs.activations),
                transposed=settings.transposed,
                batching=settings.batching,
            )
            group = self._groups.setdefault(key, _MergedGroup())
            for note in format_notes(format, self._library, dtype_name, renamed_helpers):
                group.notes.add(note, model)
            for op in ops:
                self._merged_op(group, op, dtype_name).add(op, model)

    def _dtype_name(self, format: Format, needs: Needs) -> str:
        key = format.dtypes_entry("", needs.activations)
        if key not in self._dtype_names:
            self._dtype_names[key] = unique_name(format.name, self._dtype_names.values())
        return self._dtype_names[key]

    def _add_helpers(self, helpers: dict[str, str], model: int) -> dict[str, str]:
        """Returns the new name of each helper that cannot have its usual one."""
        renamed = {}
        for usual_name, definition in helpers.items():
            if definition not in self._helper_names:
                taken_names = self._helper_names.values()
                self._helper_names[definition] = unique_name(usual_name, taken_names)
            self._helper_users.add(definition, model)
            if self._helper_names[definition] != usual_name:
                renamed[usual_name] = self._helper_names[definition]
        return renamed

    def _merged_op(self, group: _MergedGroup, op: Op, dtype_name: str) -> _MergedOp:
        key = (op.projection_name, op.steps)
        if key not in group.ops:
            # A C function is named after its op and its dtype, whichever group it is in.
            taken_names = self._op_names_by_dtype.setdefault(dtype_name, [])
            name = unique_name(op.projection_name, taken_names)
            taken_names.append(name)
            group.ops[key] = _MergedOp(name, op.steps)
        return group.ops[key]

    def comment_lines(self) -> list[str]:
        return list(self._notes.comment_lines())

    def groups(self) -> list[GroupOutline]:
        return [
            GroupOutline(
                comment_lines=list(group.notes.comment_lines()),
                dtype=key.dtype,
                transposed=key.transposed,
                batching=key.batching,
                ops=[op.outline() for op in group.ops.values()],
            )
            for key, group in self._groups.items()
        ]

    def helpers(self) -> list[HelperOutline]:
        return [
            HelperOutline(self._helper_names[definition], definition, _model_list(models))
            for definition, models in self._helper_users.by_text.items()
        ]


def outline(models: dict[str, Needs], library: str) -> Outline:
    """The keys of `models` are the paths or the names by which the user gave them."""
    merged = _MergedSpec(library, _plain_dtypes(models.values()))
    introductions = []
    for number, (source, needs) in enumerate(models.items(), start=1):
        merged.add(needs, number)
        introductions.append(
            f"Model {number} is {comments.printable_path(source)} "
            f"({needs.model_type}, with {needs.activations} activations)."
        )
    return Outline(
        subject=f"{len(models)} models",
        comment_lines=introductions + merged.comment_lines(),
        groups=merged.groups(),
        helpers=merged.helpers(),
    )


def _plain_dtypes(models: Iterable[Needs]) -> Iterator[str]:
    for needs in models:
        for format in needs.formats:
            entry = format.dtypes_entry(format.name, needs.activations)
            if entry in FLOATS:
                yield entry
