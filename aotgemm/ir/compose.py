"""Turns the steps of an epilogue into an op's program: its params fields and its nodes.

The steps transform a *running value*, which starts as the product and ends in D. A gated op has two
running values until its gate joins them, and each step before the gate applies to both.

The order of the operands is the layout of the op's params struct in C. The order of the nodes is
part of the compile cache's key.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from aotgemm.ir import layer_steps
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.formula import FormulaError
from aotgemm.ir.microscaling import MICROSCALINGS, Microscaling
from aotgemm.ir.nodes import REDUCTIONS, STORES, Node, NodeKind
from aotgemm.ir.operand import PART, Axis, Kind, Operand
from aotgemm.ir.packing import Packing
from aotgemm.ir.program import FIRST_FIELD, MAX_OPERANDS, Batching, D, Product, Program, Scaling
from aotgemm.ir.program_builder import ProgramBuilder
from aotgemm.ir.steps import Action, StepUse

MAX_FIELDS = MAX_OPERANDS - FIRST_FIELD
MAX_NODES = 256

_KINDS_ALONG_N: tuple[Kind, ...] = ("per_col", "matrix")
_MATRIX_KINDS: tuple[Kind, ...] = ("activation", "weight", "matrix")
_BLOCK_SCALE_KINDS: tuple[Kind, ...] = ("a_blocks", "w_blocks")
_A_SCALES: dict[Scaling, Kind] = {"tensor": "device_scalar", "row": "per_row", "block": "a_blocks"}
_W_SCALES: dict[Scaling, Kind] = {"tensor": "device_scalar", "row": "per_col", "block": "w_blocks"}
_DEFAULT_PRODUCT = Product()

# Maps the name that a field has in its step's formula to the field's slot.
_FieldSlots = dict[str, int]


class StepError(Exception):
    """The step at `index` in the epilogue is wrong, or cannot stand there."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def compose(
    uses: Sequence[StepUse],
    a: Dtype,
    w: Dtype,
    d: Dtype,
    product: Product = _DEFAULT_PRODUCT,
    batching: Batching = "none",
    packing: Packing | None = None,
) -> Program:
    """Returns the program that runs these steps on the product of A and W. Raises StepError."""
    gate_indexes = [index for index, use in enumerate(uses) if use.step.action == "gate"]
    if len(gate_indexes) > 1:
        raise StepError(gate_indexes[1], "an epilogue can have only one gate")
    _check_order_of_layer_steps(uses)

    weights = Operand("w", "weight", w, packing=packing)
    composer = _Composer(a, weights, d, batching, gated=bool(gate_indexes))
    if batching == "grouped":
        composer.operands.append(Operand("offsets", "offsets", "int32"))
    if a in MICROSCALINGS:
        composer.apply_microscales(MICROSCALINGS[a])
    composer.apply_scales(product)
    for index, use in enumerate(uses):
        try:
            composer.apply_step(use)
        except FormulaError as error:
            raise StepError(index, str(error)) from None
    return composer.finish(product)


def _check_order_of_layer_steps(uses: Sequence[StepUse]) -> None:
    earlier_names: set[str] = set()
    for index, use in enumerate(uses):
        name = use.step.layer_step_name
        if name and name in earlier_names:
            raise StepError(index, f"an epilogue can have only one {name}")
        if "quantize" in earlier_names:
            raise StepError(index, "quantize has to be the last step")
        earlier_names.add(name)


