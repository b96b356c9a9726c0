"""Works out the shape and the format of a module's matrix from the module's tensors.

A tensor's *role* is the end of its name, such as `weight`, `bias` or `scales`. The *codes* are the
tensor that holds the weights themselves, whether or not they are quantized.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from aotgemm.init.source.checkpoint import Tensor
from aotgemm.init.weights.formats import (
    MXFP4,
    PER_ROW,
    Format,
    FormatError,
    LackingTypeError,
    ScaleBlock,
    block_scaled,
    eight_bit,
    made_for_fp4_a,
    packed,
    unquantized,
)
from aotgemm.init.weights.gguf_types import GGUF_FORMATS
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.program import Scaling

FLOAT_TYPES: dict[str, Dtype] = {"F16": "fp16", "BF16": "bf16", "F32": "fp32"}
_EIGHT_BIT_TYPES: dict[str, Dtype] = {"F8_E4M3": "e4m3", "F8_E5M2": "e5m2", "I8": "int8"}

_EIGHT_BIT_SCALE_ROLES = ("weight_scale", "weight_scale_inv", "scale", "scale_inv", "scale_weight")
_INPUT_SCALE_ROLES = ("input_scale", "input_global_scale", "activation_scale", "input_scale_ub")
_PACKED_SCALE_ROLES = ("weight_scale", "weight_scale_2", "weight_global_scale", "weight_zero_point")
# For each role that can hold the codes: the other roles that the pack call, an op or a quantizer
# reads with it.
_COMPANION_ROLES = {
    "qweight": ("scales", "qzeros", "g_idx"),
    "blocks": ("scales",),
    "weight_packed": (*_PACKED_SCALE_ROLES, *_INPUT_SCALE_ROLES, "weight_shape", "weight_g_idx"),
    "weight": (*_EIGHT_BIT_SCALE_ROLES, *_PACKED_SCALE_ROLES, *_INPUT_SCALE_ROLES),
}
_UNSUPPORTED_ROLES = {"pre_quant_scale", "B"}

_GPTQ_WITHOUT_SETTINGS_NOTE = (
    "No settings came with these, so this assumes no act-order. GPTQ v2 is AOTGEMM_GPTQ_V2."
)
_E8M0_MXFP4_NOTE = (
    "A matrix's weight is the codes, and its scale is the scales. Pass both as stored."
)

Module = dict[str, Tensor]  # a module's tensors, by role


@dataclass(frozen=True)
class StoredMatrix:
    """One matrix of a checkpoint, or the same matrix of all of a layer's experts.

    `rows` and `columns` count its values in the order in which they are stored. Packed weights
    always count as [N, K].
    """

    rows: int
    columns: int
    format: Format
    bias_length: int = 0  # 0 if it has no bias
    experts: int = 0
    stacked: bool = False  # all its experts are in one tensor
    is_embedding: bool = False  # it is a table of tokens, which a GEMM uses only as a tied head
    has_e8m0_scales: bool = False


class _Weights(NamedTuple):
    shape: tuple[int, ...]  # in values, however many of them share a byte or a word
    format: Format


def matrix_roles(module: Module) -> set[str]:
    """The roles of the tensors that make up the matrix which `read_matrix` finds."""
    codes_role = _codes_role(module)
    if codes_role == "weight" and module["weight"].type not in (*_EIGHT_BIT_TYPES, "U8"):
        return {"weight", "bias"}
    return {codes_role, "bias", *_COMPANION_ROLES[codes_role]}


def _codes_role(module: Module) -> str:
    if {"qweight", "scales", "qzeros"} <= set(module):
        return "qweight"
    if {"blocks", "scales"} <= set(module) and module["blocks"].type == "U8":
        return "blocks"
    if {"weight_packed", "weight_scale"} <= set(module):
        return "weight_packed"
    return "weight"


def read_matrix(module: Module, declared: Format | None, gguf: bool) -> StoredMatrix:
    """`declared` is the format that the checkpoint's settings give the module."""
    shape, weight_format = _read_weights(module, declared, gguf)
    if "weight_g_idx" in module and weight_format.pack_format != "COMPRESSED_TENSORS":
        raise LackingTypeError("aotgemm has act-order only for integers in 32-bit words")
    return _stored_matrix(module, _Weights(shape, weight_format))


def has_e8m0_scales(module: Module) -> bool:
    scales = _eight_bit_scales(module)
    return "weight" in module and scales is not None and scales.type == "F8_E8M0"


