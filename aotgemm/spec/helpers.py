"""The schema of a spec's `helpers`: the kinds of helper, and the keys that each one takes.

The docstrings of the public classes and of their fields go into docs/spec.schema.json.
"""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from aotgemm.ir.dtypes import ALIASES, FLOATS, FP8, LARGEST, MICROSCALED, Dtype
from aotgemm.ir.program import Scaling
from aotgemm.spec.forms import any_of, choice, short_form
from aotgemm.spec.section import BadKeyError, Section

Float = Annotated[Dtype, choice("dtype", FLOATS, ALIASES)]
Quantized = Annotated[Dtype, choice("type to quantize to", (*LARGEST, *MICROSCALED), ALIASES)]
Normalized = Annotated[Dtype, choice("type of the result", (*FLOATS, *LARGEST), ALIASES)]
Score = Annotated[Literal["softmax", "sigmoid"], choice("score", ("softmax", "sigmoid"))]
Cached = Annotated[Dtype, choice("type of a cache", (*FLOATS, *FP8), ALIASES)]
Index = Annotated[Dtype, choice("index type", ("int32", "int64"))]
TopK = Annotated[int, Field(ge=1, le=32)]


class _Entry(Section):
    """The fields after `helper` are passed, in order, to `define` in that helper's module."""

    helper: str

    @property
    def options(self) -> tuple[Any, ...]:
        return tuple(self.model_dump(exclude={"helper"}).values())


class _TypedEntry(_Entry):
    dtype: Float = "bf16"


class QuantizeEntry(_TypedEntry):
    helper: Annotated[str, choice("helper", ["quantize"])]
    to: Quantized = "e4m3"
    scaling: Annotated[Scaling, choice("scaling", ("tensor", "row", "block"))] = "tensor"
    """With `tensor`, a static scale is an input. With `row` or `block`, scales are an output."""

    @model_validator(mode="after")
    def _check_scaling(self) -> "QuantizeEntry":
        names_scaling = "scaling" in self.model_fields_set
        if self.to in MICROSCALED and names_scaling and self.scaling != "block":
            raise BadKeyError("scaling", f"{self.to} always has block scales; leave 'scaling' out")
        return self


class ConvertEntry(_Entry):
    helper: Annotated[str, choice("helper", ["convert"])]
    source: Float = Field("fp32", alias="from")
    """The type of `x`."""
    to: Float = "bf16"
    """The type of the result. It may be the same as `from`, to reorder columns only."""

    @field_validator("to", mode="before")
    @classmethod
    def _refuse_8_bit_types(cls, name: Any) -> Any:
        if isinstance(name, str) and ALIASES.get(name.lower(), name.lower()) in LARGEST:
            raise ValueError(f"convert computes no scales, so for {name} use the helper quantize")
        return name


class NormEntry(_TypedEntry):
    helper: Annotated[str, choice("helper", ["rms_norm"])]
    to: Normalized | None = None
    """The type of `y`. By default it is `dtype`, or e4m3 if there is a `scaling`."""
    scaling: Annotated[Scaling, choice("scaling", ("none", "tensor", "row", "block"))] = "none"
    """Any value but `none` quantizes the result, to the type that `to` names."""
    plus_one: bool = False
    """Multiply by 1 + weight in place of the weight, as Gemma does."""

    @model_validator(mode="after")
    def _check_quantizing(self) -> "NormEntry":
        if self.to in LARGEST and self.scaling == "none":
            raise BadKeyError("to", f"'to' needs a scaling of tensor, row or block for {self.to}")
        if self.to in FLOATS and self.scaling != "none":
            raise BadKeyError("to", f"with a scaling, 'to' is one of {', '.join(LARGEST)}")
        return self


