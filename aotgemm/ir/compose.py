"""From a list of steps to an op's program: its params fields and its nodes."""

from collections.abc import Sequence
from dataclasses import replace

from aotgemm.ir import layer_steps
from aotgemm.ir.draft import Draft
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.formula import FormulaError
from aotgemm.ir.operand import PART, Axis, Kind, Operand
from aotgemm.ir.packing import Packing
from aotgemm.ir.program import (
    FIRST_FIELD,
    MAX_OPERANDS,
    REDUCTIONS,
    STORES,
    Batching,
    D,
    Node,
    Product,
    Program,
    Scaling,
)
from aotgemm.ir.steps import Use

MAX_FIELDS = MAX_OPERANDS - FIRST_FIELD
MAX_NODES = 256

_VARY_ALONG_N: tuple[Kind, ...] = ("per_col", "matrix")
_MATRICES: tuple[Kind, ...] = ("activation", "weight", "matrix")
_A_SCALES: dict[Scaling, Kind] = {"tensor": "device_scalar", "row": "per_row", "block": "a_blocks"}
_W_SCALES: dict[Scaling, Kind] = {"tensor": "device_scalar", "row": "per_col", "block": "w_blocks"}
_PLAIN = Product()


class StepError(Exception):
    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def compose(
    uses: Sequence[Use],
    a: Dtype,
    w: Dtype,
    d: Dtype,
    product: Product = _PLAIN,
    batching: Batching = "none",
    packing: Packing | None = None,
) -> Program:
    gates = [index for index, use in enumerate(uses) if use.step.action == "gate"]
    if len(gates) > 1:
        raise StepError(gates[1], "an epilogue can have only one gate")
    _check_order(uses)
    composer = _Composer(a, Operand("w", "weight", w, packing=packing), d, batching, bool(gates))
    if batching == "grouped":
        composer.operands.append(Operand("offsets", "offsets", "int32"))
    composer.scale(product)
    for index, use in enumerate(uses):
        try:
            composer.apply(use)
        except FormulaError as error:
            raise StepError(index, str(error)) from None
    program = replace(composer.finish(), product=product, batching=batching)
    if batching != "pointers":
        return program
    operands = (replace(each, by_pointers=each.kind in _MATRICES) for each in program.operands)
    return replace(program, operands=tuple(operands))


def _check_order(uses: Sequence[Use]) -> None:
    names = [use.step.formula if use.step.action == "layer" else "" for use in uses]
    for index, name in enumerate(names):
        if name and name in names[:index]:
            raise StepError(index, f"an epilogue can have only one {name}")
        if "quantize" in names[:index]:
            raise StepError(index, "quantize has to be the last step")