def read_e8m0_matrix(module: Module, declared: Format | None) -> StoredMatrix:
    """Reads DeepSeek-V4's two formats: MXFP4 with two codes to a byte, and FP8 in blocks."""
    codes = module["weight"]
    scales = _eight_bit_scales(module)
    assert scales
    if codes.type in ("I8", "U8"):
        *outer_axes, row_bytes = codes.shape
        if math.prod(scales.shape) * MXFP4.group_size != 2 * math.prod(codes.shape):
            raise FormatError("its scales are not those of mxfp4")
        weights = _Weights((*outer_axes, 2 * row_bytes), replace(MXFP4, note=_E8M0_MXFP4_NOTE))
    else:
        # The user converts these scales to fp32, and then the matrix is like any other in FP8.
        converted = {
            role: tensor._replace(type="F32") if tensor is scales else tensor
            for role, tensor in module.items()
        }
        weights = _read_weights(converted, declared, gguf=False)
    return replace(_stored_matrix(module, weights), has_e8m0_scales=True)


def _eight_bit_scales(module: Module) -> Tensor | None:
    return next((module[role] for role in _EIGHT_BIT_SCALE_ROLES if role in module), None)


def _stored_matrix(module: Module, weights: _Weights) -> StoredMatrix:
    shape, weight_format = weights
    stacked = len(shape) > 2
    return StoredMatrix(
        rows=shape[-2],
        columns=shape[-1],
        format=weight_format,
        bias_length=module["bias"].shape[-1] if "bias" in module else 0,
        experts=shape[0] if stacked else 0,
        stacked=stacked,
    )


def _read_weights(module: Module, declared: Format | None, gguf: bool) -> _Weights:
    if unsupported := _UNSUPPORTED_ROLES & set(module):
        raise LackingTypeError(f"aotgemm lacks what its tensor {min(unsupported)} is for")
    codes_role = _codes_role(module)
    if codes_role == "qweight":
        return _read_gptq_or_awq(module, declared)
    if codes_role == "blocks":
        *outer_axes, block_count, _bytes_of_a_block = module["blocks"].shape
        return _Weights((*outer_axes, block_count * MXFP4.block.columns), MXFP4)
    if codes_role == "weight_packed" or {"weight", "weight_scale", "weight_scale_2"} <= set(module):
        return _read_packed_rows(module, declared)

    weight = module.get("weight")
    if not weight:
        raise _unknown_format(module)
    if weight.type in FLOAT_TYPES:
        return _Weights(weight.shape, unquantized(FLOAT_TYPES[weight.type]))
    if declared and declared.signed_codes_per_byte and weight.type in ("I8", "U8"):
        return _read_signed_int4(module, declared)
    if weight.type in _EIGHT_BIT_TYPES:
        return _Weights(weight.shape, _eight_bit_format(module, declared))
    if not gguf:
        raise _unknown_format(module)
    if weight.type not in GGUF_FORMATS:
        raise LackingTypeError(f"aotgemm lacks the GGUF type {weight.type}")
    return _Weights(weight.shape, GGUF_FORMATS[weight.type])


def _unknown_format(module: Module) -> LackingTypeError:
    tensors = ", ".join(f"{role[:40]} ({tensor.type})" for role, tensor in module.items())
    return LackingTypeError(f"aotgemm knows no format with the tensors {tensors}")


