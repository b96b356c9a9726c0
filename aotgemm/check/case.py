"""A case is one problem for one op: its operands on the GPU, its C structs, and its answer."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from aotgemm.binding.calls import ANY_WORKSPACE, Call, Strided
from aotgemm.binding.library import AUTO, NOT_SUPPORTED, Op
from aotgemm.check.gpu import gpu
from aotgemm.check.indexes import Indexes
from aotgemm.check.intervals import Array
from aotgemm.check.matrix import POISON, STRAY_WRITE, Expectation, Matrix, Pointers, View
from aotgemm.check.microscaled_outputs import microscaled_fault
from aotgemm.check.packing import pack
from aotgemm.check.patterns import PERIOD_M, VARIETIES, Patterns
from aotgemm.check.placement import place
from aotgemm.check.trials import Trial
from aotgemm.ir.dtypes import stored_as
from aotgemm.ir.operand import Operand, Shape
from aotgemm.ir.program import D

_VECTOR_KINDS = ("per_row", "per_col", "device_scalar")


def skewed_offsets(rows: int, groups: int) -> list[int]:
    """Returns a grouped op's offsets, for rows that choose among the groups by Zipf's law."""
    random = np.random.default_rng([rows, groups])
    weights = 1 / (1 + random.permutation(groups))
    group_sizes = random.multinomial(rows, weights / weights.sum())
    return [0, *np.cumsum(group_sizes).tolist()]


class Case:
    """A trial whose operands are on the GPU, so that any of the op's algos can be checked on it.

    An *entry* is one matrix of a batch, or one group of a grouped op. An op without batching has
    a single entry.

    rows       for each entry, its rows of A and D
    matrices   by slot, each operand that is in device memory
    varieties  for each variety, the inputs' patterns by slot; entry i has variety i % VARIETIES
    patterns   the first variety, which is the only one if there is a single entry
    may_relay  if this is false, an algo gets only the workspace that it cannot do without
    """

    def __init__(self, op: Op, shape: Sequence[int], *args: Any, **kwargs: Any) -> None:
        """After `op` come a Trial's fields. N is rounded up to whole heads, if the op has any."""
        m, n, *k_and_batch = shape
        if op.program.heads:
            n += -n % op.program.heads.dim
        self.op = op
        self.trial = Trial(Shape(m, n, *k_and_batch), *args, **kwargs)
        self.shape = self.trial.shape
        self.layout = self.trial.layout
        self.call = Call(op, self.shape)
        self.rows = self._rows_of_entries()
        self._indexes = Indexes(op.program, self.shape, self.rows)
        self._scattered: dict[int, Strided] = {}  # the outputs whose rows an index list places
        self._pointers: dict[tuple[int, Matrix, int], Pointers] = {}
        self._pattern_maker = Patterns(op.program, self.shape, self.trial.given, self.trial.values)
        self.varieties: list[dict[int, Array]] = [{} for _ in self.rows[:VARIETIES]]
        self.patterns = self.varieties[0]
        self.matrices: dict[int, Matrix] = {}
        self.workspace = Matrix((1, 0), "fp32")
        self.may_relay = True

        null_operands = {name for name, value in self.trial.given.items() if value is None}
        for slot, operand in enumerate(op.program.operands):
            if operand.name not in null_operands:
                self._add_operand(slot, operand)
        if self.trial.in_place:
            output_slot, input_slot = self.trial.in_place
            self.bind(input_slot, self.matrices[output_slot])

    def _rows_of_entries(self) -> list[range]:
        m, batch = self.shape.m, self.shape.batch
        if not self.op.program.grouped:
            return [range(m)] * (batch if self.op.program.stacked else 1)
        # This many rows at either end belong to no group.
        margin = 0 if self.trial.placement == "packed" else m // 10
        skewed = [margin + offset for offset in skewed_offsets(m - 2 * margin, batch)]
        offsets = self.trial.given.get("offsets", skewed)
        return [range(start, stop) for start, stop in pairwise(offsets)]

    def _add_operand(self, slot: int, operand: Operand) -> None:
        if operand.kind == "offsets":
            self._add_offsets(slot, operand)
        elif operand.kind in ("integer", "list"):
            self._add_index(slot, operand)
        elif operand.kind == "cache":
            self._add_cache(slot, operand)
        elif operand.output:
            self._add_output(slot, operand)
        else:
            self._add_input(slot, operand)

    def _add_offsets(self, slot: int, operand: Operand) -> None:
        offsets = [self.rows[0].start, *(rows.stop for rows in self.rows)]
        matrix = Matrix(operand.extent(*self.shape), "int32")
        self.bind(slot, matrix.fill(np.array([offsets], float)))

    def _add_index(self, slot: int, operand: Operand) -> None:
        value = self._indexes.values[slot]
        for patterns in self.varieties:
            patterns[slot] = np.array(value, float, ndmin=2)[:, :PERIOD_M]
        if operand.kind == "integer":
            self.call.set(slot, value)
        else:
            self.bind(slot, Matrix((1, len(value)), operand.dtype).write_list(value))

    def _add_cache(self, slot: int, operand: Operand) -> None:
        heads_first = self.trial.placement != "packed"
        matrix, argument = self._indexes.new_cache(operand, heads_first)
        self.matrices[slot] = matrix
        self._scattered[slot] = argument
        self.call.set(slot, argument)

    def _add_output(self, slot: int, operand: Operand) -> None:
        self.bind(slot, self._allocate(slot, operand))
        if operand.index:
            self._scattered[slot] = self.matrices[slot].strided

    def _add_input(self, slot: int, operand: Operand) -> None:
        for variety, patterns in enumerate(self.varieties):
            patterns[slot] = self._pattern_maker.make(slot, variety if self._varies(slot) else 0)
        if operand.kind == "scalar":
            self.call.set(slot, self.patterns[slot].item())
        else:
            self.bind(slot, self._allocate(slot, operand))
            self._fill(slot)

    def _fill(self, slot: int) -> None:
        """Writes an input's patterns to its matrix."""
        operand = self.op.program.operands[slot]
        if operand.index and operand.kind != "table":
            source = self._indexes.gather_source([patterns[slot] for patterns in self.varieties])
            self.matrices[slot].fill(source)
            return
        views = self.views(slot) if self._varies(slot) else [self.matrices[slot]]
        for variety, patterns in enumerate(self.varieties[: len(views)]):
            targets = views[variety::VARIETIES]
            if operand.packing:
                weights = self._pattern_maker.quantized(slot, variety)
                pack(self.op.packer(), weights, self.shape.n, targets)
            else:
                targets[0].fill(patterns[slot], *targets[1:])

    def _varies(self, slot: int) -> bool:
        """Whether an operand's values differ from entry to entry."""
        return self._is_batched(slot) or self._is_split_by_rows(slot)

    def _is_batched(self, slot: int) -> bool:
        """Whether each entry has a matrix to itself for this operand."""
        program = self.op.program
        return program.is_batched(slot) and program.operands[slot].name not in self.trial.broadcast

    def _is_split_by_rows(self, slot: int) -> bool:
        """Whether an operand is one matrix, of which each group has some rows."""
        row_axis = self.op.program.operands[slot].axes[0]
        return self.op.program.grouped and row_axis.dim == "m"

    def _allocate(self, slot: int, operand: Operand) -> Matrix:
        placement = self.trial.placement
        count = len(self.rows) if self._is_batched(slot) else 1
        rows, cols = operand.extent(*self.shape)
        if operand.row_count:
            rows = self._indexes.values[operand.row_count]
        if operand.packing:
            return Matrix((rows, cols), "int8", count=count, gap=0 if placement == "packed" else 48)
        if placement == "padded" and operand.kind in _VECTOR_KINDS:
            # The fast path has to take a vector that is only 4-byte aligned.
            return Matrix((rows, cols), operand.dtype, shift=4 // operand.size, count=count)
        transposed_by_layout = self.op.in_layout(self.layout).transposed(slot)
        column_major = transposed_by_layout or operand.name in self.trial.column_major
        return place((rows, cols), stored_as(operand.dtype), placement, column_major, count)

    def views(self, slot: int) -> list[View]:
        """Returns each entry's view of an operand."""
        matrix = self.matrices[slot]
        if self._is_split_by_rows(slot):
            views = [matrix.view(entry, rows) for entry, rows in enumerate(self.rows)]
        else:
            views = [matrix.view(entry) for entry in range(len(self.rows))]
        operand = self.op.program.operands[slot]
        if operand.by_pointers and operand.kind != "weight":
            # The entries lie backwards, so a kernel that uses a stride for the pointers fails.
            views.reverse()
        return views

    def bind(self, slot: int, matrix: Matrix) -> None:
        """Makes the call use this matrix for an operand."""
        self.matrices[slot] = matrix
        self.call.set(slot, self.argument(slot))

    def argument(self, slot: int, shift: int = 0) -> Strided:
        """Returns what the call takes for an operand, or for a copy `shift` bytes further on."""
        matrix = self.matrices[slot]
        if not self.op.program.operands[slot].by_pointers:
            return matrix.strided._replace(address=matrix.address + shift)
        # The case keeps each array of pointers alive, because calls and graphs point into it.
        key = (slot, matrix, shift)
        if key not in self._pointers:
            self._pointers[key] = Pointers(self.views(slot), shift)
        return self._pointers[key].strided

    def prepare(self, algo: int = AUTO, flags: int = 0) -> int | None:
        """Sets the flags and a workspace. Returns the algo that will run, or None if none fits."""
        self.call.problem.flags = flags
        self.call.set_workspace(0, ANY_WORKSPACE)
        status, plan = self.call.query(gpu().stream, algo)
        if status == NOT_SUPPORTED:
            return None
        self.op.library.raise_on_error(status)
        size = plan.workspace_bytes
        if not self.may_relay:
            size = self.call.workspace_used(gpu().stream, plan.algo_id, available=0)
        if size != self.workspace.span:
            self.workspace = Matrix((1, size // 4), "fp32")
        self.call.set_workspace(self.workspace.address, size)
        return int(plan.algo_id)

    def launch(self, algo: int = AUTO) -> None:
        if self.trial.in_place:
            # The launch before this one overwrote the input.
            _, input_slot = self.trial.in_place
            self._fill(input_slot)
        self.op.library.raise_on_error(self.call.run(gpu().stream, algo))

    @cached_property
    def expectations(self) -> list[dict[int, Expectation]]:
        """For each variety, what is expected of each output that is not null, by slot."""
        operands = self.op.program.operands
        return [
            {
                slot: Expectation(expected, operands[slot].dtype)
                for slot, expected in self._pattern_maker.answer(patterns).items()
                if slot in self.matrices
            }
            for patterns in self.varieties
        ]

    def faults(self) -> list[str]:
        """Returns what the last launch got wrong, and poisons the outputs and workspace again."""
        faults = []
        for slot in self.expectations[0]:
            if fault := self._output_fault(slot):
                faults.append(f"{self.op.program.operands[slot].name} {fault}")
        workspace = self.workspace
        if workspace.span:
            workspace.memory.fill(POISON, workspace.start, workspace.span)
            if not workspace.is_poison():
                faults.append("bytes around the workspace were written")
        return faults

    def _output_fault(self, slot: int) -> str | None:
        matrix = self.matrices[slot]
        by_variety = [by_slot[slot] for by_slot in self.expectations]
        if slot in self._scattered:
            expected = [expectation.expected for expectation in by_variety]
            return self._indexes.scatter_fault(slot, matrix, self._scattered[slot], expected)
        if self.op.program.operands[slot].kind == "microscales":
            return self._microscaled_fault(slot, by_variety)
        views = self.views(slot)
        return matrix.check(
            [(view, by_variety[entry % VARIETIES]) for entry, view in enumerate(views)]
        )

    def _microscaled_fault(self, slot: int, by_variety: list[Expectation]) -> str | None:
        """Checks a microscaled D together with its scales, which are in `slot`."""
        kind = self.op.program.microscaled_d
        assert kind
        scale_views = self.views(slot)
        code_views = self.views(D) if D in self.matrices else [None] * len(scale_views)
        faults = []
        for entry, (codes, scales) in enumerate(zip(code_views, scale_views, strict=True)):
            x = by_variety[entry % VARIETIES].expected
            patterns = self.varieties[entry % VARIETIES]
            global_scale = patterns[slot + 1].item() if kind.has_global_scale else 1.0
            faults.append(microscaled_fault(codes, scales, x, self.shape.n, kind, global_scale))
        for output in {slot, D} & self.matrices.keys():
            if not self.matrices[output].is_poison():
                faults.append(STRAY_WRITE)
        return next((f"or d {fault}" for fault in faults if fault), None)

    def check(self, algo: int = AUTO, flags: int = 0) -> list[str] | None:
        """Runs an algo and returns its faults, or None if it does not take this case."""
        if self.prepare(algo, flags) is None:
            return None
        self.launch(algo)
        return self.faults()

    def __str__(self) -> str:
        m, n, k, batch = self.shape
        trial, program = self.trial, self.op.program
        words = [self.op.name, f"M={m} N={n} K={k}"]
        if program.batching != "none":
            words.append(f"batch={batch}")
        words += [trial.layout, trial.placement]
        if trial.values != "normal":
            words.append(trial.values)
        words += [f"{name}={value}" for name, value in trial.given.items() if np.ndim(value) == 0]
        if trial.in_place:
            words.append("=".join(program.operands[slot].name for slot in trial.in_place))
        return " ".join(words)
