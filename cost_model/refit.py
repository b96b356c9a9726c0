"""Fits the cost model to the committed samples, and rewrites its two generated C files.

    make refit

It needs no GPU and no built library. It starts from rates.toml, and never uses the previous fit.
"""

from pathlib import Path

import numpy as np

from aotgemm.kernels.families import parse_name
from aotgemm.system.toolchain import TEMPLATES
from cost_model import generated
from cost_model.compiled import Predictor, compile_model, rates_of
from cost_model.fit_correction import EPOCHS, fit_correction
from cost_model.fit_rates import ITERATIONS, fit_rates, supported_rates
from cost_model.network import neutral_network
from cost_model.regret import print_regrets
from cost_model.timings import Sample, Timings, read_split


def _by_family(timings: Timings) -> list[Timings]:
    """Returns the CuTe kernel's samples, and then Triton's if there are any.

    The families share some rates, such as those of DRAM. The CuTe kernel's samples alone decide
    those, so that what Triton's formulas miss cannot spoil the choices on Hopper.
    """
    samples: dict[str, list[Sample]] = {"cute": [], "triton": []}
    for sample in timings.samples:
        first_algo = next(iter(sample.microseconds))
        samples[parse_name(first_algo).backend].append(sample)
    return [Timings(of_family) for of_family in samples.values() if of_family]


def fit(
    timings: Timings,
    templates: Path = TEMPLATES,
    iterations: int = ITERATIONS,
    epochs: int = EPOCHS,
) -> dict[str, str]:
    """Returns the texts of the generated files, by their paths in `templates`."""
    table = generated.read_rate_table()
    starts = np.array([rate.start for rate in table])
    unfitted_files = {
        generated.RATES_FILE: generated.rates_text(table, starts, unsupported=()),
        generated.WEIGHTS_FILE: generated.weights_text(neutral_network()),
    }
    model = compile_model(unfitted_files, templates)
    predictors = [Predictor(model, of_family) for of_family in _by_family(timings)]

    rates = rates_of(model, len(table))
    supported = np.zeros(len(table), np.bool_)
    for predictor in predictors:
        new_rates = supported_rates(predictor, rates) & ~supported
        fit_rates(predictor, rates, new_rates, iterations)
        supported |= new_rates
    network = fit_correction(predictors[0], epochs)

    unsupported = [rate.name for index, rate in enumerate(table) if not supported[index]]
    return {
        generated.RATES_FILE: generated.rates_text(table, rates, unsupported),
        generated.WEIGHTS_FILE: generated.weights_text(network),
    }


def main() -> None:
    split = read_split()
    print(f"Fitting to {len(split.fitted.samples)} shapes. That takes about a minute.", flush=True)
    for name, text in fit(split.fitted).items():
        (TEMPLATES / name).write_text(text)
        print(f"Wrote templates/{name}")
    print_regrets(compile_model(replacements={}), split)


if __name__ == "__main__":
    main()
