"""The schema of a spec's `dtypes`: the keys of one entry, and which of them go together.

The docstrings of the class's fields go into docs/spec.schema.json.
"""

from typing import Annotated, Any, Literal, get_args

from pydantic import field_validator, model_validator

from aotgemm.errors import unknown
from aotgemm.ir.dtypes import (
    ALIASES,
    BITS,
    FLOATS,
    FP8,
    LARGEST,
    MICROSCALED,
    ONLY_PACKED,
    Dtype,
    promoted,
)
from aotgemm.ir.packing import FORMATS, WHOLE_ROW, Packing, ZeroPoints
from aotgemm.ir.program import Product, Scaling
from aotgemm.spec.forms import Name, any_of, choice, short_form
from aotgemm.spec.section import BadKeyError, Section
from aotgemm.spec.weight_options import check_microscaled, check_weight_options

_ELEMENT_TYPES = [dtype for dtype in BITS if dtype not in (*ONLY_PACKED, *MICROSCALED, "int64")]
_INPUT_TYPES = [dtype for dtype in _ELEMENT_TYPES if dtype != "int32"]
_NAMED_TYPES = ("fp16", "bf16", "fp32", "tf32", "int8")  # a dtype can be just one of these words
_ZERO_POINT_ALIASES = {
    "no": "false",
    "off": "false",
    "none": "false",
    "yes": "true",
    "on": "true",
    "integer": "true",
}
_ZERO_POINTS: dict[str, ZeroPoints] = {"false": "none", "true": "integer", "float": "float"}

InputType = Annotated[Dtype, choice("input type", [*_INPUT_TYPES, *MICROSCALED], ALIASES)]
AnyType = Annotated[Dtype, choice("dtype", _ELEMENT_TYPES, ALIASES)]
StepType = Annotated[Dtype, choice("dtype", [*_ELEMENT_TYPES, *MICROSCALED], ALIASES)]
WeightType = Annotated[Dtype, choice("input type", [*_INPUT_TYPES, *ONLY_PACKED], ALIASES)]
# In these two, `short_form(str, ...)` converts nothing. It only lets the JSON Schema accept a
# number or a boolean.
GroupSize = Annotated[
    str,
    choice("group_size", ("16", "32", "64", "128", "row"), {"-1": "row", "channel": "row"}),
    short_form(str, {"enum": [16, 32, 64, 128, -1]}),
]
ZeroPointsName = Annotated[
    str,
    choice("zero_points", ("false", "true", "float"), _ZERO_POINT_ALIASES),
    short_form(str, {"type": "boolean"}),
]
ScalingName = Annotated[Scaling, choice("scaling", get_args(Scaling))]
Precision = Literal["ieee", "tf32", "tf32x3"]