class _Composer(ProgramBuilder):
    def __init__(self, a: Dtype, w: Operand, d: Dtype, batching: Batching, gated: bool) -> None:
        super().__init__(a, w, d, batching)
        self.w = w
        # The nodes of the running values. Before a gate, the second is that of the up projection.
        self.values = [self.graph.add(NodeKind.PRODUCT)]
        if gated:
            self.values.append(self.graph.add(NodeKind.UP))

    @property
    def before_gate(self) -> bool:
        return len(self.values) == 2

    def apply_microscales(self, a_type: Microscaling) -> None:
        """Adds the scales of a microscaled A. The tensor cores apply all but the global scale."""
        scales = a_type.scales_operand("a_scale", "k", output=False)
        self.add_operand(replace(scales, scales="a"))
        if a_type.has_global_scale:
            scale = self.add_and_load(Operand("a_global_scale", "device_scalar", "fp32"))
            self.values = [self.graph.add(NodeKind.MUL, value, scale) for value in self.values]

    def apply_scales(self, product: Product) -> None:
        """Adds the scales of A and W as fields, and multiplies the running values by them."""
        a_kind = _A_SCALES.get(product.a_scaling)
        w_kind = _W_SCALES.get(product.w_scaling)

        a_scale = self._add_scale("a_scale", a_kind, scales="a")
        w_scale = self._add_scale("w_scale", w_kind, scales="w")
        self.values[0] = self._scaled(self.values[0], a_scale, w_scale)
        if self.before_gate:
            up_scale = self._add_scale("up_w_scale", w_kind, scales="up")
            self.values[1] = self._scaled(self.values[1], a_scale, up_scale)

    def _add_scale(
        self, name: str, kind: Kind | None, scales: Literal["a", "w", "up"]
    ) -> int | None:
        """Returns the node that loads the scale, or None if the epilogue has none to apply."""
        if kind is None:
            return None
        slot = self.add_operand(Operand(name, kind, "fp32", scales=scales))
        if kind in _BLOCK_SCALE_KINDS:
            return None  # Block scales change along K, so the main loop applies them.
        return self.graph.add(NodeKind.LOAD, slot=slot)

    def _scaled(self, value: int, a_scale: int | None, w_scale: int | None) -> int:
        scales = [node for node in (a_scale, w_scale) if node is not None]
        if not scales:
            return value
        scale = self.graph.add(NodeKind.MUL, *scales) if len(scales) == 2 else scales[0]
        return self.graph.add(NodeKind.MUL, value, scale)

    def apply_step(self, use: StepUse) -> None:
        if use.step.action == "layer":
            self._apply_layer_step(use)
        else:
            self._apply_formula_step(use)
        if len(self.operands) - FIRST_FIELD > MAX_FIELDS:
            raise FormulaError(f"the epilogue has more than {MAX_FIELDS} params fields")
        if len(self.graph.nodes) > MAX_NODES:
            raise FormulaError(f"the epilogue has more than {MAX_NODES} operations")

    def finish(self, product: Product) -> Program:
        """Stores the running value to D, and returns the program."""
        has_other_outputs = any(operand.output for operand in self.operands[FIRST_FIELD:])
        if has_other_outputs:
            self.operands[D] = replace(self.operands[D], optional=True)
        if self.batching == "pointers":
            self.operands = [
                replace(operand, by_pointers=operand.kind in _MATRIX_KINDS)
                for operand in self.operands
            ]
        if self.operands[D].dtype not in MICROSCALINGS:  # otherwise `quantize` has stored it
            self.graph.add(NodeKind.STORE, self.values[0], slot=D)
        return Program(
            operands=tuple(self.operands),
            nodes=_without_dead_nodes(self.graph.nodes),
            product=product,
            batching=self.batching,
            heads=self.heads,
        )

    def _apply_layer_step(self, use: StepUse) -> None:
        name = use.step.layer_step_name
        if self.before_gate and name not in layer_steps.ALLOWED_BEFORE_GATE:
            raise FormulaError(f"{name} cannot come before the gate")
        self.values[0] = layer_steps.apply(self, use, self.values[0])

    def _apply_formula_step(self, use: StepUse) -> None:
        self._check_formula_step(use)
        slots_by_value = self._add_fields(use)
        if use.step.action == "gate":
            gate, up = self.values
            self.values = [self._evaluate(use, slots_by_value[0], {"gate": gate, "up": up})]
        else:
            self.values = [
                self._apply_to_value(use, slots, x)
                for slots, x in zip(slots_by_value, self.values, strict=True)
            ]

    def _check_formula_step(self, use: StepUse) -> None:
        step = use.step
        kinds = set(step.fields.values())
        if use.options:
            first_key = next(iter(use.options))
            raise FormulaError(f"this step does not take '{first_key}'")
        if step.action in (*REDUCTIONS, "sum_parts") and self.before_gate:
            raise FormulaError("a row reduction cannot come before the gate")
        if use.optional and step.action == "gate":
            raise FormulaError("a gate cannot be optional")
        if use.optional and kinds <= {"scalar"}:
            raise FormulaError("'optional' needs a step with a pointer that can be null")
        if use.rename and not kinds:
            raise FormulaError("'as' needs a step with a field to name")

        if use.dtype in MICROSCALINGS:
            raise FormulaError(f"only the step quantize can have a dtype of {use.dtype}")
        # Where a spec cannot choose the fields' type, it may still name the one that they have.
        can_choose_dtype = step.typed_scalars or kinds.intersection(_KINDS_ALONG_N)
        names_fixed_dtype = bool(kinds) and "weight" not in kinds and use.dtype == _fixed_dtype(use)
        if use.dtype and not can_choose_dtype and not names_fixed_dtype:
            raise FormulaError("'dtype' applies only to per_col and matrix fields")

    def _add_fields(self, use: StepUse) -> list[_FieldSlots]:
        """Adds the step's fields, and returns their slots for each running value.

        Before a gate, the two running values have different columns. So a field that varies along
        N is added twice, as `bias` and `up_bias`. The two values share every other field.
        """
        slots: _FieldSlots = {}
        up_slots: _FieldSlots = {}
        for name, kind in use.step.fields.items():
            operand = self._field_operand(use, name, kind, earlier_slots=slots)
            slots[name] = self.add_operand(operand)
            if self.before_gate and use.step.action != "gate" and kind in _KINDS_ALONG_N:
                up_slots[name] = self.add_operand(replace(operand, name=f"up_{operand.name}"))
            else:
                up_slots[name] = slots[name]
        return [slots, up_slots] if self.before_gate else [slots]

    def _field_operand(
        self, use: StepUse, name: str, kind: Kind, earlier_slots: _FieldSlots
    ) -> Operand:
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
            self._field_dtype(use, kind),
            output=step.action not in ("map", "gate"),
            optional=use.optional,
            unread_if_zero=earlier_slots[step.skipped_if_zero] if step.skipped_if_zero else None,
            own_axes=(Axis("m"), Axis("n", per=PART)) if kind == "n_parts" else None,
        )

    def _field_dtype(self, use: StepUse, kind: Kind) -> Dtype:
        if kind in _KINDS_ALONG_N:
            return use.dtype or self.default_dtype
        if use.step.typed_scalars and use.dtype:
            return use.dtype
        return _fixed_dtype(use)

    def _evaluate(self, use: StepUse, slots: _FieldSlots, values: dict[str, int]) -> int:
        """Adds the step's formula over the running `values` and its fields; returns its node."""
        variables = dict(values)
        for name, slot in slots.items():
            operand = self.operands[slot]
            if operand.kind != "weight" and not operand.output:
                variables[name] = self.graph.add(NodeKind.LOAD, slot=slot)
        if not use.step.from_spec:
            variables["K"] = self.graph.add(NodeKind.K)
        return self.graph.add_formula(use.step.formula, variables, use.step.from_spec)

    def _apply_to_value(self, use: StepUse, slots: _FieldSlots, x: int) -> int:
        """Applies a step other than a gate to the running value `x`, and returns the new one."""
        result = self._evaluate(use, slots, {"x": x})
        if use.step.action != "map":
            (output_slot,) = slots.values()
            self._write_output(use.step.action, result, output_slot)
            return x
        # The step leaves x as it is when any of its pointers is null.
        for slot in slots.values():
            if self.operands[slot].nullable:
                result = self.graph.add(NodeKind.IF_PRESENT, result, x, slot=slot)
        return result

    def _write_output(self, action: Action, value: int, slot: int) -> None:
        if action == "sum_parts":
            partial_sums = self.graph.add(NodeKind.SUM_ACROSS, value, width=PART)
            self.graph.add(NodeKind.STORE_PARTS, partial_sums, slot=slot)
        else:
            # `store` and the reductions have the same names as their nodes.
            self.graph.add(NodeKind(action), value, slot=slot)


def _fixed_dtype(use: StepUse) -> Dtype:
    """The type of those fields of the step whose type a spec cannot choose."""
    return "int32" if use.step.action == "reduce_argmax" else "fp32"


def _without_dead_nodes(nodes: list[Node]) -> tuple[Node, ...]:
    """Drops the nodes that no output depends on, and renumbers the inputs of the rest."""
    live = {index for index, node in enumerate(nodes) if node.op in (*STORES, *REDUCTIONS)}
    for index in reversed(range(len(nodes))):
        if index in live:
            live.update(nodes[index].inputs)

    new_indexes = {old: new for new, old in enumerate(sorted(live))}
    kept = []
    for old_index in new_indexes:
        node = nodes[old_index]
        kept.append(replace(node, inputs=tuple(new_indexes[index] for index in node.inputs)))
    return tuple(kept)
