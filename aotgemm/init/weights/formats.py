"""The formats in which a matrix can be stored. Each becomes an entry of a spec's `dtypes`."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from aotgemm.ir.dtypes import FLOATS, Dtype
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.packing import GROUP_SIZES, WHOLE_ROW
from aotgemm.ir.program import Scaling

# The group size by which quantizers' settings say that a whole row shares one scale.
PER_ROW = -1

UNQUANTIZED_ACTIVATIONS_NOTE = (
    "The activations are not quantized, although the checkpoint's makers do that."
)


class FormatError(Exception):
    """aotgemm cannot multiply by weights that are stored in this way."""


class LackingTypeError(FormatError):
    """A tensor is sound, but aotgemm lacks its type. The other tensors can still get ops."""


class ScaleBlock(NamedTuple):
    """The elements of a matrix that share a scale. No GPU's share of the matrix may cut a block.
    A scale for a whole row or tensor survives any cut, so it counts as 1 by 1."""

    rows: int = 1
    columns: int = 1


@dataclass(frozen=True)
class Format:
    name: str
    w: Dtype
    a_scaling: Scaling = "none"  # unless this is "none", A is quantized to `quantized_a_type`
    w_scaling: Scaling = "none"
    # For weights that have to be packed: the pack call's format, without the prefix AOTGEMM_.
    pack_format: str = ""
    # Further formats of the pack call that the model has, and that need just the same dtype.
    other_pack_formats: tuple[str, ...] = ()
    # A group's columns are scattered along K. Packing sorts them, and A has to be reordered alike.
    act_order: bool = False
    block: ScaleBlock = field(default_factory=ScaleBlock)
    zero_points: str = "false"  # as a spec writes it: false, true or float
    note: str = field(default="", compare=False)  # comments for the spec, one on each line
    fp32_result: bool = False  # D is fp32, whatever type the model's activations have
    # For packed weights: the scales of the FP8 activations that the checkpoint was made for.
    checkpoint_a_scaling: Scaling = field(default="none", compare=False)
    # For FP4 weights: their own type, if the checkpoint was made for activations of that type.
    checkpoint_fp4_a: Dtype | None = field(default=None, compare=False)
    microscaled_a: Dtype | None = None  # the type of a microscaled A, whose `a_scaling` is "block"
    # Set if int4 codes are stored in two's complement, with one or two of them in a byte.
    signed_codes_per_byte: Literal[0, 1, 2] = 0

    @property
    def packed_with_quantized_a(self) -> bool:
        return bool(self.pack_format) and self.a_scaling != "none"

    @property
    def quantized_a_type(self) -> Dtype:
        if self.microscaled_a:
            return self.microscaled_a
        return "e4m3" if self.pack_format else self.w

    def with_note(self, note: str) -> "Format":
        return replace(self, note=f"{self.note}\n{note}".strip())

    def without_note(self, note: str) -> "Format":
        return replace(self, note=self.note.replace(note, "").strip())

    def with_fp32_result(self) -> "Format":
        """The new format has another name, so that a caller whose buffer holds 16-bit values fails
        to link."""
        return replace(self, name=f"{self.name}_to_fp32", fp32_result=True)

    @property
    def group_size(self) -> int:
        """The group size for the packed weights: the largest that divides the checkpoint's."""
        sizes = (size for size in _finite_group_sizes(self.w) if self.block.columns % size == 0)
        return max(sizes, default=WHOLE_ROW)

    def a_type(self, activations: Dtype) -> Dtype:
        """The type of an op's A. `activations` is the type of the model's activations."""
        if self.a_scaling != "none":
            return self.quantized_a_type
        if self.pack_format and activations == "fp32":
            return "bf16"  # packed weights take no fp32 activations
        return activations

    def dtypes_entry(self, name: str, activations: Dtype) -> str:
        """Writes this format as YAML. `activations` is the type of the model's activations."""
        if self.w == activations and not self.fp32_result:
            return activations
        keys = {"name": name, "a": self.a_type(activations), "w": self.w}
        if self.microscaled_a:
            keys["d"] = activations
            if self.fp32_result:
                keys["quantize_from"] = activations
        elif self.pack_format:
            if activations == "fp32" or self.packed_with_quantized_a:
                keys["d"] = activations
            if len(GROUP_SIZES[self.w]) > 1:
                keys["group_size"] = "row" if self.group_size == WHOLE_ROW else str(self.group_size)
            if self.zero_points != "false":
                keys["zero_points"] = self.zero_points
            if self.packed_with_quantized_a:
                keys["scaling"] = f"{{a: {self.a_scaling}}}"
                if self.act_order and activations == "fp32":
                    keys["quantize_from"] = "bf16"  # which is what the helper convert writes
                elif self.fp32_result and self.a_scaling == "row":
                    keys["quantize_from"] = activations
        else:
            keys["d"] = activations
            if self.w not in FLOATS:
                keys["scaling"] = self._scaling_entry()
        if self.fp32_result:
            keys["d"] = "fp32"
        return "{" + ", ".join(f"{key}: {value}" for key, value in keys.items()) + "}"

    def _scaling_entry(self) -> str:
        if self.a_scaling == self.w_scaling:
            return self.a_scaling
        return f"{{a: {self.a_scaling}, w: {self.w_scaling}}}"


