"""One problem for one op: its operands on the GPU, its C structs, and the check of its result."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from aotgemm.binding.calls import ANY_WORKSPACE, Call, Strided
from aotgemm.binding.library import AUTO, NOT_SUPPORTED, Op
from aotgemm.check.gpu import gpu
from aotgemm.check.indexes import Indexes
from aotgemm.check.intervals import Array
from aotgemm.check.matrix import POISON, Expectation, Matrix, Pointers, View
from aotgemm.check.packing import pack
from aotgemm.check.patterns import PERIOD_M, VARIETIES, Patterns, Values
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import Layout

# padded: rows start 16-byte aligned, with gaps. unaligned: nothing is. transposed: column-major.
Placement = Literal["packed", "padded", "unaligned", "transposed"]


def place(
    shape: tuple[int, int], dtype: Dtype, placement: Placement, turned: bool = False, count: int = 1
) -> Matrix:
    """A `turned` matrix is placed as its transpose would be."""
    rows, cols = shape[::-1] if turned else shape
    strides = {
        "packed": (cols, 1),
        "padded": (cols + 16 + -cols % 16, 1),
        "unaligned": (cols + 1 + cols % 2, 1),
        "transposed": (1, rows + 1),
    }[placement]
    gap = {"packed": 0, "padded": 48}.get(placement, 1)
    shift = int(placement == "unaligned")
    return Matrix(shape, dtype, strides[::-1] if turned else strides, shift, count, gap)


def skewed_offsets(rows: int, groups: int) -> list[int]:
    """Rows choose among the groups by Zipf's law."""
    random = np.random.default_rng([rows, groups])
    weights = 1 / (1 + random.permutation(groups))
    return [0, *np.cumsum(random.multinomial(rows, weights / weights.sum())).tolist()]


@dataclass(frozen=True)
class Trial:
    """What a case is made of. It needs no GPU."""

    shape: Shape
    placement: Placement = "packed"
    given: Mapping[str, Any] = field(default_factory=dict)  # a number, a 2-D pattern, or None
    layout: Layout = "mk_nk"
    turned: Collection[str] = ()  # operands that are column-major
    broadcast: Collection[str] = ()  # and those with no batch stride
    values: Values = "normal"
    in_place: tuple[int, int] | None = None  # the slots of an output, and of the input that it is


