"""Races specs/any.yaml against a library that `init` made, untuned, in bf16, block FP8 and int4.

The ops and shapes are those of Llama-3-8B and Qwen3-30B-A3B, whose configs are in any_models/.

    aotgemm init benchmarks/any_models/*.json --name init --arch sm_90 | sed '/^ptx:/d' > init.yaml
    aotgemm build init.yaml
    aotgemm build specs/any.yaml
    python benchmarks/any_library.py build/any build/init [--every-m]

A ratio is init's time over any's, so below 1 any is the slower. Each result is checked before it is
timed. Any's op for the experts' gate and up also gathers its rows, which init's does not.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from recording import record

from aotgemm.binding.library import AUTO, STATIC_WEIGHTS, Library, Op
from aotgemm.check.case import Case
from aotgemm.errors import AotgemmError
from aotgemm.ir.operand import Shape
from aotgemm.measure.timing import Contest

# These two map the names in init's ops to those in any's.
EPILOGUES = {
    "qkv": "plain",
    "head": "plain",
    "router": "plain",
    "attn_out": "linear",
    "down": "linear",
    "gate_up": "swiglu",
    "expert_gate_up": "experts_swiglu",
    "expert_down": "experts_down",
}
DTYPES = {"bf16": "bf16", "fp8": "fp8_block", "int4": "int4_g128"}

# Without --every-m, a dense op is timed only at these values of M, which keeps the run short.
USUAL_M = (1, 16, 64, 256, 1024, 8192)
ROUNDS = 7


class Pair(NamedTuple):
    """An op of init's library, and the op of any that does its work."""

    dtype: str
    init_op: Op
    any_op: Op


def pairs(any_library: Library, init_library: Library) -> Iterator[Pair]:
    for name, init_op in init_library.ops.items():
        epilogue, dtype = name.removeprefix("init_").rsplit("_", 1)
        any_op = any_library.ops[f"any_{EPILOGUES[epilogue]}_{DTYPES[dtype]}"]
        yield Pair(dtype, init_op, any_op)


def shapes_of(pair: Pair, every_m: bool) -> list[Shape]:
    op = pair.init_op
    return [shape for shape in op.shapes if every_m or op.program.grouped or shape.m in USUAL_M]


def null_operands(pair: Pair) -> dict[str, None]:
    """Any's op has to leave out each optional operand that init's op does not have."""
    in_init = {operand.name for operand in pair.init_op.program.operands}
    optional = [operand.name for operand in pair.any_op.program.operands if operand.optional]
    return {name: None for name in optional if name not in in_init}


def checked_case(op: Op, shape: Shape, given: dict[str, None]) -> Case:
    case = Case(op, shape, given=given, column_major=["a_scale"])
    faults = case.check(AUTO, STATIC_WEIGHTS)
    if faults != []:
        raise AotgemmError(f"{case}: {faults or 'no algo takes it'}")
    return case


def microseconds(pair: Pair, shape: Shape) -> dict[str, dict[str, float]]:
    """Returns the time of one launch, by the way of launching and then by library."""
    cases = {
        "init": checked_case(pair.init_op, shape, given={}),
        "any": checked_case(pair.any_op, shape, given=null_operands(pair)),
    }
    # Both read the same copies of the weights, as one version of aotgemm packs a dtype in one way.
    contest = Contest(cases["init"])
    times = {}
    for launches in ("back to back", "apart"):
        contest.apart = launches == "apart"
        graphs = {name: contest.ours(AUTO, STATIC_WEIGHTS, case) for name, case in cases.items()}
        times[launches] = contest.race(graphs, ROUNDS)
    return times


def print_summary(ratios: dict[tuple[str, str], list[float]]) -> None:
    for (name, launches), found in ratios.items():
        mean = geometric_mean(found)
        worst = min(found)
        print(f"{name}, {len(found)} shapes, {launches}: {mean:.3f}, and {worst:.3f} at the worst")


def main(any_folder: Path, init_folder: Path, every_m: bool) -> None:
    started = time.monotonic()
    ratios_by_op: dict[tuple[str, str], list[float]] = defaultdict(list)
    ratios_by_dtype: dict[tuple[str, str], list[float]] = defaultdict(list)
    failures = []
    for pair in pairs(Library(any_folder), Library(init_folder)):
        for shape in shapes_of(pair, every_m):
            try:
                times = microseconds(pair, shape)
            except AotgemmError as error:
                failures.append(str(error))
                print(f"FAILED: {error}", flush=True)
                continue
            line = f"{pair.init_op.name} M={shape.m} N={shape.n} K={shape.k}"
            for launches, by_library in times.items():
                ratio = by_library["init"] / by_library["any"]
                ratios_by_op[pair.init_op.name, launches].append(ratio)
                ratios_by_dtype[pair.dtype, launches].append(ratio)
                labels = {"op": pair.init_op.name, "dtype": pair.dtype, "spacing": launches}
                record(**labels, **shape._asdict(), ratio=ratio)
                line += f"; {launches}: {by_library['any']:.1f} us, {ratio:.3f}"
            print(line, flush=True)

    print_summary(ratios_by_op)
    print_summary(ratios_by_dtype)
    print(f"This took {time.monotonic() - started:.0f} seconds.")
    if failures:
        raise SystemExit(f"{len(failures)} shapes failed, and are not in these figures")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Races specs/any.yaml against init's library.")
    parser.add_argument("any_folder", type=Path)
    parser.add_argument("init_folder", type=Path)
    parser.add_argument("--every-m", action="store_true", help="time all of init's shapes")
    main(**vars(parser.parse_args()))
