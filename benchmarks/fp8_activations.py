"""Times 4-bit weights with FP8 activations against CUTLASS and Humming, on Llama-3-8B's shapes.

    aotgemm build benchmarks/four_bit.yaml
    python benchmarks/fp8_activations.py build/four_bit --vllm-ops VLLM_OPS

VLLM_OPS is as in quantized_peers.py, and has CUTLASS's W4A8 kernel. That kernel takes no MXFP4. In
int4, our op for bf16 activations runs in the same race.

All contestants get the same checkpoint and the same A, which is quantized beforehand. So this
compares the GEMMs alone, and leaves out the quantizer's launch that only FP8 activations need.

Each result is first compared with the float64 product of that A and the checkpoint's exact weights.
We round int4 weights to e4m3, as CUTLASS does. Humming keeps them exact, and scales the sums.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import click
import torch
from checked_race import Failures, Race, describe_times, result_or_none
from humming_peer import Humming, compile_together
from quantized_peers import launches_for, ours, schedule_suits
from ratios import spacing_name, summarise, summarise_errors
from recording import record
from torch_harness import (
    BF16,
    FP8,
    LLAMA_SHAPES,
    Calls,
    FourBitWeights,
    Fp8Rows,
    TensorCopies,
    on_our_stream,
    tolerance_for,
)

import aotgemm

ALL_M = (1, 16, 32, 64, 256, 1024, 4096)
M_RANGES = {
    "M 1 to 64": range(1, 65),
    "M 65 to 256": range(65, 257),
    "M from 257": range(257, 2**31),
}
PEERS = ("cutlass", "humming")
KINDS = ("int4", "mxfp4")
WITH_BF16 = "ours with bf16 activations"
# A name has the tile's sizes along N and M, and then the cluster's.
CUTLASS_SCHEDULES = (
    *(f"{n}x{m}_1x1x1" for n in (128, 256) for m in (16, 32, 64, 128)),
    "128x256_1x1x1",
    "128x256_2x1x1",
)


def cutlass(w: FourBitWeights) -> Callable[[Fp8Rows], Calls]:
    """It runs with the schedule that it chooses itself, and with each schedule that suits M."""
    ops = torch.ops._C
    # The kernel takes an fp32 scale for each row of W, and an e4m3 scale for each group. As in
    # vLLM, a row's largest group gets an eighth of e4m3's largest value, so that no code overflows.
    quantized = Fp8Rows.of(w.scales)
    group_scales = (quantized.codes.float() / 8).T.contiguous().to(FP8)
    row_scales = quantized.scales.flatten() * 8
    signed_codes = w.codes ^ -0x77777778  # This flips the top bit of each code.

    # These two ops work on the null stream, which is not ordered with ours.
    torch.cuda.synchronize()
    codes = ops.cutlass_encode_and_reorder_int4b(signed_codes.T)
    tables = ops.cutlass_pack_scale_fp8(group_scales)
    torch.cuda.synchronize()
    copies = TensorCopies(codes, tables, row_scales)

    def run(a: Fp8Rows, schedule: str | None) -> torch.Tensor:
        codes, tables, row_scales = copies.next()
        token_scales = a.scales.flatten()
        return ops.cutlass_w4a8_mm(
            a.codes, codes, tables, 128, row_scales, token_scales, None, schedule
        )

    def calls(a: Fp8Rows) -> Calls:
        suitable = [name for name in CUTLASS_SCHEDULES if schedule_suits(len(a.codes), name)]
        return {"cutlass": partial(run, a, None)} | {
            f"cutlass {schedule}": partial(run, a, schedule) for schedule in suitable
        }

    return calls


def measure_matrix(
    library: Any,
    w: FourBitWeights,
    humming: Humming | None,
    with_cutlass: bool,
    all_m: Sequence[int],
    failures: Failures,
) -> Iterator[dict[str, Any]]:
    """Yields a row for each M and spacing."""
    matrix = f"{w.kind} {w.n}x{w.k}"
    our_calls = failures.attempt(f"packing {matrix}", ours, library, w, f"{w.kind}_fp8")
    humming_calls = humming and failures.attempt(f"humming on {matrix}", humming.contestant)
    bf16_calls = cutlass_calls = None
    if w.kind == "int4":
        bf16_calls = failures.attempt(f"packing {matrix}", ours, library, w, name=WITH_BF16)
        if with_cutlass:
            cutlass_calls = failures.attempt(f"cutlass on {matrix}", cutlass, w)
    exact_weights = w.exact_values()

    for m in all_m:
        a = Fp8Rows.of(torch.randn(m, w.k, dtype=BF16))
        exact_a = a.exact_values()
        d = torch.empty(m, w.n, dtype=BF16)
        race = Race(f"{w.kind} {m}x{w.n}x{w.k}", failures)
        enter = partial(race.enter, d=d, expected=exact_a @ exact_weights.T)
        enter_fp8 = partial(enter, tolerance=tolerance_for(w.kind, fp8=True))
        if our_calls:
            enter_fp8("ours", partial(our_calls, a.codes, d, a_scale=a.scales))
        if cutlass_calls:
            enter_fp8("cutlass", partial(cutlass_calls, a))
        if humming_calls:
            enter_fp8("humming", partial(humming_calls, a.codes, d, input_scale=a.scales))
        if bf16_calls:
            make_calls = partial(bf16_calls, exact_a.to(BF16), d)
            enter(WITH_BF16, make_calls, tolerance=tolerance_for(w.kind, fp8=False))

        for row in race.run(PEERS, launches_for(m, w, fp8=True)):
            row |= {"weights": w.kind, "m": m, "n": w.n, "k": w.k}
            row |= race.error_ratios(PEERS)
            times = row["times"]
            if "ours" in times and WITH_BF16 in times:
                row["ratio_to_bf16"] = times[WITH_BF16] / times["ours"]
            print(f"{race.problem} {spacing_name(row['apart'])}: {describe_times(row)}", flush=True)
            yield row


def print_summary(rows: list[dict[str, Any]]) -> None:
    ratios = defaultdict(list)
    errors = defaultdict(list)
    for row in rows:
        shape = "{m}x{n}x{k}".format(**row)
        range_name = next(name for name, values in M_RANGES.items() if row["m"] in values)
        key = f"{row['weights']}, {range_name}, {spacing_name(row['apart'])}"
        if "ratio" in row:
            ratios[f"against the fastest peer: {key}"].append((row["ratio"], shape))
        if "ratio_to_bf16" in row:
            ratios[f"against {WITH_BF16}: {key}"].append((row["ratio_to_bf16"], shape))
        for peer in PEERS:
            if f"error_over_{peer}" in row and not row["apart"]:
                key = f"{row['weights']}, our error over {peer}'s"
                errors[key].append((row[f"error_over_{peer}"], shape))
    summarise(dict(sorted(ratios.items())))
    summarise_errors(errors)


@click.command(help=__doc__.splitlines()[0])
@click.argument("folder")
@click.option("--vllm-ops", type=click.Path(exists=True), help="The library with CUTLASS's kernel.")
@click.option("--weights", "kinds", type=click.Choice(KINDS), multiple=True, default=KINDS)
@click.option("-m", "all_m", type=click.IntRange(1), multiple=True, default=ALL_M)
@click.option("--nk", "shapes", type=(int, int), multiple=True, default=LLAMA_SHAPES)
@click.option("--without", type=click.Choice(PEERS), multiple=True, help="A peer to leave out.")
def main(
    folder: str,
    vllm_ops: str | None,
    kinds: Sequence[str],
    all_m: Sequence[int],
    shapes: Sequence[tuple[int, int]],
    without: Sequence[str],
) -> None:
    with_cutlass = "int4" in kinds and "cutlass" not in without
    if with_cutlass and not vllm_ops:
        raise click.UsageError("int4 needs --vllm-ops, or --without cutlass")
    failures = Failures()
    rows = []
    with on_our_stream(), torch.device("cuda"):
        library = aotgemm.load(folder)
        if with_cutlass:
            result_or_none("loading vLLM's ops", torch.ops.load_library, vllm_ops)
        torch.manual_seed(0)
        matrices = [FourBitWeights(kind, n, k) for kind in kinds for n, k in shapes]
        hummings = {}
        if "humming" not in without:
            for w in matrices:
                what = f"humming on {w.kind} {w.n}x{w.k}"
                hummings[w] = failures.attempt(what, Humming, w, all_m, fp8=True)
        compile_together(hummings.values())
        for w in matrices:
            for row in measure_matrix(library, w, hummings.get(w), with_cutlass, all_m, failures):
                record(**row)
                rows.append(row)
    print_summary(rows)
    failures.exit_if_any()


if __name__ == "__main__":
    main()