def _ceil_div(size: int, divisor: int) -> int:
    return -(-size // divisor)


def _group_size(k: int, scales_of_a_row: int, declared: Format | None) -> int:
    """A row's last group may be short, and then the shapes do not tell the size. So the size in the
    settings counts, if it fits the number of scales."""
    if declared:
        size = declared.block.columns
        if size > 1 and _ceil_div(k, size) == scales_of_a_row:
            return size
    return PER_ROW if scales_of_a_row == 1 else k // scales_of_a_row


def _read_gptq_or_awq(module: Module, declared: Format | None) -> _Weights:
    """Both put their codes into 32-bit words, and have scales of [groups, N]. AWQ fills a word
    along N, and GPTQ along K."""
    codes = module["qweight"]
    n = module["scales"].shape[-1]
    group_count = module["scales"].shape[-2]
    if codes.type != "I32":
        raise _unknown_format(module)

    if codes.shape[-1] * 8 == n:
        k = codes.shape[-2]
        awq = packed("AWQ", "int4", _group_size(k, group_count, declared), zero_points=True)
        return _Weights((*codes.shape[:-2], n, k), awq)

    if codes.shape[-1] != n:
        raise _unknown_format(module)
    bits = 32 * module["qzeros"].shape[-1] // n
    if bits not in (4, 8):
        raise LackingTypeError(f"aotgemm reads GPTQ of 4 and 8 bits, and not of {bits}")
    k = codes.shape[-2] * 32 // bits
    w: Dtype = "int4" if bits == 4 else "int8"
    gptq = packed("GPTQ", w, _group_size(k, group_count, declared), zero_points=True)
    if declared and declared.pack_format.startswith("GPTQ"):
        gptq = replace(
            gptq,
            pack_format=declared.pack_format,
            zero_points=declared.zero_points,
            note=declared.note,
            act_order=declared.act_order and group_count > 1,
        )
    else:
        gptq = replace(gptq, note=_GPTQ_WITHOUT_SETTINGS_NOTE)
    return _Weights((*codes.shape[:-2], n, k), gptq)


def _read_packed_rows(module: Module, declared: Format | None) -> _Weights:
    """Reads the formats of compressed-tensors and modelopt, which pack each row along K."""
    codes = module.get("weight_packed") or module["weight"]
    scales = module["weight_scale"]
    *outer_axes, row_length = codes.shape

    if codes.type == "U8" and scales.type in ("U8", "F8_E4M3"):  # two 4-bit floats to a byte
        if scales.type == "U8":
            fp4 = MXFP4
        else:
            pack_format = "NVFP4" if "weight_scale_2" in module else "NVFP4_DIVIDED"
            fp4 = packed(pack_format, "nvfp4", group_size=16)
        if math.prod(scales.shape) * fp4.group_size != 2 * math.prod(codes.shape):
            raise FormatError(f"its scales are not those of {fp4.name}")
        if declared and declared == fp4:
            fp4 = declared  # it may have a note, which the comparison ignores
        elif fp4.w == "nvfp4":
            # No setting speaks of the activations, so it depends on whether they have a scale.
            fp4 = made_for_fp4_a(fp4)
        return _Weights((*outer_axes, 2 * row_length), fp4)

    if codes.type != "I32" or (declared and declared.signed_codes_per_byte):
        raise _unknown_format(module)
    if not declared or declared.pack_format != "COMPRESSED_TENSORS":
        raise FormatError("only its config.json can say how many bits a weight has")
    codes_in_a_word = 8 if declared.w == "int4" else 4
    k = row_length * codes_in_a_word
    integers = packed(
        declared.pack_format,
        declared.w,
        group_size=_group_size(k, scales.shape[-1], declared),
        zero_points="weight_zero_point" in module,
        note=declared.note,
        act_order=declared.act_order or "weight_g_idx" in module,
    )
    integers = replace(integers, checkpoint_a_scaling=declared.checkpoint_a_scaling)
    return _Weights((*outer_axes, k), integers)


def _read_signed_int4(module: Module, declared: Format) -> _Weights:
    """Only the settings tell these tensors from those of 8-bit integers."""
    *outer_axes, row_bytes = module["weight"].shape
    k = row_bytes * declared.signed_codes_per_byte
    scales = _eight_bit_scales(module)
    if not scales or scales.type not in FLOAT_TYPES or "weight_zero_point" in module:
        raise _unknown_format(module)
    group_size = declared.block.columns if declared.block.columns > 1 else k
    if scales.shape != (*outer_axes, _ceil_div(k, group_size)):
        raise FormatError(
            f"scales of the shape {list(scales.shape)} are not those of int4 in groups of "
            f"{group_size}"
        )
    return _Weights((*outer_axes, k), declared)


def _eight_bit_format(module: Module, declared: Format | None) -> Format:
    """The shape of the scales tells whether they are for a tensor, a row or a block."""
    weight = module["weight"]
    w = _EIGHT_BIT_TYPES[weight.type]
    *expert_axes, n, k = weight.shape
    if w != "int8" and set(module) <= {"weight", "bias"}:
        return eight_bit(w, a_scaling="none", w_scaling="none")
    scales = _eight_bit_scales(module)
    if not scales or scales.type not in FLOAT_TYPES or "weight_zero_point" in module:
        raise _unknown_format(module)
    if declared and declared.w != w:
        declared = None

    scale_count = math.prod(scales.shape) // math.prod(expert_axes)  # for one matrix
    scale_grid = scales.shape[-2:]

    def grid_fits(block: ScaleBlock) -> bool:
        return scale_grid == (_ceil_div(n, block.rows), _ceil_div(k, block.columns))

    if declared and declared.block != ScaleBlock() and grid_fits(declared.block):
        return declared
    if scale_count == 1:
        return eight_bit(w, _activation_scaling(module, w, declared), w_scaling="tensor")
    is_vector = scale_count == max(scales.shape[len(expert_axes) :])
    if is_vector and scale_count in (n, k):
        return eight_bit(w, _activation_scaling(module, w, declared), w_scaling="row")
    if grid_fits(ScaleBlock(SCALE_BLOCK, SCALE_BLOCK)):
        return eight_bit(w, a_scaling="block", w_scaling="block")
    if len(scale_grid) < 2 or n % scale_grid[0] or k % scale_grid[1]:
        raise FormatError(f"scales of the shape {list(scales.shape)} do not fit it")
    return block_scaled(w, ScaleBlock(rows=n // scale_grid[0], columns=k // scale_grid[1]))


def _activation_scaling(module: Module, w: Dtype, declared: Format | None) -> Scaling:
    if declared:
        return declared.a_scaling
    if "input_scale" in module:
        return "tensor"
    return "none" if w == "int8" else "row"
