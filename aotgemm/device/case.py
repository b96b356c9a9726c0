"""One problem for one op: its operands on the GPU, its C structs, and the check of its result."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from aotgemm.device.cuda import gpu
from aotgemm.device.library import AUTO, NOT_SUPPORTED, Op
from aotgemm.device.matrix import POISON, Expectation, Matrix, View
from aotgemm.device.patterns import Patterns
from aotgemm.dtypes import Dtype
from aotgemm.epilogue.program import FIRST_FIELD, Layout, Operand, Shape
from aotgemm.epilogue.reference import Array

VARIETIES = 3  # of patterns, which the matrices of a batch take in turn

# padded: rows start 16-byte aligned, with gaps. unaligned: nothing is. transposed: column-major.
Placement = Literal["packed", "padded", "unaligned", "transposed"]

_OVER_M = ("activation", "matrix", "per_row", "a_blocks")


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


class Case:
    def __init__(
        self,
        op: Op,
        shape: Sequence[int],
        placement: Placement = "packed",
        given: Mapping[str, Any] | None = None,
        layout: Layout = "mk_nk",
        turned: Collection[str] = (),
        broadcast: Collection[str] = (),
    ) -> None:
        """`given` replaces operands by name: with a number, a 2-D pattern, or None for null. The
        operands in `turned` are column-major, and those in `broadcast` have no batch stride."""
        self.op, self.shape, self.placement, self.layout = op, Shape(*shape), placement, layout
        self._given, self._turned, self._broadcast = given or {}, turned, broadcast
        ffi, program = op.library.ffi, op.program
        self.problem = ffi.new("aotgemm_problem *", self.shape._asdict())
        self.problem.size = ffi.sizeof("aotgemm_problem")
        has_fields = len(program.operands) > FIRST_FIELD
        self.params = ffi.new(f"{op.name}_params *") if has_fields else ffi.NULL
        self.rows = self._rows_by_batch()
        self._maker = Patterns(program, self.shape, self._given)
        self.varieties: list[dict[int, Array]] = [{} for _ in self.rows[:VARIETIES]]
        self.patterns = self.varieties[0]
        self.matrices: dict[int, Matrix] = {}
        self.workspace = Matrix((1, 0), "fp32")
        for slot, operand in enumerate(program.operands):
            if self._given.get(operand.name, 0) is not None:
                self._add_operand(slot, operand)

    def _rows_by_batch(self) -> list[range]:
        m, _, _, batch = self.shape
        if not self.op.program.grouped:
            return [range(m)] * (batch if self.op.program.batching == "strided" else 1)
        outside = 0 if self.placement == "packed" else m // 10  # rows in no group, at either end
        offsets = [outside + offset for offset in skewed_offsets(m - 2 * outside, batch)]
        return [range(*ends) for ends in pairwise(self._given.get("offsets", offsets))]

    def _add_operand(self, slot: int, operand: Operand) -> None:
        if operand.kind == "offsets":
            offsets = np.array([[self.rows[0].start, *(rows.stop for rows in self.rows)]], float)
            self.matrices[slot] = Matrix(operand.extent(*self.shape), "int32").fill(offsets)
            self.params.offsets = self.op.library.ffi.cast("int32_t *", self.matrices[slot].address)
            return
        varies = self._steps(slot) or self._follows_groups(slot)
        for variety, patterns in enumerate([] if operand.output else self.varieties):
            patterns[slot] = self._maker.make(slot, variety if varies else 0)
        if operand.kind == "scalar":
            setattr(self.params, operand.name, self.patterns[slot].item())
            return
        self.bind(slot, self._allocate(slot, operand))
        if not operand.output:
            parts = self.parts(slot) if varies else [self.matrices[slot]]
            for variety, patterns in enumerate(self.varieties[: len(parts)]):
                parts[variety].fill(patterns[slot], *parts[variety + VARIETIES :: VARIETIES])

    def _steps(self, slot: int) -> bool:
        program = self.op.program
        return program.steps_by_batch(slot) and program.operands[slot].name not in self._broadcast

    def _follows_groups(self, slot: int) -> bool:
        return self.op.program.grouped and self.op.program.operands[slot].kind in _OVER_M

    def _allocate(self, slot: int, operand: Operand) -> Matrix:
        size, count = operand.extent(*self.shape), len(self.rows) if self._steps(slot) else 1
        if self.placement == "padded" and operand.kind in ("per_row", "per_col", "device_scalar"):
            # The fast path has to take a vector that is only 4-byte aligned.
            return Matrix(size, operand.dtype, shift=4 // operand.size, count=count)
        turned = operand.name in self._turned or self.op.in_layout(self.layout).transposed(slot)
        return place(size, operand.dtype, self.placement, turned, count)

    def parts(self, slot: int) -> list[View]:
        """An operand's share for each matrix of the batch, or each group."""
        matrix, by_rows = self.matrices[slot], self._follows_groups(slot)
        return [matrix.part(i, rows if by_rows else None) for i, rows in enumerate(self.rows)]

    def field(self, slot: int) -> Any:
        holder = self.problem if slot < FIRST_FIELD else self.params
        return getattr(holder, self.op.program.operands[slot].name)

    def bind(self, slot: int, matrix: Matrix) -> None:
        self.matrices[slot] = matrix
        field = self.field(slot)
        field.data = self.op.library.ffi.cast("void *", matrix.address)
        by_rows = self.op.program.operands[slot].by_row_stride
        field.row_stride, field.col_stride = (matrix.strides[1], 0) if by_rows else matrix.strides
        field.batch_stride = matrix.batch_stride

    def prepare(self, algo: int = AUTO, flags: int = 0) -> int | None:
        """Sets the flags and a workspace. Returns the algo that will run, or None if none fits."""
        ffi, problem = self.op.library.ffi, self.problem
        plan = ffi.new("aotgemm_plan *")
        problem.flags, problem.workspace_bytes = flags, 2**64 - 1
        status = self.op.query(gpu().stream, problem, self.params, algo, plan)
        if status == NOT_SUPPORTED:
            return None
        self.op.library.require(status)
        if plan.workspace_bytes != self.workspace.span:
            self.workspace = Matrix((1, plan.workspace_bytes // 4), "fp32")
        problem.workspace = ffi.cast("void *", self.workspace.address)
        problem.workspace_bytes = plan.workspace_bytes
        return int(plan.algo_id)

    def launch(self, algo: int = AUTO) -> None:
        call = (gpu().stream, self.problem, self.params)
        status = self.op.default(*call) if algo == AUTO else self.op.run(*call, algo)
        self.op.library.require(status)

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
            parts = [
                (view, self.expectations[index % VARIETIES][slot])
                for index, view in enumerate(self.parts(slot))
            ]
            if fault := self.matrices[slot].check(parts):
                faults.append(f"{self.op.program.operands[slot].name} {fault}")
        workspace = self.workspace
        if workspace.span:
            gpu().call("cuMemsetD8Async", workspace.address, POISON, workspace.span, gpu().stream)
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
        m, n, k, batch = self.shape
        batched = f" batch={batch}" if self.op.program.batching != "none" else ""
        return f"{self.op.name} M={m} N={n} K={k}{batched} {self.layout} {self.placement}"