class DtypeEntry(Section):
    name: Name
    a: InputType
    w: WeightType
    d: AnyType | None = None
    acc: Annotated[Dtype, choice("acc", ("fp32", "fp16", "int32"), ALIASES)] | None = None
    precision: Annotated[Precision, choice("precision", get_args(Precision))] = "ieee"
    scaling: Annotated[
        dict[Literal["a", "w"], ScalingName],
        short_form(lambda text: {"a": text, "w": text}, *any_of(get_args(Scaling))),
    ] = {}
    fast_accum: bool = False
    quantize_from: Annotated[Dtype, choice("quantize_from", FLOATS, ALIASES)] | None = None
    """The type of the input of the helper that quantizes A. The default is D's type."""
    group_size: GroupSize | None = None
    """How many weights along K share a scale. Giving this key makes W a packed matrix."""
    zero_points: ZeroPointsName = "false"
    """For packed integer weights: `true` means integer zero points, and `float` means offsets."""

    @property
    def packing(self) -> Packing | None:
        if self.group_size is None and self.w not in ONLY_PACKED:
            return None
        if self.group_size is None:
            group_size = FORMATS[self.w].group_sizes[0]
        elif self.group_size == "row":
            group_size = WHOLE_ROW
        else:
            group_size = int(self.group_size)
        return Packing(
            codes=self.w,
            group_size=group_size,
            zero_points=_ZERO_POINTS[self.zero_points],
            scale_type=self.a,
        )

    @property
    def output(self) -> Dtype:
        """The type of D."""
        if self.d:
            return self.d
        return "int32" if self.a == self.w == "int8" else promoted(self.a, self.w)

    @property
    def product(self) -> Product:
        default_acc: Dtype = "int32" if self.a == self.w == "int8" else "fp32"
        return Product(
            acc=self.acc or default_acc,
            precision=self.precision,
            fast_accum=self.fast_accum,
            a_scaling=self.scaling.get("a", "none"),
            w_scaling=self.scaling.get("w", "none"),
        )

    @property
    def helpers(self) -> dict[str, tuple[Any, ...]]:
        """The kinds of helper that come with this dtype, each with the arguments of `define`."""
        helpers: dict[str, tuple[Any, ...]] = {}
        if self.packing:
            helpers["pack"] = (self.packing,)
        scaling = self.product.a_scaling
        if self.a in MICROSCALED:
            helpers["quantize"] = (self.quantize_from or self.output, self.a, "block")
        elif self.a in LARGEST and scaling in ("row", "block"):
            helpers["quantize"] = (self.quantize_from or self.output, self.a, scaling)
        return helpers

    @field_validator("d", mode="before")
    @classmethod
    def _refuse_microscaled_d(cls, name: Any) -> Any:
        if isinstance(name, str) and name.lower() in MICROSCALED:
            raise ValueError(
                f"d cannot be {name}; end the epilogue with {{step: quantize, dtype: {name}}}"
            )
        return name

    @model_validator(mode="after")
    def _check_packing(self) -> "DtypeEntry":
        if self.a in MICROSCALED:
            is_scaled = any(scaling != "none" for scaling in self.scaling.values())
            check_microscaled(self.a, self.w, self.quantize_from or self.output, is_scaled)
        check_weight_options(self.w, self.packing, has_zero_points=self.zero_points != "false")
        if not self.packing:
            return self
        if self.product.w_scaling != "none" or self.product.a_scaling == "block":
            message = (
                "packed weights hold their own scales, and a can have tensor or row scaling, "
                "as in 'scaling: {a: row}'"
            )
            raise BadKeyError("scaling", message)
        if self.product.acc != "fp32":
            raise BadKeyError("acc", "acc for packed weights can be fp32")
        if self.fast_accum and self.a in FP8:
            message = "leave fast_accum out: with packed weights, fp8 is always summed that way"
            raise BadKeyError("fast_accum", message)
        return self

    @model_validator(mode="after")
    def _check_arithmetic(self) -> "DtypeEntry":
        inputs = f"{self.a} by {self.w}"
        promoted_type = promoted(self.a, self.w)
        both_fp8 = self.a in FP8 and self.w in FP8
        scalings = set(self.scaling.values()) - {"none"}

        if promoted_type == "int8":
            accs = ["int32", "fp32"]
        elif promoted_type == "fp16" and not both_fp8:
            accs = ["fp32", "fp16"]
        else:
            accs = ["fp32"]
        if self.product.acc not in accs:
            raise BadKeyError("acc", f"acc for {inputs} can be {' or '.join(accs)}, not {self.acc}")
        if self.precision != "ieee" and promoted_type != "fp32":
            message = f"precision {self.precision} needs an fp32 input; for {inputs} it can be ieee"
            raise BadKeyError("precision", message)
        if self.fast_accum and not both_fp8:
            message = f"fast_accum needs fp8 inputs (e4m3 or e5m2) on both sides, not {inputs}"
            raise BadKeyError("fast_accum", message)
        if self.fast_accum and "block" in scalings:
            message = "fast_accum goes with scaling none, tensor or row, and not with block"
            raise BadKeyError("fast_accum", message)
        if self.quantize_from and "quantize" not in self.helpers:
            message = (
                "quantize_from needs an fp8 or int8 a with row or block scaling, or a microscaled a"
            )
            raise BadKeyError("quantize_from", message)
        if promoted_type == "int8" and scalings and not self.d:
            raise ValueError(
                f"scaled int8 by int8 has to name d: one of {', '.join(_ELEMENT_TYPES)}"
            )
        return self


def _expand_dtype(text: str) -> dict[str, Any]:
    """Turns a dtype that is one word, such as `bf16`, into the keys of a DtypeEntry."""
    name = ALIASES.get(text.lower(), text.lower())
    if name in (*FP8, "fp8"):
        raise ValueError(
            "an fp8 dtype is a mapping, such as {name: fp8, a: e4m3, w: e4m3, d: bf16, "
            f"scaling: row}}; the plain names are {', '.join(_NAMED_TYPES)}"
        )
    if name == "mxfp8":
        raise ValueError("an mxfp8 dtype is a mapping, such as {name: w4a8, a: mxfp8, w: mxfp4}")
    if name in ONLY_PACKED:
        example = f"{{name: w{BITS[name]}, a: bf16, w: {name}}}"
        raise ValueError(f"a {BITS[name]}-bit dtype is a mapping, such as {example}")
    if name not in _NAMED_TYPES:
        raise ValueError(unknown("dtype", text, _NAMED_TYPES))
    if name == "tf32":
        return {"name": name, "a": "fp32", "w": "fp32", "precision": name}
    return {"name": name, "a": name, "w": name}


DtypeOrName = Annotated[DtypeEntry, short_form(_expand_dtype, *any_of(_NAMED_TYPES, ALIASES))]
