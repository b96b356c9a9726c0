"""Times 4-bit experts against the faster of Humming's two layouts, with FP8 or bf16 activations.

    aotgemm build benchmarks/four_bit.yaml
    python benchmarks/four_bit_experts.py build/four_bit

Each token chooses 8 experts at random. Both sides get the same checkpoint, the same choices and the
same values of A, which are quantized beforehand. Each result is first compared with the float64
product of those values and the checkpoint's exact weights.

The two sides do not always do the same work. Our op and Humming's layout `grouped_contiguous` get
rows that are already sorted by expert, and leave the results in that order. Humming's layout
`indexed` gathers the rows and scatters the results inside its kernel.

Humming is the only peer. vLLM's grouped W4A8 kernel and Marlin's kernel for experts are not raced.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import click
import torch
from checked_race import Failures, Race, describe_times
from humming_peer import CONTIGUOUS, INDEXED, Humming, compile_together
from quantized_peers import ours
from ratios import spacing_name, summarise, summarise_errors
from recording import record
from torch_harness import (
    BF16,
    Calls,
    FourBitExperts,
    Fp8Rows,
    launches_in_a_graph,
    on_our_stream,
    tolerance_for,
)

import aotgemm
from aotgemm.check.gpu import gpu

TOP_K = 8
TOKENS = (1, 8, 64, 512, 4096)
KINDS = ("int4", "mxfp4")
ACTIVATIONS = ("fp8", "bf16")
# These are the names by which --without leaves out one of Humming's layouts.
LAYOUTS = {"humming_contiguous": CONTIGUOUS, "humming_indexed": INDEXED}
# These rough rates only set the length of a graph.
BYTES_PER_US = 2.5e6
MULTIPLY_ADDS_PER_US = 6e8


class Matrix(NamedTuple):
    experts: int
    n: int
    k: int
    # In gate and up, A has one row for each token, which all its experts read. In down, A has one
    # row for each of a token's experts.
    experts_share_input: bool

    @property
    def readers_of_a_row(self) -> int:
        """The number of experts that read each row of A."""
        return TOP_K if self.experts_share_input else 1


MATRICES = {
    "qwen3_gate_up": Matrix(128, 1536, 2048, experts_share_input=True),
    "qwen3_down": Matrix(128, 2048, 768, experts_share_input=False),
    # One GPU has 32 of DeepSeek-V3's experts when eight share them.
    "deepseek_gate_up": Matrix(32, 4096, 7168, experts_share_input=True),
    "deepseek_down": Matrix(32, 7168, 2048, experts_share_input=False),
}


class Input(NamedTuple):
    """A as an op takes it, with its scales if it is FP8, and the values that it stands for."""

    a: torch.Tensor
    scales: torch.Tensor | None
    exact: torch.Tensor


def input_of(x: torch.Tensor, fp8: bool) -> Input:
    if not fp8:
        return Input(a=x, scales=None, exact=x.double())
    rows = Fp8Rows.of(x)
    return Input(a=rows.codes, scales=rows.scales, exact=rows.exact_values())


class Problem:
    """Random tokens and their experts. D has a row for each of each token's choices.

    choices          the experts of each token, as [tokens, TOP_K]
    order            for each row of D when it is sorted by expert, its index among all choices
    counts, offsets  the number of each expert's sorted rows, and where they start
    by_token         A in the tokens' order, as the indexed layout reads it
    by_expert        A with a row for each choice, sorted by expert
    expected         the exact result, sorted by expert
    """

    def __init__(self, matrix: Matrix, w: FourBitExperts, tokens: int, fp8: bool) -> None:
        torch.manual_seed(tokens)  # With this, every dtype meets the same choices.
        self.matrix = matrix
        self.choices = torch.randn(tokens, matrix.experts).topk(TOP_K).indices.int()
        self.order = self.choices.flatten().argsort(stable=True)
        counts = self.choices.flatten().bincount(minlength=matrix.experts)
        self.counts = counts.tolist()
        self.offsets = torch.tensor([0, *counts.cumsum(0).tolist()], dtype=torch.int32)

        x = torch.randn(tokens * TOP_K // matrix.readers_of_a_row, matrix.k, dtype=BF16)
        self.by_token = input_of(x, fp8)
        self.by_expert = input_of(x[self.order // matrix.readers_of_a_row], fp8)
        self.d = torch.empty(tokens * TOP_K, matrix.n, dtype=BF16)
        factors = zip(self.by_expert.exact.split(self.counts), w.matrices, strict=True)
        self.expected = torch.cat([a @ expert.exact_values().T for a, expert in factors if len(a)])

    @property
    def experts_with_rows(self) -> int:
        return sum(1 for count in self.counts if count)

    def expected_by_token(self) -> torch.Tensor:
        return self.expected[self.order.argsort()]

    def bytes_of_activations(self) -> int:
        a, scales, _ = self.by_expert
        return a.nbytes + (0 if scales is None else scales.nbytes) + self.d.nbytes


def our_calls(contestant: Callable[..., Calls], problem: Problem) -> Calls:
    a, scales, _ = problem.by_expert
    scale_field = {} if scales is None else {"a_scale": scales}
    # In a real layer, gate and up come between the kernel that writes the offsets and down. So only
    # down's caller can promise that they are already written.
    is_down = not problem.matrix.experts_share_input
    return contestant(a, problem.d, offsets=problem.offsets, static_offsets=is_down, **scale_field)


def contiguous_calls(contestant: Callable[..., Calls], problem: Problem) -> Calls:
    a, scales, _ = problem.by_expert
    offsets = problem.offsets.long()
    return contestant(a, problem.d, CONTIGUOUS, input_scale=scales, expert_layout=offsets)


def indexed_calls(contestant: Callable[..., Calls], problem: Problem, humming: Humming) -> Calls:
    from humming.testing.data import generate_moe_tensors

    tile_rows = humming.tile_rows(INDEXED, len(problem.d))
    _, _, sorted_ids, expert_ids, padded_rows = generate_moe_tensors(
        problem.choices, problem.matrix.experts, INDEXED, block_size_config=tile_rows
    )
    return contestant(
        problem.by_token.a,
        problem.d,
        INDEXED,
        input_scale=problem.by_token.scales,
        sorted_ids=sorted_ids,
        expert_ids=expert_ids,
        num_tokens_padded=padded_rows,
        top_k=problem.matrix.readers_of_a_row,
    )


def measure_matrix(
    library: Any,
    matrix: Matrix,
    w: FourBitExperts,
    activations: str,
    humming: Humming | None,
    layouts: Collection[str],
    all_tokens: Sequence[int],
    failures: Failures,
) -> Iterator[dict[str, Any]]:
    """Yields a row for each number of tokens and each spacing."""
    fp8 = activations == "fp8"
    dtype = f"{w.kind}_fp8" if fp8 else w.kind
    name = f"{w.kind} by {activations}, {w.experts} of {w.n}x{w.k}"
    # One token reads only its own experts, so it takes many more copies to overflow L2.
    share_read = TOP_K / w.experts
    our_contestant = failures.attempt(
        f"packing {name}", ours, library, w, dtype, epilogue="experts", share_read=share_read
    )
    their_contestant = humming and failures.attempt(
        f"humming on {name}", humming.contestant, share_read
    )
    bytes_of_an_expert = getattr(library, f"packed_bytes_{dtype}")(w.n, w.k)

    for tokens in all_tokens:
        problem = Problem(matrix, w, tokens, fp8)
        race = Race(f"{name}, {tokens} tokens", failures)
        enter = partial(race.enter, d=problem.d, tolerance=tolerance_for(w.kind, fp8))
        if our_contestant:
            enter("ours", partial(our_calls, our_contestant, problem), expected=problem.expected)
        if their_contestant and CONTIGUOUS in layouts:
            make_calls = partial(contiguous_calls, their_contestant, problem)
            enter(f"humming {CONTIGUOUS}", make_calls, expected=problem.expected)
        if their_contestant and INDEXED in layouts:
            make_calls = partial(indexed_calls, their_contestant, problem, humming)
            enter(f"humming {INDEXED}", make_calls, expected=problem.expected_by_token())

        weight_bytes = problem.experts_with_rows * bytes_of_an_expert
        multiply_adds = len(problem.d) * w.n * w.k
        estimate_us = max(weight_bytes / BYTES_PER_US, multiply_adds / MULTIPLY_ADDS_PER_US)
        launches = launches_in_a_graph(estimate_us, weight_bytes)
        dram_us = 1e6 * (weight_bytes + problem.bytes_of_activations()) / gpu().dram_bytes_per_s
        for row in race.run(["humming"], launches):
            row |= {"weights": w.kind, "activations": activations, "tokens": tokens}
            row |= {"experts": w.experts, "n": w.n, "k": w.k} | race.error_ratios(["humming"])
            line = f"{race.problem}, {spacing_name(row['apart'])}: {describe_times(row)}"
            if "ours" in row["times"]:
                row["dram_share"] = dram_us / row["times"]["ours"]
                line += f"; {row['dram_share']:.0%} of DRAM's peak"
            print(line, flush=True)
            yield row


def print_summary(rows: list[dict[str, Any]]) -> None:
    ratios = defaultdict(list)
    errors = defaultdict(list)
    for row in rows:
        case = "{experts} of {n}x{k}, {tokens} tokens".format(**row)
        dtype = "{weights} by {activations}".format(**row)
        if "ratio" in row:
            ratios[f"{dtype}, {spacing_name(row['apart'])}"].append((row["ratio"], case))
        if "error_over_humming" in row and not row["apart"]:
            errors[f"{dtype}, our error over humming's"].append((row["error_over_humming"], case))
    summarise(ratios)
    summarise_errors(errors)


@click.command(help=__doc__.splitlines()[0])
@click.argument("folder")
@click.option("--weights", "kinds", type=click.Choice(KINDS), multiple=True, default=KINDS)
@click.option("--activations", type=click.Choice(ACTIVATIONS), multiple=True, default=ACTIVATIONS)
@click.option("--matrix", "names", type=click.Choice(MATRICES), multiple=True, default=[*MATRICES])
@click.option("--tokens", "all_tokens", type=click.IntRange(1), multiple=True, default=TOKENS)
@click.option(
    "--without",
    type=click.Choice(["humming", *LAYOUTS]),
    multiple=True,
    help="Leave out Humming, or one of its layouts.",
)
def main(
    folder: str,
    kinds: Sequence[str],
    activations: Sequence[str],
    names: Sequence[str],
    all_tokens: Sequence[int],
    without: Sequence[str],
) -> None:
    matrices = [MATRICES[name] for name in names]
    all_m = [tokens * TOP_K for tokens in all_tokens]
    layouts = [layout for name, layout in LAYOUTS.items() if name not in without]
    failures = Failures()
    rows = []
    with on_our_stream(), torch.device("cuda"):
        library = aotgemm.load(folder)
        torch.manual_seed(0)
        jobs = []
        for kind in kinds:
            weights = [FourBitExperts(kind, each.experts, each.n, each.k) for each in matrices]
            for a_type in activations:
                for matrix, w in zip(matrices, weights, strict=True):
                    humming = None
                    if "humming" not in without:
                        what = f"humming on {kind} by {a_type}, {w.experts} of {w.n}x{w.k}"
                        humming = failures.attempt(what, Humming, w, all_m, fp8=a_type == "fp8")
                    jobs.append((matrix, w, a_type, humming))
        compile_together(humming for *_, humming in jobs)
        for job in jobs:
            for row in measure_matrix(library, *job, layouts, all_tokens, failures):
                record(**row)
                rows.append(row)
            torch.cuda.empty_cache()  # The next matrix's copies have other sizes.
    print_summary(rows)
    failures.exit_if_any()


if __name__ == "__main__":
    main()
