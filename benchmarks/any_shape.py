"""Times AUTO on shapes that nothing was tuned or fitted for, and in the rarer types.

    aotgemm build specs/llm.yaml && aotgemm build benchmarks/peers.yaml
    python benchmarks/any_shape.py build/llm build/peers [--suite NAME ...]
    python benchmarks/any_shape.py build/llm --suite bf16 --seed 7 --count 300 --m-range 129 2000

It needs PyTorch. Each call is checked against float64 first. The peer is cuBLASLt in bf16, and
PyTorch in tf32, fp32 and int8. FP8 has no peer: AUTO is only compared with our best algo. Our calls
may use as much workspace as cuBLASLt gets, which is 32 MiB. They are also timed without one.
"""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click
import torch
from ratios import spacing_name, summarise
from real_models import random_shapes
from recording import record
from torch_peers import as_tensor

from aotgemm.binding.library import AUTO, Library
from aotgemm.check.case import Case
from aotgemm.check.gpu import gpu
from aotgemm.ir.program import A, D, W
from aotgemm.measure.cublaslt import WORKSPACE_BYTES
from aotgemm.measure.peer import Peer
from aotgemm.measure.timing import Contest

ROUNDS = 9
# These have N and K.
SQUARE_AND_WIDE = ((4096, 4096), (28672, 4096))
UNALIGNED = ((1152, 588), (4096, 1001), (4096, 4100))


class Suite(NamedTuple):
    op_names: list[str]  # these take the shapes in turn
    shapes: list[tuple[int, int, int]]
    peer: Callable | None  # makes the peer's graph for a contest


class CaseWithLimitedWorkspace(Case):
    """A plain Case gives an algo any workspace that it asks for. This one stops at cuBLASLt's."""

    def prepare(self, algo: int = AUTO, flags: int = 0) -> int | None:
        if algo == AUTO:
            self.call.problem.flags = flags
            self.call.set_workspace(0, WORKSPACE_BYTES)
            status, plan = self.call.query(gpu().stream)
            self.op.library.raise_on_error(status)
            algo = plan.algo_id
        chosen = super().prepare(algo, flags)
        return chosen if self.call.problem.workspace_bytes <= WORKSPACE_BYTES else None


def shapes_of(matrices, all_m):
    return [(m, n, k) for n, k in matrices for m in all_m]


def cublaslt_graph(contest):
    peer = Peer(contest)
    return contest.graph(lambda weights: peer.enqueue(peer.matmuls[0], weights))


def pytorch_graph(contest):
    torch.backends.cuda.matmul.allow_tf32 = contest.case.op.name.endswith("tf32")
    matrices = contest.case.matrices
    a = as_tensor(matrices[A])
    d = as_tensor(matrices[D])
    multiply = torch._int_mm if a.dtype == torch.int8 else torch.mm
    with torch.cuda.stream(torch.cuda.ExternalStream(gpu().stream)):
        return contest.graph(lambda weights: multiply(a, as_tensor(matrices[W], weights).T, out=d))


FLOAT_SHAPES = shapes_of(SQUARE_AND_WIDE, (1, 32, 256, 4096))
INT8_SHAPES = shapes_of(SQUARE_AND_WIDE, (32, 256, 4096))
# The command line adds the suite bf16, whose op and shapes it chooses.
SUITES = {
    "fp8": Suite(["peers_linear_row", "peers_linear_block"], random_shapes(100, seed=1), None),
    "unaligned": Suite(["llm_linear_bf16"], shapes_of(UNALIGNED, (1, 64, 1024)), cublaslt_graph),
    "tf32": Suite(["peers_linear_tf32"], FLOAT_SHAPES, pytorch_graph),
    "fp32": Suite(["peers_linear_fp32"], FLOAT_SHAPES, pytorch_graph),
    "int8": Suite(["peers_linear_int8"], INT8_SHAPES, pytorch_graph),
}


def best_algo(contest):
    """Returns the id of the fastest algo. Some are very slow, so a race of shorter graphs first
    picks the leaders."""
    case = contest.case
    fitting = [algo for algo in case.op.algos_for(gpu().arch) if case.prepare(algo.id) is not None]
    algos = [algo.id for algo in fitting if "fallback" not in algo.name or len(fitting) == 1]
    launches = contest.launches
    contest.launches = max(1, launches // 4)
    leaders = contest.leaders({algo: contest.ours(algo) for algo in algos})
    contest.launches = launches
    return contest.fastest({algo: contest.ours(algo) for algo in leaders}, rounds=3)


def measure(case, peer, finds_best):
    """Yields pairs of what was measured and its ratio."""
    chosen = case.prepare()
    uses_workspace = case.call.problem.workspace_bytes > 0
    assert case.check() == [], f"{case} is wrong"
    case.call.set_workspace(0, 0)
    _, plan = case.call.query(gpu().stream)
    chosen_without_workspace = plan.algo_id
    contest = Contest(case)
    best = best_algo(contest) if finds_best else chosen
    for apart in (False, True) if peer else (False,):
        contest.apart = apart
        algos = {chosen} if apart else {chosen, best}
        graphs = {algo: contest.ours(AUTO if algo == chosen else algo) for algo in algos}
        if peer:
            graphs["peer"] = peer(contest)
            if uses_workspace or chosen_without_workspace != chosen:
                case.may_relay = False
                graphs["no workspace"] = contest.ours(chosen_without_workspace)
                case.may_relay = True
        times = contest.race(graphs, ROUNDS)
        if peer:
            spacing = spacing_name(apart)
            yield spacing, times["peer"] / times[chosen]
            us_without_workspace = times.get("no workspace", times[chosen])
            yield f"{spacing}, no workspace", times["peer"] / us_without_workspace
        if not apart:
            ours = [f"{case.op.algos[algo].name} {times[algo]:.1f}" for algo in (chosen, best)]
            print(case, *ours, f"peer {times['peer']:.1f}" if peer else "")
            if finds_best:
                yield "our best algo over AUTO", min(1, times[best] / times[chosen])


@click.command(help=__doc__.splitlines()[0])
@click.argument("folders", nargs=-1, required=True, type=Path)
@click.option("--suite", "suite_names", type=click.Choice(["bf16", *SUITES]), multiple=True)
@click.option("--op", "bf16_op", default="llm_linear_bf16", help="The op of the suite bf16.")
@click.option("--seed", default=0, show_default=True, help="Of the suite bf16.")
@click.option("--count", type=click.IntRange(1), default=200, help="The shapes in the suite bf16.")
@click.option("--m-range", type=click.IntRange(1), nargs=2, default=(1, 8192), show_default=True)
@click.option("--best-algo/--no-best-algo", "finds_best", default=True, help="Also try each algo.")
def main(folders, suite_names, bf16_op, seed, count, m_range, finds_best):
    ops = {name: op for folder in folders for name, op in Library(folder).ops.items()}
    bf16_shapes = random_shapes(count, seed, m_range)
    suites = {"bf16": Suite([bf16_op], bf16_shapes, cublaslt_graph)} | SUITES
    ratios = defaultdict(list)
    for name in suite_names or suites:
        suite = suites[name]
        for number, shape in enumerate(suite.shapes):
            op = ops[suite.op_names[number % len(suite.op_names)]]
            case = CaseWithLimitedWorkspace(op, shape, column_major=["a_scale"])
            for key, ratio in measure(case, suite.peer, finds_best):
                record(suite=name, figure=key, shape=shape, ratio=ratio)
                ratios[f"{name}, {key}"].append((ratio, shape))
    summarise(ratios)


if __name__ == "__main__":
    main()