def _finite_group_sizes(w: Dtype) -> list[int]:
    return [size for size in GROUP_SIZES[w] if size != WHOLE_ROW]


def unquantized(dtype: Dtype) -> Format:
    return Format(name=dtype, w=dtype)


def eight_bit(w: Dtype, a_scaling: Scaling, w_scaling: Scaling) -> Format:
    """8-bit weights that an op reads as they are stored, with no packing."""
    if w_scaling == "block":
        block = ScaleBlock(rows=SCALE_BLOCK, columns=SCALE_BLOCK)
    elif a_scaling == "block":
        block = ScaleBlock(columns=SCALE_BLOCK)
    else:
        block = ScaleBlock()
    name = "int8" if w == "int8" else "fp8"
    return Format(name=name, w=w, a_scaling=a_scaling, w_scaling=w_scaling, block=block)


def packed(
    pack_format: str,
    w: Dtype,
    group_size: int,
    zero_points: bool = False,
    scale_rows: int = 1,
    note: str = "",
    act_order: bool = False,
) -> Format:
    """Weights that have to be packed. `group_size` columns of `scale_rows` rows share a scale."""
    if w not in GROUP_SIZES:
        raise FormatError(
            f"aotgemm has no {w} weights with scales for {scale_rows} x {group_size} of them"
        )
    least = min(_finite_group_sizes(w))
    if group_size != PER_ROW and (group_size <= 0 or group_size % least):
        raise FormatError(
            f"{w} weights need groups of a multiple of {least}, and not of {group_size}"
        )
    return Format(
        name="fp8" if w == "e4m3" else w,
        w=w,
        pack_format=pack_format,
        act_order=act_order and group_size != PER_ROW,  # a row's only group is never scattered
        block=ScaleBlock(rows=scale_rows, columns=max(group_size, 1)),
        zero_points="true" if zero_points else "false",
        note=note,
    )


def signed_int4(codes_per_byte: Literal[1, 2], group_size: int) -> Format:
    """No pack format has codes in two's complement, so the user has to add 8 to each code."""
    if codes_per_byte == 2:
        pack_format = "COMPRESSED_TENSORS"
        note = "First XOR each byte of weight with 0x88. Its scales are weight_scale_inv."
    else:
        pack_format = "PLAIN"
        note = "First add 8 to each signed byte of weight. Its scales are weight_scale."
    integers = packed(pack_format, "int4", group_size, note=note)
    return replace(integers, signed_codes_per_byte=codes_per_byte)


def block_scaled(w: Dtype, block: ScaleBlock) -> Format:
    """8-bit weights with a scale for each block. The activations are quantized too if the kernels
    have blocks of this size. Otherwise the weights are packed."""
    if block.rows == block.columns == SCALE_BLOCK:
        return eight_bit(w, a_scaling="block", w_scaling="block")
    note = (
        f"Pass scale_rows = {block.rows} and group_size = {block.columns}. "
        f"{UNQUANTIZED_ACTIVATIONS_NOTE}"
    )
    return packed("PLAIN", w, group_size=block.columns, scale_rows=block.rows, note=note)


def made_for_fp4_a(weights: Format) -> Format:
    """Marks FP4 weights whose checkpoint quantizes the activations to the same type."""
    return replace(weights, checkpoint_fp4_a=weights.w)


MXFP4 = packed("MXFP4", "mxfp4", group_size=32)
