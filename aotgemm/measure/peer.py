"""The peer is what `bench` compares one of our calls with: the same work, done by cuBLASLt."""

from dataclasses import replace
from functools import partial

import numpy as np

from aotgemm.check.case import Case
from aotgemm.check.gpu import Graph, gpu, support_kernel
from aotgemm.check.matrix import Matrix
from aotgemm.ir.compose import compose
from aotgemm.ir.dtypes import bytes_of
from aotgemm.ir.operand import SCALE_BLOCK
from aotgemm.ir.program import A, D, Program, W
from aotgemm.ir.steps import STEPS, StepUse
from aotgemm.measure.cublaslt import Matmul, cublaslt
from aotgemm.measure.timing import Contest, WeightCopies

_M_MULTIPLE = 4  # for some FP8 scalings, cuBLASLt needs M to be a multiple of this

# Each thread of the `swiglu` kernel writes one chunk of 16 bytes.
_CHUNK_ELEMENTS = 8
_THREADS = 256
_MAX_GRID_Y = 65535


class Peer:
    """cuBLASLt's product for a contest's case.

    cuBLASLt cannot fuse SwiGLU, so for a plain SwiGLU op one elementwise kernel follows. It takes
    no weights that are narrower than A, so in their place it gets weights of A's type.

    `matmuls` has its suggested algorithms, and is empty if it cannot do the product. `case` is the
    contest's case, or one with M rounded up if cuBLASLt needs that.
    """

    def __init__(self, contest: Contest) -> None:
        self.contest = contest
        self.case = contest.case
        self.weights: WeightCopies | None = None  # set if it cannot use the contest's weights
        op, shape = self.case.op, self.case.shape
        program = op.program

        self.matmuls: list[Matmul] = []
        if not (program.grouped or program.microscaled_a or program.microscaled_d):
            self.matmuls = self._suggest()
            if not self.matmuls and program.fp8 and shape.m % _M_MULTIPLE:
                padded = shape._replace(m=shape.m + -shape.m % _M_MULTIPLE)
                self.case = Case(op, padded, layout=self.case.layout, column_major=["a_scale"])
                self.matmuls = self._suggest()

        self.runs_swiglu = (
            _is_plain_swiglu(program)
            and program.operands[D].dtype in ("fp16", "bf16")
            and shape.n % _CHUNK_ELEMENTS == 0
        )
        self.description = "product + swiglu kernel" if self.runs_swiglu else "product"
        if program.narrow_weights:
            self.description += f", on {program.operands[A].dtype} weights"

    def _suggest(self) -> list[Matmul]:
        """Allocates the operands that only the peer has, and asks cuBLASLt for algorithms."""
        program = self.case.op.in_layout(self.case.layout)
        # A gated op's two weight matrices are multiplied as one.
        shape = self.case.shape._replace(n=self.case.shape.n * len(program.weights))
        m, n, k, batch = shape
        if program.narrow_weights:
            a_type, d_type = program.operands[A].dtype, program.operands[D].dtype
            program = replace(compose([], a_type, a_type, d_type), layout=program.layout)
            self.weights = WeightCopies(bytes_of(a_type, batch * n * k), a_type)
            self.weights.randomise(k**-0.5)
        self.product = Matrix((m, n), program.operands[D].dtype, count=batch)
        # This one buffer serves as the scales of both factors, with room for any kind of scaling.
        self.scales = Matrix((batch, max(m, n) * (k // SCALE_BLOCK + 4)), "fp32")
        self.scales.fill(np.linspace(0.005, 0.015, 101)[None])
        self.contest.keep((self.case, self.product, self.scales, self.weights))
        return cublaslt().suggest(shape, program, self.scales.address)

    def graphs(self) -> list[Graph]:
        """Returns a graph for each of cuBLASLt's suggestions."""
        return [
            self.contest.graph(partial(self.enqueue, matmul), self.weights)
            for matmul in self.matmuls
        ]

    def enqueue(self, matmul: Matmul, weights_address: int) -> None:
        matmul(self.case.matrices[A].address, weights_address, self.product.address)
        if self.runs_swiglu:
            self._enqueue_swiglu()

    def _enqueue_swiglu(self) -> None:
        m, d = self.case.shape.m, self.case.matrices[D]
        row_chunks = self.case.shape.n // _CHUNK_ELEMENTS
        grid = (-(-row_chunks // _THREADS), min(m, _MAX_GRID_Y))
        arguments = (self.product.address, d.address, m, row_chunks, d.dtype == "bf16")
        gpu().launch(support_kernel("swiglu"), grid, _THREADS, *arguments)


def _is_plain_swiglu(program: Program) -> bool:
    """Whether the program is an unbatched product whose only step is SwiGLU."""
    a, w, d = (program.operands[slot].dtype for slot in (A, W, D))
    swiglu = compose([StepUse(STEPS["swiglu"])], a, w, d, program.product, packing=program.packing)
    return program == swiglu
