"""Makes the outline of a spec for a single model."""

from aotgemm.init import comments
from aotgemm.init.needs import Needs
from aotgemm.init.ops import Op, unique_name
from aotgemm.init.outline import GroupOutline, HelperOutline, OpOutline, Outline, format_notes
from aotgemm.init.weights.formats import Format


def outline(needs: Needs, library: str) -> Outline:
    dtype_names: dict[Format, str] = {}
    for format in needs.formats:
        dtype_names[format] = unique_name(format.name, dtype_names.values())

    groups = []
    for settings, ops in needs.groups.items():
        dtype_name = dtype_names[settings.format]
        notes = format_notes(settings.format, library, dtype_name, renamed_helpers={})
        group = GroupOutline(
            comment_lines=list(notes),
            dtype=settings.format.dtypes_entry(dtype_name, needs.activations),
            transposed=settings.transposed,
            batching=settings.batching,
            ops=[_op_outline(op) for op in ops],
        )
        groups.append(group)

    helpers = needs.helpers(dtype_names)
    return Outline(
        subject=f"a {needs.model_type} model",
        comment_lines=[line for note in needs.notes for line in comments.lines(note)],
        groups=groups,
        helpers=[HelperOutline(name, definition) for name, definition in helpers.items()],
    )


def _op_outline(op: Op) -> OpOutline:
    return OpOutline(
        name=op.name,
        steps=op.steps,
        comment=op.remark,
        shapes={sizes: comments.listing(modules) for sizes, modules in op.shapes.items()},
        has_unlisted_shapes=op.has_unlisted_shapes,
    )
