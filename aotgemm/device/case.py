"""One problem for one op: its operands on the GPU, its C structs, and its float64 answer.

Operands repeat with two prime periods, so the answer does too. That makes the reference cheap at
any size, while every element is still compared and no slip by whole tiles can go unseen.
"""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from aotgemm.device.cuda import gpu
from aotgemm.device.library import AUTO, NOT_SUPPORTED, Op, Shape
from aotgemm.device.matrix import POISON, Expectation, Matrix, rounded
from aotgemm.dtypes import Dtype
from aotgemm.epilogue import reference
from aotgemm.epilogue.program import FIRST_FIELD, A, Operand
from aotgemm.epilogue.reference import Array, Bounded

PERIOD_M, PERIOD_N = 131, 257

# padded: rows start 16-byte aligned, with gaps. unaligned: nothing is. transposed: column-major.
Layout = Literal["packed", "padded", "unaligned", "transposed"]


@lru_cache(maxsize=32)
def _factor(rows: int, k: int, dtype: Dtype, slot: int) -> Array:
    values = np.random.default_rng([slot, k]).standard_normal((rows, k), np.float32)
    return rounded(values if slot == A else values / max(k, 1) ** 0.5, dtype)


@lru_cache(maxsize=32)
def _product(k: int, a: Dtype, w: Dtype, slot: int) -> Bounded:
    return reference.multiply(_factor(PERIOD_M, k, a, A), _factor(PERIOD_N, k, w, slot))


def extent(operand: Operand, m: int, n: int, k: int) -> tuple[int, int]:
    return {
        "activation": (m, k),
        "weight": (n, k),
        "matrix": (m, n),
        "per_row": (m, 1),
        "per_col": (1, n),
    }.get(operand.kind, (1, 1))


def place(shape: tuple[int, int], dtype: Dtype, layout: Layout) -> Matrix:
    rows, cols = shape
    if layout == "padded":
        return Matrix(shape, dtype, (cols + 8 + -cols % 8, 1))
    if layout == "unaligned":
        return Matrix(shape, dtype, (cols + 1 + cols % 2, 1), shift=1)
    return Matrix(shape, dtype, (1, rows + 1) if layout == "transposed" else None)


class Case:
    def __init__(
        self,
        op: Op,
        shape: Shape,
        layout: Layout = "packed",
        given: Mapping[str, Any] | None = None,
    ) -> None:
        """`given` replaces operands by name: with a number, a 2-D pattern, or None for null."""
        self.op, self.shape, self.layout, self._given = op, shape, layout, given or {}
        ffi, (m, n, k) = op.library.ffi, shape
        self.period = (min(m, PERIOD_M), min(n, PERIOD_N), k)
        self.problem = ffi.new("aotgemm_problem *", {"m": m, "n": n, "k": k})
        self.problem.size = ffi.sizeof("aotgemm_problem")
        has_fields = len(op.program.operands) > FIRST_FIELD
        self.params = ffi.new(f"{op.name}_params *") if has_fields else ffi.NULL
        self.patterns: dict[int, Array] = {}
        self.matrices: dict[int, Matrix] = {}
        self.workspace = Matrix((1, 0), "fp32")
        for slot, operand in enumerate(op.program.operands):
            if self._given.get(operand.name, 0) is not None:
                self._add_operand(slot, operand)

    def _add_operand(self, slot: int, operand: Operand) -> None:
        if not operand.output:
            self.patterns[slot] = self._pattern(slot, operand)
        if operand.kind == "scalar":
            setattr(self.params, operand.name, self.patterns[slot].item())
            return
        size = extent(operand, *self.shape)
        if operand.kind in ("activation", "weight", "matrix") or self.layout != "padded":
            matrix = place(size, operand.dtype, self.layout)
        else:  # the fast path has to take a vector that is only 4-byte aligned
            matrix = Matrix(size, operand.dtype, shift=4 // operand.size)
        self.bind(slot, matrix if operand.output else matrix.fill(self.patterns[slot]))

    def _pattern(self, slot: int, operand: Operand) -> Array:
        size, k = extent(operand, *self.period), self.shape[2]
        if operand.name in self._given:
            return rounded(np.broadcast_to(self._given[operand.name], size), operand.dtype)
        if operand.kind in ("activation", "weight"):
            return _factor(PERIOD_M if slot == A else PERIOD_N, k, operand.dtype, slot)[: size[0]]
        random, nodes = np.random.default_rng(slot), self.op.program.nodes
        if operand.kind in ("matrix", "per_col"):
            return rounded(random.standard_normal(size), operand.dtype)
        divided_by_k = any(
            [(nodes[i].op, nodes[i].slot) for i in node.inputs] == [("load", slot), ("k", 0)]
            for node in nodes
        )
        return rounded(random.uniform(0.5, 1.5, size) * (max(k, 1) if divided_by_k else 1), "fp32")

    def field(self, slot: int) -> Any:
        holder = self.problem if slot < FIRST_FIELD else self.params
        return getattr(holder, self.op.program.operands[slot].name)

    def bind(self, slot: int, matrix: Matrix) -> None:
        self.matrices[slot] = matrix
        field = self.field(slot)
        field.data = self.op.library.ffi.cast("void *", matrix.address)
        field.row_stride, field.col_stride = matrix.strides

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
    def expectations(self) -> dict[int, Expectation]:
        program, (rows, cols, k) = self.op.program, self.period
        products = [self._product(slot, rows, cols) for slot in program.weights]
        present = {
            slot: pattern
            for slot, pattern in self.patterns.items()
            if (switch := program.operands[slot].unread_if_zero) is None
            or self.patterns[switch].any()
        }
        counts = np.bincount(np.arange(self.shape[1]) % PERIOD_N).astype(np.float64)
        return {
            slot: Expectation(expected, program.operands[slot].dtype)
            for slot, expected in reference.evaluate(program, products, present, k, counts).items()
            if slot in self.matrices
        }

    def _product(self, slot: int, rows: int, cols: int) -> Bounded:
        a, w = self.op.program.operands[A], self.op.program.operands[slot]
        if a.name in self._given or w.name in self._given:
            return reference.multiply(self.patterns[A], self.patterns[slot])
        whole = _product(self.shape[2], a.dtype, w.dtype, slot)
        return Bounded(whole.value[:rows, :cols], whole.error[:rows, :cols])

    def faults(self) -> list[str]:
        """What the last launch got wrong. Leaves the outputs and the workspace poisoned again."""
        faults = [
            f"{self.op.program.operands[slot].name} {fault}"
            for slot, expectation in self.expectations.items()
            if (fault := self.matrices[slot].check(expectation))
        ]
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
        return "{} M={} N={} K={} {}".format(self.op.name, *self.shape, self.layout)
