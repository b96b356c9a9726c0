"""Gives quantized activations to packed weights, which is what --quantize-activations asks for."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from aotgemm.errors import warn
from aotgemm.init.microscaled_activations import MicroscaledChoice, global_scale_notes
from aotgemm.init.model.projection import Matrix, Projection
from aotgemm.init.source.checkpoint import Checkpoint
from aotgemm.init.weights.formats import UNQUANTIZED_ACTIVATIONS_NOTE, Format
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.packing import FP8_FORMATS
from aotgemm.ir.program import Scaling

FLAG = "--quantize-activations"
_INPUT_SCALE = re.compile(r"[._]input_scale$")
_FP8_WEIGHTS = " or ".join(FP8_FORMATS)
_FP8_OR_MICROSCALED_WEIGHTS = f"{', '.join(FP8_FORMATS)} or nvfp4"


def with_quantized_activations(
    projections: Iterable[Projection], checkpoint: Checkpoint, microscaled: MicroscaledChoice | None
) -> list[Projection]:
    """Changes the format of each packed matrix, or adds a comment on why it cannot. Without
    `microscaled`, the only quantized type is e4m3."""
    # Some checkpoints of a method with static scales come without those scales.
    has_static_scales = not checkpoint.tensors or any(map(_INPUT_SCALE.search, checkpoint.tensors))
    changed = []
    for projection in projections:
        matrices = tuple(
            replace(matrix, format=_quantized(matrix, has_static_scales, microscaled))
            for matrix in projection.matrices
        )
        changed.append(replace(projection, matrices=matrices))
    return changed


def _quantized(
    matrix: Matrix, has_static_scales: bool, microscaled: MicroscaledChoice | None
) -> Format:
    format = matrix.format
    if not format.pack_format:
        return format
    if not microscaled:
        return _with_fp8_a(format, has_static_scales, _FP8_WEIGHTS)
    if a_type := microscaled.a_type(matrix):
        return _with_microscaled_a(format, a_type)
    format = format.with_note(microscaled.why_none(matrix))
    if format.w == "nvfp4":  # these weights take no e4m3, and the new comment says all there is
        return format.without_note(UNQUANTIZED_ACTIVATIONS_NOTE)
    return _with_fp8_a(format, has_static_scales, _FP8_OR_MICROSCALED_WEIGHTS)


def _with_microscaled_a(format: Format, a_type: Dtype) -> Format:
    format = format.without_note(UNQUANTIZED_ACTIVATIONS_NOTE)
    return replace(format, name=f"{format.name}_{a_type}", a_scaling="block", microscaled_a=a_type)


def _with_fp8_a(format: Format, has_static_scales: bool, fitting_weights: str) -> Format:
    if obstacle := _obstacle(format, fitting_weights):
        return format.with_note(f"These ops keep 16-bit activations, as {obstacle}.")
    # A static scale would be applied by the op before, which cannot reorder columns for act-order.
    is_static = (
        format.checkpoint_a_scaling == "tensor" and has_static_scales and not format.act_order
    )
    a_scaling: Scaling = "tensor" if is_static else "row"
    format = format.without_note(UNQUANTIZED_ACTIVATIONS_NOTE)
    return replace(format, name=f"{format.name}_fp8", a_scaling=a_scaling)


def _obstacle(format: Format, fitting_weights: str = _FP8_WEIGHTS) -> str:
    """Says why packed weights cannot take e4m3 activations, or returns "" if they can.
    `fitting_weights` lists, for that message, the types of weights that take any quantized ones."""
    if format.w not in FP8_FORMATS:
        return f"quantized ones need {fitting_weights} weights, and these are {format.w}"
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
    yield from global_scale_notes(projections)


def warn_if_nothing_changed(projections: Sequence[Projection], source: str) -> None:
    if not any(projection.format.packed_with_quantized_a for projection in projections):
        warn(f"{source}: {FLAG} changes no dtype of this model; the spec's comments say why")


def suggest_the_flag_for_fp8(projections: Sequence[Projection], source: str) -> None:
    formats = (projection.format for projection in projections)
    if any(format.checkpoint_a_scaling != "none" and not _obstacle(format) for format in formats):
        warn(f"{source}: this checkpoint is made for FP8 activations; {FLAG} gives it those")


def suggest_the_flag_for_fp4(
    projections: Sequence[Projection], microscaled: MicroscaledChoice, source: str
) -> None:
    matrices = (matrix for projection in projections for matrix in projection.matrices)
    if microscaled.is_all_blackwell and any(map(microscaled.is_made_for_fp4, matrices)):
        warn(f"{source}: this checkpoint is made for FP4 activations; {FLAG} gives it those")
