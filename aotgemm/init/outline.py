"""The outline of a spec for models: all that `templates/from_model.yaml.j2` writes as YAML.

In an outline, everything has its final name and its comments.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from aotgemm.init.fusion import Steps
from aotgemm.init.ops import Batching
from aotgemm.init.weights.formats import Format

# Where an NVFP4 checkpoint has the global scale of a matrix's activations, by its pack format.
_GLOBAL_SCALE_SOURCES = {
    "NVFP4": "the matrix's input_scale",
    "NVFP4_DIVIDED": "1 / the matrix's input_global_scale",
}


@dataclass(frozen=True)
class OpOutline:
    name: str
    steps: Steps
    comment: str
    shapes: dict[str, str]  # maps the sizes of each shape, as YAML, to its comment
    has_unlisted_shapes: bool


@dataclass(frozen=True)
class GroupOutline:
    comment_lines: list[str]
    dtype: str  # as YAML
    transposed: bool
    batching: Batching
    ops: list[OpOutline]


@dataclass(frozen=True)
class HelperOutline:
    name: str
    definition: str  # the text that follows `helper:`
    comment: str = ""


@dataclass(frozen=True)
class Outline:
    subject: str  # what the spec is for, such as "a llama model"
    comment_lines: list[str]
    groups: list[GroupOutline]
    helpers: list[HelperOutline]


def format_notes(
    format: Format, library: str, dtype_name: str, renamed_helpers: dict[str, str]
) -> Iterator[str]:
    """Yields the comments that say how to prepare the operands of a format's ops.

    `renamed_helpers` has the new name of each helper that cannot have its usual one.
    """

    def function_of(helper: str) -> str:
        return f"{library}_{renamed_helpers.get(helper, helper)}"

    from_the_format = f"from the format AOTGEMM_{format.pack_format}"
    quantizer = f"quantize_{dtype_name}"
    if format.act_order:
        yield f"Pack each matrix with {library}_pack_sorted_{dtype_name}, {from_the_format}."
        yield f"Reorder each op's A with {function_of('convert')}."
    elif format.pack_format:
        yield f"Pack each matrix with {library}_pack_{dtype_name}, {from_the_format}."
        for other in format.other_pack_formats:
            yield (
                f"These ops also serve the matrices of the format AOTGEMM_{other}, which the same "
                "function packs."
            )
    if format.a_scaling == "tensor":
        yield f"{function_of(quantizer)} makes A, with the checkpoint's input_scale."
    elif format.a_scaling != "none":
        yield f"{library}_{quantizer} makes A and its scales."
    if format.microscaled_a == "nvfp4":
        source = _GLOBAL_SCALE_SOURCES[format.pack_format]
        yield f"An op and its quantizer take the same a_global_scale, which is {source}."
    if format.w_scaling == "tensor":
        yield (
            "An op has one scale for w: bring the matrices that it joins to the largest of theirs."
        )
    yield from format.note.splitlines()
