"""Times int4 on random shapes of real models, against the fastest of Marlin, Machete and Humming.

    aotgemm build benchmarks/four_bit.yaml
    python benchmarks/random_int4.py build/four_bit VLLM_OPS --seed 7

VLLM_OPS is as in quantized_peers.py, which also has the contestants. With --baseline, another build
of the same spec runs in each race too, and gets its own ratio to the peers.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import click
import torch
from checked_race import Failures, Race, describe_times, result_or_none
from humming_peer import Humming, compile_together
from quantized_peers import launches_for, machete, marlin, ours
from ratios import spacing_name, summarise
from real_models import MATRICES, random_shapes
from recording import record
from torch_harness import BF16, FourBitWeights, on_our_stream, tolerance_for

import aotgemm

PEERS = ("marlin", "machete", "humming")
# K has to hold whole groups, and the peers need N to hold whole tiles. The narrowest matrices are
# routers, which checkpoints do not quantize.
INT4_MATRICES = [(n, k) for n, k in MATRICES if n % 128 == 0 and k % 128 == 0 and n >= 512]


def measure_matrix(
    w: FourBitWeights, makers: dict[str, Callable], all_m: Sequence[int], failures: Failures
) -> Iterator[dict[str, Any]]:
    """Yields a row for each M and spacing. Each of `makers` returns a contestant."""
    contestants = {
        name: failures.attempt(f"{name} on {w.n}x{w.k}", make) for name, make in makers.items()
    }
    for m in all_m:
        a = torch.randn(m, w.k, dtype=BF16)
        d = torch.empty(m, w.n, dtype=BF16)
        expected = a.float() @ w.values.float().T
        race = Race(f"{m}x{w.n}x{w.k}", failures)
        for name, contestant in contestants.items():
            if contestant:
                tolerance = tolerance_for("int4", fp8=False)
                race.enter(name, partial(contestant, a, d), d, expected, tolerance)
        for row in race.run(PEERS, launches_for(m, w)):
            row |= {"m": m, "n": w.n, "k": w.k}
            if "peer" in row and "baseline" in row["times"]:
                row["baseline_ratio"] = row["times"][row["peer"]] / row["times"]["baseline"]
            print(f"{race.problem} {spacing_name(row['apart'])}: {describe_times(row)}", flush=True)
            yield row


def print_summary(rows: list[dict[str, Any]]) -> None:
    ratios = defaultdict(list)
    for row in rows:
        for build, field in (("ours", "ratio"), ("the baseline", "baseline_ratio")):
            if field in row:
                key = f"{build}, {spacing_name(row['apart'])}"
                ratios[key].append((row[field], "{m}x{n}x{k}".format(**row)))
    summarise(ratios)


@click.command(help=__doc__.splitlines()[0])
@click.argument("folder")
@click.argument("vllm_ops", type=click.Path(exists=True))
@click.option("--seed", default=0, show_default=True)
@click.option("--count", type=click.IntRange(1), default=100, show_default=True)
@click.option("--m-range", type=click.IntRange(1), nargs=2, default=(1, 4096), show_default=True)
@click.option("--baseline", help="Another build with the op linear_int4.")
@click.option("--without", type=click.Choice(PEERS), multiple=True, help="A peer to leave out.")
def main(
    folder: str,
    vllm_ops: str,
    seed: int,
    count: int,
    m_range: tuple[int, int],
    baseline: str | None,
    without: Sequence[str],
) -> None:
    m_by_matrix = defaultdict(list)
    for m, n, k in random_shapes(count, seed, m_range, INT4_MATRICES):
        m_by_matrix[n, k].append(m)
    folders = {"ours": folder} | ({"baseline": baseline} if baseline else {})
    failures = Failures()
    rows = []
    with on_our_stream(), torch.device("cuda"):
        libraries = {name: aotgemm.load(path) for name, path in folders.items()}
        result_or_none("loading vLLM's ops", torch.ops.load_library, vllm_ops)
        matrices = [FourBitWeights("int4", n, k) for n, k in m_by_matrix]
        hummings = {}
        if "humming" not in without:
            for w in matrices:
                what = f"humming on {w.n}x{w.k}"
                hummings[w] = failures.attempt(what, Humming, w, m_by_matrix[w.n, w.k])
        compile_together(hummings.values())
        for w in matrices:
            makers = {name: partial(ours, each, w, name=name) for name, each in libraries.items()}
            makers |= {"marlin": partial(marlin, w), "machete": partial(machete, w)}
            if hummings.get(w):
                makers["humming"] = hummings[w].contestant
            makers = {name: make for name, make in makers.items() if name not in without}
            for row in measure_matrix(w, makers, m_by_matrix[w.n, w.k], failures):
                record(**row)
                rows.append(row)
            torch.cuda.empty_cache()  # Machete's results fill the pools of graphs that are gone.
    print_summary(rows)
    failures.exit_if_any()


if __name__ == "__main__":
    main()
