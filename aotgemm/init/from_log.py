"""Works out the smallest spec that serves the calls in a log of the cuBLAS stand-in."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, get_args

from pydantic import ValidationError

from aotgemm.errors import warn
from aotgemm.formats.call_log import Call, Step, Types
from aotgemm.init.logged_shapes import LoggedShapes, Matrix
from aotgemm.init.ops import unique_name
from aotgemm.ir.archs import PTX, parse_arch
from aotgemm.ir.compose import StepError, compose
from aotgemm.ir.program import Layout
from aotgemm.ir.steps import STEPS, StepUse
from aotgemm.kernels.families import FAMILIES
from aotgemm.plan.size import MAX_VARIANTS
from aotgemm.spec import document
from aotgemm.spec.dtype_entry import DtypeEntry
from aotgemm.spec.schema import MAX_SIZE

_SHARED = ("scale", "add_c", "bias")  # an op with these also serves the calls that lack them
_STEP_ORDER = get_args(Step.__annotations__["step"])

# `build` limits a spec's bytes and its variants. These keep what we write within both.
_MOST_OPS = 128
_MOST_SHAPES = 400
_MOST_SHAPES_OF_AN_OP = 100
_MOST_NAMED_FUNCTIONS = 30
_HEADING_BYTES = 4000  # the comments and the library's own keys
_OP_BYTES = 400  # an op's lines, without its shapes
_SHAPE_BYTES = 32  # a shape's line, without its sizes
_HELPER_VARIANTS = 6  # for one arch


@dataclass
class Op:
    dtype: Types
    fixed_steps: tuple[Step, ...] = ()  # those that each of its calls has
    shared_steps: dict[str, Step] = field(default_factory=dict)
    has_call_without_bias: bool = False
    batchings: set[str] = field(default_factory=set)
    logged_layouts: set[Layout] = field(default_factory=set)
    shapes: LoggedShapes = field(default_factory=LoggedShapes)
    work: int = 0  # the multiplications of its distinct calls

    def can_serve(self, dtype: Types, call: Call) -> bool:
        return (
            dtype == self.dtype
            and _fixed_steps(call) == self.fixed_steps
            and (call.batching == "pointers") == (self.batching == "pointers")
            and all(self.shared_steps.get(step.step, step) == step for step in call.steps)
        )

    def add_features(self, call: Call) -> None:
        self.shared_steps |= {step.step: step for step in call.steps if step.step in _SHARED}
        self.has_call_without_bias |= all(step.step != "bias" for step in call.steps)
        self.batchings.add(call.batching)

    def add_shape(self, call: Call) -> None:
        self.logged_layouts.add(call.layout)
        sizes = call.m, call.n, call.k, call.batch
        if min(sizes) > 0 and max(sizes) <= MAX_SIZE:
            self.shapes.add(call.m, Matrix(call.n, call.k, call.batch))
            self.work += call.m * call.n * call.k * call.batch

    @property
    def steps(self) -> list[str]:
        steps = _in_order([*self.shared_steps.values(), *self.fixed_steps])
        return [self._step_entry(step) for step in steps]

    def _step_entry(self, step: Step) -> str:
        """Writes a step as YAML, without the keys that have their default."""
        default_dtype = "fp32"
        if self.dtype.d in ("fp16", "bf16") and step.step in ("add_c", "bias"):
            default_dtype = self.dtype.d
        keys = []
        if step.dtype not in (None, default_dtype):
            keys.append(f"dtype: {step.dtype}")
        if step.step == "bias" and self.has_call_without_bias:
            keys.append("optional: true")
        return f"{{step: {step.step}, {', '.join(keys)}}}" if keys else step.step

    @property
    def batching(self) -> str:
        if "pointers" in self.batchings:
            return "pointers"
        return "strided" if "strided" in self.batchings else "none"

    @property
    def layouts(self) -> list[Layout]:
        return sorted(self.logged_layouts) or ["mk_nk"]

    def listed_shapes(self, op_count: int) -> dict[Matrix, list[int]]:
        """Its heaviest shapes, as many as fit in its share of a spec with `op_count` ops."""
        room = (document.MAX_BYTES - _HEADING_BYTES) // op_count - _OP_BYTES
        most = min(_MOST_SHAPES_OF_AN_OP, _MOST_SHAPES // op_count)
        listed = {}
        for matrix, rows in self.shapes.heaviest(most):
            room -= _SHAPE_BYTES + len(str([*matrix, *rows]))
            if room < 0:
                break
            listed[matrix] = rows
        return dict(sorted(listed.items()))

    def most_variants(self, archs: Sequence[int]) -> int:
        """The most variants that `build` can count for this op: its tiles, a fallback for each
        arch, and any quantizer."""
        tiles = sum(
            max(family.MAX_TILES["auto"] for family in FAMILIES.values() if arch in family.ARCHS)
            for arch in archs
        )
        helper_variants = _HELPER_VARIANTS * len(_entry(self.dtype).helpers)
        return tiles * len(self.layouts) + (1 + helper_variants) * len(archs)


def _fixed_steps(call: Call) -> tuple[Step, ...]:
    return tuple(step for step in call.steps if step.step not in _SHARED)


def _in_order(steps: Iterable[Step]) -> list[Step]:
    return sorted(steps, key=lambda step: _STEP_ORDER.index(step.step))


def _entry(dtype: Types) -> DtypeEntry:
    return DtypeEntry.model_validate({"name": "logged", **asdict(dtype)})


def _serving_dtype(call: Call, logged: Types) -> Types | None:
    """The dtype of an op for this call, or None if no spec can have such an op."""
    dtype = logged
    if "block" in (logged.scaling.a, logged.scaling.w):
        # Fast accumulation only permits less precise sums, and block scales always get full ones.
        dtype = replace(logged, fast_accum=False)
    uses = [StepUse(STEPS[step.step], dtype=step.dtype) for step in _in_order(call.steps)]
    try:
        compose(uses, dtype.a, dtype.w, dtype.d, _entry(dtype).product, call.batching)
    except (ValidationError, StepError):
        return None
    return dtype


def _op_for(call: Call, logged: Types, ops: list[Op]) -> Op | None:
    """Finds the op that can also serve this kind of call, or adds one to `ops`."""
    dtype = _serving_dtype(call, logged)
    if dtype is None:
        return None
    op = next((op for op in ops if op.can_serve(dtype, call)), None)
    if op is None:
        op = Op(dtype, _fixed_steps(call))
        ops.append(op)
    op.add_features(call)
    return op


def _dtype_name(dtype: Types) -> str:
    types = dict.fromkeys((dtype.a, dtype.w, dtype.d))
    return "tf32" if dtype.precision == "tf32" else "_".join(types)


def _fitting_ops(ops: list[Op], arch_names: Sequence[str]) -> dict[str, Op]:
    """Returns the ops by the names of their dtypes. If one spec cannot hold them all, those with
    the least work are left out."""
    archs = list({*map(parse_arch, arch_names), PTX})
    room = MAX_VARIANTS - _HELPER_VARIANTS * len(archs)  # less those of the triangular solver
    kept = []
    for index in sorted(range(len(ops)), key=lambda i: -ops[i].work)[:_MOST_OPS]:
        room -= ops[index].most_variants(archs)
        if room < 0:
            break
        kept.append(index)
    if len(kept) < len(ops):
        warn(
            f"the log needs {len(ops)} ops, and one spec has room for {len(kept)}; "
            "it has those with the most work"
        )
    named: dict[str, Op] = {}
    for index in sorted(kept):
        named[unique_name(_dtype_name(ops[index].dtype), named)] = ops[index]
    return named


def _function_list(functions: set[str]) -> str:
    text = ", ".join(sorted(functions)[:_MOST_NAMED_FUNCTIONS])
    unnamed = len(functions) - _MOST_NAMED_FUNCTIONS
    return f"{text} and {unnamed} more" if unnamed > 0 else text


def spec_values(calls: Iterable[Call]) -> dict[str, Any]:
    """Returns the values for templates/from_log.yaml.j2."""
    ops: list[Op] = []
    op_by_kind: dict[tuple[Types, tuple[Step, ...], str], Op | None] = {}
    unserved_functions: set[str] = set()
    needs_triangular_solve = False
    for call in calls:
        op = None
        if call.dtype:
            kind = call.dtype, call.steps, call.batching
            if kind not in op_by_kind:
                op_by_kind[kind] = _op_for(call, call.dtype, ops)
            op = op_by_kind[kind]
        if op:
            op.add_shape(call)
        if call.helper:
            needs_triangular_solve = True
        elif not op:
            unserved_functions.add(call.function)
    ops = ops or [Op(Types("fp32", "fp32", "fp32"))]  # a spec needs an op
    return {
        "ops_for": partial(_fitting_ops, ops),
        "ops_needed": len(ops),
        "needs_triangular_solve": needs_triangular_solve,
        "unserved_functions": _function_list(unserved_functions),
    }
