"""`aotgemm bench`: each op's default call beside cuBLASLt, in one race for each shape."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from aotgemm.device.case import Case
from aotgemm.device.cublaslt import Matmul, cublaslt
from aotgemm.device.cuda import gpu
from aotgemm.device.library import AUTO, BATCH_INVARIANT, STATIC_WEIGHTS, Op, Shape
from aotgemm.device.matrix import Matrix, helper
from aotgemm.device.selection import Selection
from aotgemm.device.timing import Contest, roofline_us
from aotgemm.epilogue.compose import compose
from aotgemm.epilogue.program import A, D
from aotgemm.epilogue.steps import STEPS, Use
from aotgemm.errors import AotgemmError

ROUNDS = 15


@dataclass(frozen=True)
class Row:
    op: str
    m: int
    n: int
    k: int
    algo: str
    us: float
    peer: str  # what the next two did
    peer_us: float  # cuBLASLt's first choice
    peer_best_us: float  # the fastest of its suggestions
    roofline_us: float
    best_algo: str | None = None
    best_algo_us: float | None = None


@dataclass(frozen=True)
class Results:
    gpu: str
    cublaslt: int
    static_weights: bool
    batch_invariant: bool
    rows: list[Row]


def run(
    selection: Selection, static_weights: bool, batch_invariant: bool, best_algo: bool
) -> Results:
    flags = STATIC_WEIGHTS * static_weights | BATCH_INVARIANT * batch_invariant
    ops = selection.load()
    rows = [measure(op, shape, flags, best_algo) for op in ops for shape in selection.shapes(op)]
    return Results(gpu().name, cublaslt().version, static_weights, batch_invariant, rows)


def measure(op: Op, shape: Shape, flags: int, best_algo: bool = False) -> Row:
    case = Case(op, shape)
    chosen, faults = case.prepare(AUTO, flags), case.check(AUTO, flags)
    if chosen is None or faults:
        raise AotgemmError(f"{case}: {faults[0] if faults else op.library.last_error()}")
    contest = Contest(case)
    peer = Peer(contest)
    suggestions = peer.graphs()
    graphs = {
        "ours": contest.ours(AUTO, flags),
        "first": suggestions[0],
        "best": suggestions[contest.fastest(dict(enumerate(suggestions)), 2)],
    }
    best = None
    if best_algo:
        fitting = [a.id for a in op.algos_for(gpu().arch) if case.prepare(a.id) is not None]
        own = {algo: contest.ours(algo, flags) for algo in fitting}
        best = contest.fastest(own, 5)
        graphs["best_algo"] = own[best]
    times = contest.race(graphs, ROUNDS)
    return Row(
        op.name,
        *shape,
        op.algos[chosen].name,
        times["ours"],
        peer.does,
        times["first"],
        min(times["first"], times["best"]),
        roofline_us(case),
        None if best is None else op.algos[best].name,
        times.get("best_algo"),
    )


class Peer:
    """cuBLASLt's product. For a plain SwiGLU op one elementwise kernel follows, as it has to."""

    def __init__(self, contest: Contest) -> None:
        self.contest, program = contest, contest.case.op.program
        self.m, self.n, k = contest.case.shape
        self.inputs, self.output = program.operands[A].dtype, program.operands[D].dtype
        self.shape = (self.m, self.n * len(program.weights), k)
        self.product, self.d = Matrix(self.shape[:2], self.output), contest.case.matrices[D]
        swiglu = compose([Use(STEPS["swiglu"])], self.inputs, self.inputs, self.inputs)
        self.gates = program == swiglu and self.n % 8 == 0
        self.does = "product + swiglu kernel" if self.gates else "product"

    def graphs(self) -> list[Any]:
        matmuls = cublaslt().suggest(self.shape, self.inputs, self.output)
        return [self.contest.graph(partial(self.enqueue, matmul)) for matmul in matmuls]

    def enqueue(self, matmul: Matmul, weights: int) -> None:
        matmul(self.contest.activations.address, weights, self.product.address)
        if self.gates:
            chunks = self.n // 8
            grid = (-(-chunks // 256), min(self.m, 65535))
            sizes = (self.m, chunks, self.output == "bf16")
            gpu().launch(helper("swiglu"), grid, 256, self.product.address, self.d.address, *sizes)
