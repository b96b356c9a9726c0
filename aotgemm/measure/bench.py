"""`aotgemm bench`: each op's default call beside cuBLASLt, in one race for each shape."""

from dataclasses import dataclass

from aotgemm.binding.library import AUTO, flags
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.check.selection import Selection
from aotgemm.errors import AotgemmError
from aotgemm.measure.cublaslt import cublaslt
from aotgemm.measure.peer import Peer
from aotgemm.measure.timing import Contest, roofline_us

ROUNDS = 15


@dataclass(frozen=True)
class Row:
    op: str
    m: int
    n: int
    k: int
    batch: int
    layout: str
    algo: str
    us: float
    peer: str  # what the next two did
    peer_us: float | None  # cuBLASLt's first choice, if it can do the product
    peer_best_us: float | None  # the fastest of its suggestions
    roofline_us: float
    best_algo: str | None = None
    best_algo_us: float | None = None


@dataclass(frozen=True)
class Results:
    gpu: str
    cublaslt: int
    static_weights: bool
    batch_invariant: bool
    apart: bool
    rows: list[Row]


def run(
    selection: Selection, static_weights: bool, batch_invariant: bool, best_algo: bool, apart: bool
) -> Results:
    ops, bits = selection.load(), flags(static_weights, batch_invariant)
    rows = [measure(case, bits, best_algo, apart) for op in ops for case in selection.cases(op)]
    return Results(gpu().name, cublaslt().version, static_weights, batch_invariant, apart, rows)


def measure(case: Case, flags: int, best_algo: bool = False, apart: bool = False) -> Row:
    op = case.op
    chosen, faults = case.prepare(AUTO, flags), case.check(AUTO, flags)
    if chosen is None or faults:
        raise AotgemmError(f"{case}: {faults[0] if faults else op.library.last_error()}")
    contest = Contest(case, apart)
    peer = Peer(contest)
    graphs = {"ours": contest.ours(AUTO, flags)}
    if suggestions := peer.graphs():
        graphs["first"] = suggestions[0]
        graphs["best"] = suggestions[contest.fastest(dict(enumerate(suggestions)), 2)]
    best = None
    if best_algo:
        fitting = [a.id for a in op.algos_for(gpu().arch) if case.prepare(a.id) is not None]
        own = {algo: contest.ours(algo, flags) for algo in fitting}
        best = contest.fastest(own, 5)
        graphs["best_algo"] = own[best]
    times = contest.race(graphs, ROUNDS)
    return Row(
        op.name,
        *case.shape,
        case.layout,
        op.algos[chosen].name,
        times["ours"],
        peer.does,
        times.get("first"),
        min(times["first"], times["best"]) if suggestions else None,
        roofline_us(case),
        None if best is None else op.algos[best].name,
        times.get("best_algo"),
    )