class Case:
    def __init__(self, op: Op, shape: Sequence[int], *args: Any, **keys: Any) -> None:
        """Takes a Trial's fields. N is rounded up to whole heads, if the op has any."""
        m, n, *others = shape
        n += -n % (op.program.heads.dim if op.program.heads else 1)
        self.op, self.trial = op, Trial(Shape(m, n, *others), *args, **keys)
        self.shape, self.layout = self.trial.shape, self.trial.layout
        self.call = Call(op, self.shape)
        self.rows = self._rows_by_batch()
        self._indexes = Indexes(op.program, self.shape, self.rows)
        self._scattered: dict[int, Strided] = {}  # the outputs whose rows lie anywhere
        self._pointers: dict[tuple[int, Matrix, int], Pointers] = {}
        self._maker = Patterns(op.program, self.shape, self.trial.given, self.trial.values)
        self.varieties: list[dict[int, Array]] = [{} for _ in self.rows[:VARIETIES]]
        self.patterns = self.varieties[0]
        self.matrices: dict[int, Matrix] = {}
        self.workspace = Matrix((1, 0), "fp32")
        for slot, operand in enumerate(op.program.operands):
            if self.trial.given.get(operand.name, 0) is not None:
                self._add_operand(slot, operand)
        if self.trial.in_place:
            output, source = self.trial.in_place
            self.bind(source, self.matrices[output])

    def _rows_by_batch(self) -> list[range]:
        m, _, _, batch = self.shape
        if not self.op.program.grouped:
            return [range(m)] * (batch if self.op.program.stacked else 1)
        # Rows in no group, at either end.
        outside = 0 if self.trial.placement == "packed" else m // 10
        offsets = [outside + offset for offset in skewed_offsets(m - 2 * outside, batch)]
        return [range(*ends) for ends in pairwise(self.trial.given.get("offsets", offsets))]

    def _add_operand(self, slot: int, operand: Operand) -> None:
        if operand.kind == "offsets":
            offsets = np.array([[self.rows[0].start, *(rows.stop for rows in self.rows)]], float)
            self.bind(slot, Matrix(operand.extent(*self.shape), "int32").fill(offsets))
            return
        if operand.kind in ("integer", "list"):
            self._add_index(slot, operand, self._indexes.values[slot])
            return
        if operand.kind == "cache":
            heads_first = self.trial.placement != "packed"
            self.matrices[slot], self._scattered[slot] = self._indexes.new_cache(
                operand, heads_first
            )
            self.call.set(slot, self._scattered[slot])
            return
        for variety, patterns in enumerate([] if operand.output else self.varieties):
            patterns[slot] = self._maker.make(slot, variety if self._varies(slot) else 0)
        if operand.kind == "scalar":
            self.call.set(slot, self.patterns[slot].item())
            return
        self.bind(slot, self._allocate(slot, operand))
        if not operand.output:
            self._fill(slot)
        elif operand.index:
            self._scattered[slot] = self.matrices[slot].strided

    def _add_index(self, slot: int, operand: Operand, value: Any) -> None:
        for patterns in self.varieties:
            patterns[slot] = np.array(value, float, ndmin=2)[:, :PERIOD_M]
        if operand.kind == "integer":
            self.call.set(slot, value)
        else:
            self.bind(slot, Matrix((1, len(value)), operand.dtype).write_list(value))

    def _fill(self, slot: int) -> None:
        if (operand := self.op.program.operands[slot]).index and operand.kind != "table":
            self.matrices[slot].fill(self._indexes.gathered([own[slot] for own in self.varieties]))
            return
        parts = self.parts(slot) if self._varies(slot) else [self.matrices[slot]]
        for variety, patterns in enumerate(self.varieties[: len(parts)]):
            first, *others = parts[variety::VARIETIES]
            if self.op.program.operands[slot].packing:
                pack(
                    self.op.packer(),
                    self._maker.quantized(slot, variety),
                    self.shape.n,
                    [first, *others],
                )
            else:
                first.fill(patterns[slot], *others)

    def _varies(self, slot: int) -> bool:
        return self._is_batched(slot) or self._follows_groups(slot)

    def _is_batched(self, slot: int) -> bool:
        program = self.op.program
        return program.is_batched(slot) and program.operands[slot].name not in self.trial.broadcast

    def _follows_groups(self, slot: int) -> bool:
        return self.op.program.grouped and self.op.program.operands[slot].axes[0].dim == "m"

    def _allocate(self, slot: int, operand: Operand) -> Matrix:
        size, count = operand.extent(*self.shape), len(self.rows) if self._is_batched(slot) else 1
        if operand.row_count:
            size = self._indexes.values[operand.row_count], size[1]
        if operand.packing:
            return Matrix(
                size, "int8", count=count, gap=0 if self.trial.placement == "packed" else 48
            )
        if self.trial.placement == "padded" and operand.kind in (
            "per_row",
            "per_col",
            "device_scalar",
        ):
            # The fast path has to take a vector that is only 4-byte aligned.
            return Matrix(size, operand.dtype, shift=4 // operand.size, count=count)
        by_layout = self.op.in_layout(self.layout).transposed(slot)
        turned = by_layout or operand.name in self.trial.turned
        return place(size, operand.dtype, self.trial.placement, turned, count)

    def parts(self, slot: int) -> list[View]:
        """An operand's share for each matrix of the batch, or each group."""
        matrix, by_rows = self.matrices[slot], self._follows_groups(slot)
        parts = [matrix.part(i, rows if by_rows else None) for i, rows in enumerate(self.rows)]
        operand = self.op.program.operands[slot]
        # Backwards, so that no stride can stand in for the pointers.
        return parts[::-1] if operand.by_pointers and operand.kind != "weight" else parts

    def bind(self, slot: int, matrix: Matrix) -> None:
        self.matrices[slot] = matrix
        self.call.set(slot, self.passed(slot))

    def passed(self, slot: int, shift: int = 0) -> Strided:
        """An operand as the call takes it; or a copy of it that lies `shift` bytes further on."""
        matrix = self.matrices[slot]
        if not self.op.program.operands[slot].by_pointers:
            return matrix.strided._replace(address=matrix.address + shift)
        if (slot, matrix, shift) not in self._pointers:
            self._pointers[slot, matrix, shift] = Pointers(self.parts(slot), shift)
        return self._pointers[slot, matrix, shift].strided

    def prepare(self, algo: int = AUTO, flags: int = 0) -> int | None:
        """Sets the flags and a workspace. Returns the algo that will run, or None if none fits."""
        self.call.problem.flags = flags
        self.call.set_workspace(0, ANY_WORKSPACE)
        status, plan = self.call.query(gpu().stream, algo)
        if status == NOT_SUPPORTED:
            return None
        self.op.library.require(status)
        if plan.workspace_bytes != self.workspace.span:
            self.workspace = Matrix((1, plan.workspace_bytes // 4), "fp32")
        self.call.set_workspace(self.workspace.address, plan.workspace_bytes)
        return int(plan.algo_id)

    def launch(self, algo: int = AUTO) -> None:
        if self.trial.in_place:
            self._fill(self.trial.in_place[1])
        self.op.library.require(self.call.run(gpu().stream, algo))

    @cached_property
    def expectations(self) -> list[dict[int, Expectation]]:
        """For each variety, by slot."""
        return [
            {
                slot: Expectation(expected, self.op.program.operands[slot].dtype)
                for slot, expected in self._maker.answer(patterns).items()
                if slot in self.matrices
            }
            for patterns in self.varieties
        ]

    def faults(self) -> list[str]:
        """What the last launch got wrong. Leaves the outputs and the workspace poisoned again."""
        faults = []
        for slot in self.expectations[0]:
            own, matrix = [each[slot] for each in self.expectations], self.matrices[slot]
            if passed := self._scattered.get(slot):
                fault = self._indexes.fault(slot, matrix, passed, [each.expected for each in own])
            else:
                parts = enumerate(self.parts(slot))
                fault = matrix.check([(view, own[index % VARIETIES]) for index, view in parts])
            if fault:
                faults.append(f"{self.op.program.operands[slot].name} {fault}")
        workspace = self.workspace
        if workspace.span:
            workspace.memory.fill(POISON, workspace.start, workspace.span)
            if not workspace.is_poison():
                faults.append("bytes around the workspace were written")
        return faults

    def check(self, algo: int = AUTO, flags: int = 0) -> list[str] | None:
        """Runs an algo and returns its faults, or None if it does not take this case."""
        if self.prepare(algo, flags) is None:
            return None
        self.launch(algo)
        return self.faults()

    def __str__(self) -> str:
        (m, n, k, batch), trial, operands = self.shape, self.trial, self.op.program.operands
        words = [self.op.name, f"M={m} N={n} K={k}"]
        words += [f"batch={batch}"] if self.op.program.batching != "none" else []
        words += [trial.layout, trial.placement]
        words += [trial.values] if trial.values != "normal" else []
        words += [f"{name}={value}" for name, value in trial.given.items() if np.ndim(value) == 0]
        if trial.in_place:
            words.append("=".join(operands[slot].name for slot in trial.in_place))
        return " ".join(words)