class _Composer(Draft):
    def __init__(self, a: Dtype, w: Operand, d: Dtype, batching: Batching, gated: bool) -> None:
        super().__init__(a, w, d, batching)
        self.w = w
        # The running value: of both products until the gate, and one from there on.
        self.values = [self.graph.add("product"), *([self.graph.add("up")] if gated else [])]

    def scale(self, product: Product) -> None:
        """Adds the scales. Those of blocks apply in the main loop, and the others here."""
        a_kind, w_kind = _A_SCALES.get(product.a_scaling), _W_SCALES.get(product.w_scaling)
        of_a = self._add_scale(Operand("a_scale", a_kind, "fp32", scales="a")) if a_kind else []
        for up, value in enumerate(self.values):
            factors = list(of_a)
            if w_kind:
                name = "up_w_scale" if up else "w_scale"
                factors += self._add_scale(
                    Operand(name, w_kind, "fp32", scales="up" if up else "w")
                )
            if factors:
                both = self.graph.add("mul", *factors) if len(factors) == 2 else factors[0]
                self.values[up] = self.graph.add("mul", value, both)

    def _add_scale(self, operand: Operand) -> list[int]:
        slot = self.add_operand(operand)
        return [] if operand.kind.endswith("blocks") else [self.graph.add("load", slot=slot)]

    def apply(self, use: Use) -> None:
        if use.step.action == "layer":
            if len(self.values) == 2 and use.step.formula not in layer_steps.MOVE_ROWS:
                raise FormulaError(f"{use.step.formula} cannot come before the gate")
            self.values[0] = layer_steps.apply(self, use, self.values[0])
        else:
            self._apply_formula(use)
        if len(self.operands) - FIRST_FIELD > MAX_FIELDS:
            raise FormulaError(f"the epilogue has more than {MAX_FIELDS} params fields")
        if len(self.graph.nodes) > MAX_NODES:
            raise FormulaError(f"the epilogue has more than {MAX_NODES} operations")

    def _apply_formula(self, use: Use) -> None:
        self._check(use)
        slots = self._add_fields(use)
        if use.step.action == "gate":
            gate, up = self.values
            self.values = [self._evaluate(use, slots[0], {"gate": gate, "up": up})]
        else:
            self.values = [
                self._apply_to(use, own, x) for own, x in zip(slots, self.values, strict=True)
            ]

    def finish(self) -> Program:
        if any(operand.output for operand in self.operands[FIRST_FIELD:]):
            self.operands[D] = replace(self.operands[D], optional=True)
        self.graph.add("store", self.values[0], slot=D)
        return Program(tuple(self.operands), _without_unused(self.graph.nodes), heads=self.heads)

    def _check(self, use: Use) -> None:
        step, kinds = use.step, set(use.step.fields.values())
        for key in use.options:
            raise FormulaError(f"this step does not take '{key}'")
        if step.action in (*REDUCTIONS, "sum_parts") and len(self.values) == 2:
            raise FormulaError("a row reduction cannot come before the gate")
        if use.optional and step.action == "gate":
            raise FormulaError("a gate cannot be optional")
        if use.optional and kinds <= {"scalar"}:
            raise FormulaError("'optional' needs a step with a pointer that can be null")
        if use.rename and not kinds:
            raise FormulaError("'as' needs a step with a field to name")
        always_so = bool(kinds) and "weight" not in kinds and use.dtype == _own_type(use)
        typed = step.typed_scalars or kinds.intersection(_VARY_ALONG_N)
        if use.dtype and not typed and not always_so:
            raise FormulaError("'dtype' applies only to per_col and matrix fields")

    def _add_fields(self, use: Use) -> list[dict[str, int]]:
        """Adds the step's fields; returns their slots for each running value."""
        step = use.step
        slots: list[dict[str, int]] = [{} for _ in self.values]
        for name, kind in step.fields.items():
            operand = self._operand(use, name, kind, slots[0])
            slot = self.add_operand(operand)
            for own in slots:
                own[name] = slot
            if len(slots) == 2 and step.action != "gate" and kind in _VARY_ALONG_N:
                slots[1][name] = self.add_operand(replace(operand, name=f"up_{operand.name}"))
        return slots

    def _operand(self, use: Use, name: str, kind: Kind, earlier: dict[str, int]) -> Operand:
        step = use.step
        if use.rename:
            name = use.rename if len(step.fields) == 1 else f"{use.rename}_{name}"
        if kind == "scalar":
            return Operand(name, kind, "fp32")
        if kind == "weight":
            return replace(self.w, name=name)
        usual = self.default if kind in _VARY_ALONG_N else _own_type(use)
        return Operand(
            name,
            kind,
            (use.dtype or usual) if kind in _VARY_ALONG_N or step.typed_scalars else usual,
            output=step.action not in ("map", "gate"),
            optional=use.optional,
            unread_if_zero=earlier[step.skipped_if_zero] if step.skipped_if_zero else None,
            own_axes=(Axis("m"), Axis("n", PART)) if kind == "n_parts" else None,
        )

    def _evaluate(self, use: Use, slots: dict[str, int], names: dict[str, int]) -> int:
        for name, slot in slots.items():
            if self.operands[slot].kind != "weight" and not self.operands[slot].output:
                names[name] = self.graph.add("load", slot=slot)
        if not use.step.from_spec:
            names["K"] = self.graph.add("k")
        return self.graph.formula(use.step.formula, names, use.step.from_spec)

    def _apply_to(self, use: Use, slots: dict[str, int], x: int) -> int:
        action = use.step.action
        value = self._evaluate(use, slots, {"x": x})
        if action != "map":
            (slot,) = slots.values()
            if action == "sum_parts":
                value = self.graph.add("sum_across", value, width=PART)
            self.graph.add("store_parts" if action == "sum_parts" else action, value, slot=slot)
            return x
        for slot in slots.values():
            if self.operands[slot].nullable:
                value = self.graph.add("if_present", value, x, slot=slot)
        return value


def _own_type(use: Use) -> Dtype:
    """Of the fields whose type cannot be chosen."""
    return "int32" if use.step.action == "reduce_argmax" else "fp32"


def _without_unused(nodes: list[Node]) -> tuple[Node, ...]:
    used = {i for i, node in enumerate(nodes) if node.op in (*STORES, *REDUCTIONS)}
    for index in reversed(range(len(nodes))):
        if index in used:
            used.update(nodes[index].inputs)
    moved = {old: new for new, old in enumerate(sorted(used))}
    return tuple(
        replace(nodes[old], inputs=tuple(moved[i] for i in nodes[old].inputs)) for old in moved
    )
