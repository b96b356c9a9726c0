"""Gives quantized activations to packed weights, which is what --quantize-activations asks for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from aotgemm.errors import warn
from aotgemm.init.model.projection import Projection
from aotgemm.init.source.checkpoint import Checkpoint
from aotgemm.init.weights.formats import UNQUANTIZED_ACTIVATIONS_NOTE, Format
from aotgemm.ir.packing import FP8_FORMATS
from aotgemm.ir.program import Scaling

FLAG = "--quantize-activations"
_INPUT_SCALE = re.compile(r"[._]input_scale$")


def with_quantized_activations(
    projections: Iterable[Projection], checkpoint: Checkpoint
) -> list[Projection]:
    """Changes the format of each packed matrix, or adds a comment on why it cannot."""
    # Some checkpoints of a method with static scales come without those scales.
    has_static_scales = not checkpoint.tensors or any(map(_INPUT_SCALE.search, checkpoint.tensors))
    changed = []
    for projection in projections:
        matrices = tuple(
            replace(matrix, format=_quantized(matrix.format, has_static_scales))
            for matrix in projection.matrices
        )
        changed.append(replace(projection, matrices=matrices))
    return changed


def _quantized(format: Format, has_static_scales: bool) -> Format:
    if not format.pack_format:
        return format
    if obstacle := _obstacle(format):
        comment = f"These ops keep 16-bit activations, as {obstacle}."
        return replace(format, note=f"{format.note}\n{comment}".strip())
    # A static scale would be applied by the op before, which cannot reorder columns for act-order.
    is_static = (
        format.checkpoint_a_scaling == "tensor" and has_static_scales and not format.act_order
    )
    a_scaling: Scaling = "tensor" if is_static else "row"
    note = format.note.replace(UNQUANTIZED_ACTIVATIONS_NOTE, "").strip()
    return replace(format, name=f"{format.name}_fp8", a_scaling=a_scaling, note=note)


def _obstacle(format: Format) -> str:
    """Says why packed weights cannot take quantized activations, or returns "" if they can."""
    if format.w not in FP8_FORMATS:
        return f"quantized ones need {' or '.join(FP8_FORMATS)} weights, and these are {format.w}"
    if format.zero_points != "false":
        return "quantized ones need weights without zero points"
    if format.group_size not in FP8_FORMATS[format.w].group_sizes:
        return (
            "quantized ones need groups of a multiple of 128 or whole rows, and these have "
            f"{format.block.columns}"
        )
    return ""


def activation_notes(projections: Sequence[Projection], has_flag: bool) -> Iterator[str]:
    formats = {projection.format for projection in projections}
    if has_flag and any(not format.pack_format for format in formats):
        yield f"{FLAG} applies only to packed weights, so the other matrices keep their dtypes."
    if any(format.packed_with_quantized_a and format.act_order for format in formats):
        yield "With act-order, reorder the activations first, and then quantize convert's result."
    if any(
        projection.experts and projection.format.packed_with_quantized_a
        for projection in projections
        if projection.format.a_scaling == "tensor"
    ):
        yield "An op for experts has one a_scale: pass the largest input_scale of its matrices."


def warn_if_nothing_changed(projections: Sequence[Projection], source: str) -> None:
    if not any(projection.format.packed_with_quantized_a for projection in projections):
        warn(f"{source}: {FLAG} changes no dtype of this model; the spec's comments say why")


def suggest_the_flag(projections: Sequence[Projection], source: str) -> None:
    formats = (projection.format for projection in projections)
    if any(format.checkpoint_a_scaling != "none" and not _obstacle(format) for format in formats):
        warn(f"{source}: this checkpoint is made for FP8 activations; {FLAG} gives it those")
