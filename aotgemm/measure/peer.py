"""What cuBLASLt does in place of one of our calls."""

from dataclasses import replace
from functools import partial

import numpy as np

from aotgemm.check.case import Case
from aotgemm.check.gpu import Graph, gpu, support_kernel
from aotgemm.check.matrix import Matrix
from aotgemm.ir.compose import compose
from aotgemm.ir.dtypes import bytes_of
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.program import A, D
from aotgemm.ir.steps import STEPS, Use
from aotgemm.measure.cublaslt import Matmul, cublaslt
from aotgemm.measure.timing import Contest, Copies

_ROWS_MULTIPLE = 4  # that cuBLASLt needs for some scalings


class Peer:
    """cuBLASLt's product. For a plain SwiGLU op one elementwise kernel follows, as it has to.

    It takes no narrow weights, so in their place it gets weights of A's type.
    """

    def __init__(self, contest: Contest) -> None:
        self.contest, self.case = contest, contest.case
        program, (m, n, _, _) = self.case.op.program, self.case.shape
        self.weights: Copies | None = None
        self.matmuls = [] if program.grouped else self._suggest()
        if not self.matmuls and program.fp8 and not program.grouped and m % _ROWS_MULTIPLE:
            taller = self.case.shape._replace(m=m + -m % _ROWS_MULTIPLE)
            self.case = Case(self.case.op, taller, layout=self.case.layout, turned=["a_scale"])
            self.matmuls = self._suggest()
        types = [operand.dtype for operand in program.operands[: D + 1]]
        uses = [Use(STEPS["swiglu"])]
        swiglu = compose(
            uses, types[0], types[1], types[2], program.product, packing=program.packing
        )
        self.gates = program == swiglu and types[D] in ("fp16", "bf16") and n % 8 == 0
        self.does = "product + swiglu kernel" if self.gates else "product"
        self.does += f", on {types[A]} weights" if program.narrow_weights else ""

    def _suggest(self) -> list[Matmul]:
        program, (m, n, k, batch) = self.case.op.in_layout(self.case.layout), self.case.shape
        shape = self.case.shape._replace(n=n * len(program.weights))
        if program.narrow_weights:
            a, d = program.operands[A].dtype, program.operands[D].dtype
            program = replace(compose([], a, a, d), layout=program.layout)
            self.weights = Copies(bytes_of(a, batch * shape.n * k), a)
            self.weights.randomise(k**-0.5)
        self.product = Matrix((m, shape.n), program.operands[D].dtype, count=batch)
        self.scales = Matrix((batch, max(m, shape.n) * (k // SCALE_BLOCK + 4)), "fp32")
        self.scales.fill(np.linspace(0.005, 0.015, 101)[None])
        self.contest.keep((self.case, self.product, self.scales, self.weights))
        return cublaslt().suggest(shape, program, self.scales.address)

    def graphs(self) -> list[Graph]:
        """One for each of its suggestions; none if it cannot do this product."""
        return [
            self.contest.graph(partial(self.enqueue, matmul), self.weights)
            for matmul in self.matmuls
        ]

    def enqueue(self, matmul: Matmul, weights: int) -> None:
        matmul(self.case.matrices[A].address, weights, self.product.address)
        if self.gates:
            (m, n, _, _), d = self.case.shape, self.case.matrices[D]
            grid, sizes = (-(-n // (8 * 256)), min(m, 65535)), (m, n // 8, d.dtype == "bf16")
            gpu().launch(
                support_kernel("swiglu"), grid, 256, self.product.address, d.address, *sizes
            )