class RouteEntry(_TypedEntry):
    helper: Annotated[str, choice("helper", ["route"])]
    experts: Annotated[int, Field(ge=1, le=1024)]
    top_k: TopK
    score: Score = "softmax"
    renormalize: bool = True
    n_group: Annotated[int, Field(ge=1, le=64)] = 1
    """Split the experts into this many equal sets. A token uses only the `topk_group` best sets."""
    topk_group: Annotated[int, Field(ge=1)] = 1
    sorted_weights: bool = False
    """Add the output `row_weights`: the weights in the order of the grouped op's rows."""

    @model_validator(mode="after")
    def _check_expert_counts(self) -> "RouteEntry":
        experts_per_set = self.experts // self.n_group
        if self.experts % self.n_group or (self.n_group > 1 and experts_per_set < 2):
            raise BadKeyError("n_group", "n_group has to divide experts, into sets of at least 2")
        if self.topk_group > self.n_group:
            raise BadKeyError("topk_group", f"topk_group can be at most n_group, {self.n_group}")
        eligible_experts = experts_per_set * self.topk_group
        if self.top_k > eligible_experts:
            raise BadKeyError("top_k", f"top_k can be at most {eligible_experts}")
        return self


class CombineEntry(_TypedEntry):
    helper: Annotated[str, choice("helper", ["combine"])]
    top_k: TopK


class SolveEntry(_Entry):
    helper: Annotated[str, choice("helper", ["triangular_solve"])]


class DynamicRouteEntry(_TypedEntry):
    helper: Annotated[str, choice("helper", ["dynamic_route"])]


class SortExpertsEntry(_Entry):
    helper: Annotated[str, choice("helper", ["sort_experts"])]


class DynamicCombineEntry(_TypedEntry):
    helper: Annotated[str, choice("helper", ["dynamic_combine"])]


class RopeEntry(_TypedEntry):
    helper: Annotated[str, choice("helper", ["rope"])]
    table_dtype: Float | None = None
    """The type of `cos` and `sin`. It is `dtype` by default."""
    cache_dtype: Cached | None = None
    """The type of the caches. It is `dtype` by default."""
    index: Index = "int64"
    """The type of `positions` and `slot_mapping`."""


class LayerNormEntry(_TypedEntry):
    helper: Annotated[str, choice("helper", ["layer_norm"])]


class ActivationEntry(_TypedEntry):
    helper: Annotated[str, choice("helper", ["activation"])]


KINDS = (
    "rms_norm",
    "quantize",
    "convert",
    "route",
    "combine",
    "triangular_solve",
    "dynamic_route",
    "sort_experts",
    "dynamic_combine",
    "rope",
    "layer_norm",
    "activation",
)


def _with_canonical_kind(entry: Any) -> dict[str, Any]:
    """Checks the `helper` key first, because its value picks the class that checks the rest."""
    if not isinstance(entry, dict) or "helper" not in entry:
        raise ValueError(f"a helper is a mapping with the key 'helper': one of {', '.join(KINDS)}")
    return entry | {"helper": choice("helper", KINDS).convert(entry["helper"])}


# pydantic applies the annotations from the last to the first.
HelperEntry = Annotated[
    Annotated[NormEntry, Tag("rms_norm")]
    | Annotated[QuantizeEntry, Tag("quantize")]
    | Annotated[ConvertEntry, Tag("convert")]
    | Annotated[RouteEntry, Tag("route")]
    | Annotated[CombineEntry, Tag("combine")]
    | Annotated[SolveEntry, Tag("triangular_solve")]
    | Annotated[DynamicRouteEntry, Tag("dynamic_route")]
    | Annotated[SortExpertsEntry, Tag("sort_experts")]
    | Annotated[DynamicCombineEntry, Tag("dynamic_combine")]
    | Annotated[RopeEntry, Tag("rope")]
    | Annotated[LayerNormEntry, Tag("layer_norm")]
    | Annotated[ActivationEntry, Tag("activation")],
    Discriminator(lambda entry: entry["helper"]),
    BeforeValidator(_with_canonical_kind),
    short_form(lambda text: {"helper": text}, *any_of(KINDS)),
]
