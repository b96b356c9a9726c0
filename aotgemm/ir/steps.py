"""Defines the epilogue steps that are formulas, and the functions that a formula can call.

The other steps are in `layer_steps.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import Kind

# A call of one of these functions becomes one node, of the `NodeKind` that has the function's name.
# The values are their numbers of arguments.
PRIMITIVES = {"log": 1, "sqrt": 1, "rsqrt": 1, "abs": 1, "min": 2, "max": 2, "tanh": 1}
# The built-in formulas can call these too, but a formula in a spec cannot.
PRIVATE_PRIMITIVES = {"exp2": 1, "rcp": 1, "erf": 1, "mul_or_0": 2}

ACTIVATIONS = {
    "relu": "max(x, 0)",
    "relu_sq": "relu(x) * relu(x)",
    "gelu": "x * (0.5 * erf(0.7071067811865476 * x) + 0.5)",
    # 0.5 * (1 + tanh(u)) is sigmoid(2 * u), which keeps its precision for negative x.
    "gelu_tanh": "x * rcp(1 + exp2(x * (-0.10294323958002349 * (x * x) + -2.302208198144325)))",
    "silu": "x * sigmoid(x)",
    "sigmoid": "rcp(1 + exp2(-1.4426950408889634 * x))",
}


class Function(NamedTuple):
    """A function that formulas can call, and that is itself a formula."""

    parameters: tuple[str, ...]
    formula: str


FUNCTIONS = {
    **{name: Function(("x",), formula) for name, formula in ACTIVATIONS.items()},
    "exp": Function(("x",), "exp2(1.4426950408889634 * x)"),
    "clamp": Function(("x", "low", "high"), "min(max(x, low), high)"),
}

Action = Literal[
    "map",
    "gate",
    "store",
    "reduce_sum",
    "reduce_max",
    "reduce_lse",
    "reduce_argmax",
    "sum_parts",
    "layer",
]


@dataclass(frozen=True)
class Step:
    """The definition of a step. In its formula, `x` is the epilogue's running value.

    The action says what the step does with its formula's result:

    map        The result becomes x.
    gate       The formula has `gate` and `up` in place of x, and its result becomes x. The first
               field is the up weights.
    store      The result is written to the step's one field.
    reduce_*   The result is reduced over N, into the step's one field.
    sum_parts  The result is summed over each run of PART columns, into the step's one field.
    layer      There is no formula. `formula` holds the step's name in `layer_steps.py`.
    """

    formula: str
    fields: dict[str, Kind] = field(default_factory=dict)  # what it adds to the params struct
    action: Action = "map"
    skipped_if_zero: str | None = None  # the name of a scalar field that switches the step off
    from_spec: bool = False  # a user wrote the formula, as `expr` or `gate`
    typed_scalars: bool = False  # a spec's `dtype` key sets the type of its device scalars too

    @property
    def layer_step_name(self) -> str:
        """Its name in `layer_steps.py`, or "" if it has a formula."""
        return self.formula if self.action == "layer" else ""


@dataclass(frozen=True)
class StepUse:
    """One use of a step in an epilogue, with the keys that the spec gives it there."""

    step: Step
    rename: str | None = None  # the spec's `as`
    dtype: Dtype | None = None
    optional: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # keys that only layer steps take


def _gate(activation: str) -> Step:
    return Step(f"{activation}(gate) * up", {"up": "weight"}, "gate")


STEPS = {
    "scale": Step("x * alpha", {"alpha": "scalar"}),
    "bias": Step("x + bias", {"bias": "per_col"}),
    "residual": Step("x + residual", {"residual": "matrix"}),
    "add_c": Step("beta * c + x", {"beta": "scalar", "c": "matrix"}, skipped_if_zero="beta"),
    "device_scale": Step("x * alpha", {"alpha": "device_scalar"}, typed_scalars=True),
    "device_add_c": Step(
        "mul_or_0(beta, c) + x", {"beta": "device_scalar", "c": "matrix"}, typed_scalars=True
    ),
    "row_scale": Step("x * row_scale", {"row_scale": "per_row"}),
    "col_scale": Step("x * col_scale", {"col_scale": "per_col"}),
    "rms_scale": Step("x * rsqrt(sumsq / K + eps)", {"sumsq": "per_row", "eps": "scalar"}),
    "rms_parts": Step("x * rsqrt(parts / K + eps)", {"parts": "k_parts", "eps": "scalar"}),
    **{name: Step(f"{name}(x)") for name in (*ACTIVATIONS, "tanh")},
    "swiglu": _gate("silu"),
    "geglu": _gate("gelu_tanh"),
    "reglu": _gate("relu"),
    "glu": _gate("sigmoid"),
    "store": Step("x", {"aux": "matrix"}, "store"),
    "row_sum": Step("x", {"row_sum": "per_row"}, "reduce_sum"),
    "row_sumsq": Step("x * x", {"row_sumsq": "per_row"}, "reduce_sum"),
    "row_absmax": Step("abs(x)", {"row_absmax": "per_row"}, "reduce_max"),
    "row_lse": Step("x", {"row_lse": "per_row"}, "reduce_lse"),
    "row_argmax": Step("x", {"row_argmax": "per_row"}, "reduce_argmax"),
    "part_sumsq": Step("x * x", {"part_sumsq": "n_parts"}, "sum_parts"),
}
