"""From a list of steps to an op's program: its params fields and its nodes."""

from collections.abc import Sequence
from dataclasses import replace

from aotgemm.ir.dtypes import FLOATS, Dtype
from aotgemm.ir.formula import FormulaError, Graph
from aotgemm.ir.names import reserved
from aotgemm.ir.operand import Kind, Operand
from aotgemm.ir.packing import Packing
from aotgemm.ir.program import (
    FIRST_FIELD,
    MAX_OPERANDS,
    REDUCTIONS,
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
    composer = _Composer(a, Operand("w", "weight", w, packing=packing), d, gated=bool(gates))
    if batching == "grouped":
        composer.operands.append(Operand("offsets", "offsets", "int32"))
    composer.scale(product)
    for index, use in enumerate(uses):
        try:
            composer.apply(use)
        except FormulaError as error:
            raise StepError(index, str(error)) from None
    return replace(composer.finish(), product=product, batching=batching)


class _Composer:
    def __init__(self, a: Dtype, w: Operand, d: Dtype, gated: bool) -> None:
        self.w = w
        self.default: Dtype = d if d in FLOATS else "fp32"
        self.graph = Graph()
        self.operands = [
            Operand("a", "activation", a),
            w,
            Operand("d", "matrix", d, output=True),
        ]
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
        slot = self._add_operand(operand)
        return [] if operand.kind.endswith("blocks") else [self.graph.add("load", slot=slot)]

    def apply(self, use: Use) -> None:
        step = use.step
        self._check(use)
        slots = self._add_fields(use)
        if step.action == "gate":
            gate, up = self.values
            self.values = [self._evaluate(use, slots[0], {"gate": gate, "up": up})]
        else:
            self.values = [
                self._apply_to(use, own, x) for own, x in zip(slots, self.values, strict=True)
            ]
        if len(self.operands) - FIRST_FIELD > MAX_FIELDS:
            raise FormulaError(f"the epilogue has more than {MAX_FIELDS} params fields")
        if len(self.graph.nodes) > MAX_NODES:
            raise FormulaError(f"the epilogue has more than {MAX_NODES} operations")

    def finish(self) -> Program:
        if any(operand.output for operand in self.operands[FIRST_FIELD:]):
            self.operands[D] = replace(self.operands[D], optional=True)
        self.graph.add("store", self.values[0], slot=D)
        return Program(tuple(self.operands), _without_unused(self.graph.nodes))

    def _check(self, use: Use) -> None:
        step, kinds = use.step, set(use.step.fields.values())
        if step.action in REDUCTIONS and len(self.values) == 2:
            raise FormulaError("a row reduction cannot come before the gate")
        if use.optional and step.action == "gate":
            raise FormulaError("a gate cannot be optional")
        if use.optional and kinds <= {"scalar"}:
            raise FormulaError("'optional' needs a step with a pointer that can be null")
        if use.rename and not kinds:
            raise FormulaError("'as' needs a step with a field to name")
        always_fp32 = bool(kinds) and "weight" not in kinds and use.dtype == "fp32"
        if use.dtype and not kinds.intersection(_VARY_ALONG_N) and not always_fp32:
            raise FormulaError("'dtype' applies only to per_col and matrix fields")

    def _add_fields(self, use: Use) -> list[dict[str, int]]:
        """Adds the step's fields; returns their slots for each running value."""
        step = use.step
        slots: list[dict[str, int]] = [{} for _ in self.values]
        for name, kind in step.fields.items():
            operand = self._operand(use, name, kind, slots[0])
            slot = self._add_operand(operand)
            for own in slots:
                own[name] = slot
            if len(slots) == 2 and step.action != "gate" and kind in _VARY_ALONG_N:
                slots[1][name] = self._add_operand(replace(operand, name=f"up_{operand.name}"))
        return slots

    def _operand(self, use: Use, name: str, kind: Kind, earlier: dict[str, int]) -> Operand:
        step = use.step
        if use.rename:
            name = use.rename if len(step.fields) == 1 else f"{use.rename}_{name}"
        if kind == "scalar":
            return Operand(name, kind, "fp32")
        if kind == "weight":
            return replace(self.w, name=name)
        return Operand(
            name,
            kind,
            (use.dtype or self.default) if kind in _VARY_ALONG_N else "fp32",
            output=step.action not in ("map", "gate"),
            optional=use.optional,
            unread_if_zero=earlier[step.skipped_if_zero] if step.skipped_if_zero else None,
        )

    def _add_operand(self, operand: Operand) -> int:
        if reason := reserved(operand.name):
            raise FormulaError(reason)
        if any(operand.name == other.name for other in self.operands[FIRST_FIELD:]):
            raise FormulaError(f"the field '{operand.name}' is used twice; rename one with 'as'")
        self.operands.append(operand)
        return len(self.operands) - 1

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
            self.graph.add(action, value, slot=slot)
            return x
        for slot in slots.values():
            if self.operands[slot].nullable:
                value = self.graph.add("if_present", value, x, slot=slot)
        return value


def _without_unused(nodes: list[Node]) -> tuple[Node, ...]:
    used = {i for i, node in enumerate(nodes) if node.op in ("store", *REDUCTIONS)}
    for index in reversed(range(len(nodes))):
        if index in used:
            used.update(nodes[index].inputs)
    moved = {old: new for new, old in enumerate(sorted(used))}
    return tuple(
        replace(nodes[old], inputs=tuple(moved[i] for i in nodes[old].inputs)) for old in moved
    )
