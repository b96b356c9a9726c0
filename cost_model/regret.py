"""Judges the cost model's choices on the samples. It needs no GPU.

    python -m cost_model.regret

A choice's regret is its measured time over that of the fastest algo that was measured on the shape.
"""

import ctypes
from typing import NamedTuple

import numpy as np

from cost_model.compiled import Predictor, compile_model
from cost_model.timings import Floats, Split, Timings, read_split


class Regret(NamedTuple):
    shapes: int
    mean: float  # geometric
    percentile_95: float
    worst: float


def regrets_by_op(timings: Timings, predicted: Floats) -> dict[str, Regret]:
    """Judges the choice of each sample's least predicted time. Algos that tie count equally."""
    chosen = predicted == timings.to_rows(timings.least(predicted))
    regrets = np.exp(timings.mean(timings.log_regrets, weights=chosen.astype(float)))
    ops = np.array([sample.op for sample in timings.samples])
    return {op: _summary(regrets[ops == op]) for op in sorted(set(ops.tolist()))}


def _summary(regrets: Floats) -> Regret:
    return Regret(
        shapes=len(regrets),
        mean=float(np.exp(np.log(regrets).mean())),
        percentile_95=float(np.quantile(regrets, 0.95)),
        worst=float(regrets.max()),
    )


def print_regrets(model: ctypes.CDLL, split: Split) -> None:
    for title, timings in (("In the fit", split.fitted), ("Held out", split.held_out)):
        print(f"{title:<26}shapes   mean    95%  worst")
        for op, regret in regrets_by_op(timings, Predictor(model, timings).log_costs()).items():
            print(
                f"  {op:<24}{regret.shapes:6}"
                f"{regret.mean:7.3f}{regret.percentile_95:7.3f}{regret.worst:7.3f}"
            )


if __name__ == "__main__":
    print_regrets(compile_model(replacements={}), read_split())
