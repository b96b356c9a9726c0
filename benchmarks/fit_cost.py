"""Fits the cost model's rates, in templates/runtime/cost.c, to measurements on an H100.

    aotgemm build benchmarks/llm_all.yaml -o build/llm_all
    python benchmarks/fit_cost.py measure build/llm_all samples.jsonl     # on the GPU
    python benchmarks/fit_cost.py fit build/llm_all samples.jsonl         # needs SciPy

The shapes are random, so that the model learns the hardware and not a list of models. Rates that
no op of the library exercises stay as they are; so do all others, if rates are named after `fit`.
"""

import ctypes
import json
import random
import re
import sys
from pathlib import Path

import numpy as np

from aotgemm.binding.library import STATIC_WEIGHTS, Library
from aotgemm.check.case import Case
from aotgemm.ir.operand import Shape
from aotgemm.measure.timing import Contest

SHAPES = 120
RATE = re.compile(r"(    \.(\w+) = )[\d.]+f,")


def random_shape(rng: random.Random, batched: bool) -> Shape:
    def spread(low: int, high: int) -> int:
        return round(low * (high / low) ** rng.random())

    if batched:
        return Shape(spread(16, 16000), spread(6, 40) * 128, spread(6, 40) * 128, spread(8, 64))
    return Shape(spread(1, 5000), spread(5, 230) * 128, spread(5, 90) * 128)


def measure(folder: Path, samples: Path) -> None:
    rng = random.Random(0)
    with samples.open("w") as file:
        for op in Library(folder).ops.values():
            for shape in (random_shape(rng, op.program.grouped) for _ in range(SHAPES)):
                case, flags = Case(op, shape, layout=op.layouts[0]), rng.choice((0, STATIC_WEIGHTS))
                contest, graphs = Contest(case), {}
                for algo in op.algos:
                    rows = int(re.findall(r"\d+", algo.name)[0])
                    suits = min(shape.m / shape.batch, 1024) / 8 <= rows <= max(64, 2 * shape.m)
                    if suits and "fallback" not in algo.name and case.check(algo.id) == []:
                        graphs[algo.name] = contest.ours(algo.id, flags)
                times = contest.race(graphs, rounds=3)
                print(json.dumps([op.name, shape, bool(flags), times]), file=file, flush=True)


def fit(folder: Path, samples: Path, *names: str) -> None:
    from scipy.optimize import least_squares

    from aotgemm.formats.tile import parse_name
    from aotgemm.kernels.families import recipe
    from aotgemm.plan import cost
    from aotgemm.system.toolchain import TEMPLATES

    source, ops, races = TEMPLATES / "runtime" / "cost.c", Library(folder).ops, []
    for op, shape, static, times in map(json.loads, samples.read_text().splitlines()):
        program = ops[op].in_layout(ops[op].layouts[0])
        works = [recipe(parse_name(name), program, 90).work for name in times]
        races.append((works, shape, static, np.log(list(times.values()))))
    known = [name for _, name in RATE.findall(source.read_text())]
    free = [known.index(name) for name in names or known]
    count = len(free)
    rates = np.ctypeslib.as_array((ctypes.c_float * len(known)).in_dll(cost.model(), "aot_rates"))
    start = rates.copy()

    def predictions(change):
        rates[free] = start[free] * np.exp(change)
        for works, shape, static, measured in races:
            yield np.log(cost.costs(works, 90, [shape], static)[:, 0]), measured

    def residuals(change):
        """Order matters more than level, and most among the fastest."""
        parts = [0.03 * change]
        for predicted, measured in predictions(change):
            behind, error = measured - measured.min(), predicted - measured
            weights = 1 / (1 + 6 * behind)
            level = np.average(error, weights=weights)
            regret = np.average(behind, weights=np.exp((predicted.min() - predicted) / 0.012))
            parts += [
                10 * (error - level) * weights / len(error) ** 0.5,
                [1.5 * level, 12 * regret],
            ]
        return np.concatenate(parts)

    def slopes(change):
        steps = 2e-3 * np.eye(count)  # the model computes in fp32
        return np.stack([(residuals(change + h) - residuals(change - h)) / 4e-3 for h in steps], 1)

    change = least_squares(residuals, np.zeros(count), slopes, max_nfev=20).x
    lost = [
        measured[predicted.argmin()] - measured.min() for predicted, measured in predictions(change)
    ]
    print(f"the model's choice takes {np.exp(np.mean(lost)):.3f} of the fastest algo's time")
    digits = (np.format_float_positional(rate, 3, fractional=False, trim="0") for rate in rates)
    source.write_text(RATE.sub(lambda match: f"{match[1]}{next(digits)}f,", source.read_text()))


if __name__ == "__main__":
    {"measure": measure, "fit": fit}[sys.argv[1]](
        Path(sys.argv[2]), Path(sys.argv[3]), *sys.argv[4:]
    )
