"""Fits the rates in the cost model's formulas, by least squares on the logarithms of the times."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from cost_model.compiled import Predictor
from cost_model.timings import Floats, Timings

# The weights of the three kinds of residual. A choice depends on the differences between a sample's
# algos, so those count for more than the error that they all share.
DIFFERENCE_WEIGHT = 10
SHARED_ERROR_WEIGHT = 2
START_WEIGHT = 0.3  # This keeps a rate near its start if the samples say little about it.

ITERATIONS = 8
DERIVATIVE_STEP = 2e-3  # The model computes in fp32, so a smaller step would measure its rounding.
SIGNIFICANT_DIGITS = 3


def supported_rates(predictor: Predictor, rates: Floats) -> NDArray[np.bool_]:
    """Returns whether doubling each rate changes the estimate of any row.

    `rates` are the model's own, from `rates_of`.
    """
    estimates = predictor.log_estimates()
    supported = np.zeros(len(rates), np.bool_)
    for index in range(len(rates)):
        rates[index] *= 2
        supported[index] = (predictor.log_estimates() != estimates).any()
        rates[index] /= 2
    return supported


def fit_rates(
    predictor: Predictor, rates: Floats, supported: NDArray[np.bool_], iterations: int
) -> None:
    """Changes the supported ones of the model's own `rates` from their starts to the best fit."""
    starts = rates[supported]

    # The unknowns are the logarithms of factors for the starts, so every rate stays positive.
    def residuals(log_factors: Floats) -> Floats:
        rates[supported] = starts * np.exp(log_factors)
        of_timings = _timing_residuals(predictor.timings, predictor.log_estimates())
        return np.concatenate([of_timings, START_WEIGHT * log_factors])

    fitted = starts * np.exp(_least_squares(residuals, len(starts), iterations))
    rates[supported] = [float(f"{rate:.{SIGNIFICANT_DIGITS}g}") for rate in fitted]


def _timing_residuals(timings: Timings, log_estimates: Floats) -> Floats:
    errors = log_estimates - timings.log_times
    shared_errors = timings.mean(errors, timings.importance)
    differences = errors - timings.to_rows(shared_errors)
    # A sample of many algos counts for no more than one of few.
    weights = timings.importance / timings.to_rows(np.sqrt(timings.row_counts))
    return np.concatenate(
        [DIFFERENCE_WEIGHT * weights * differences, SHARED_ERROR_WEIGHT * shared_errors]
    )


def _least_squares(residuals: Callable[[Floats], Floats], count: int, iterations: int) -> Floats:
    """Minimizes the sum of the squared residuals by Levenberg and Marquardt's method, from 0."""
    unknowns: Floats = np.zeros(count)
    present = residuals(unknowns)
    damping = 10.0
    for _ in range(iterations):
        nudges = DERIVATIVE_STEP * np.eye(count)
        changes = np.array([residuals(unknowns + nudge) - present for nudge in nudges])
        slopes = changes / DERIVATIVE_STEP
        curvature = slopes @ slopes.T
        gradient = slopes @ present
        # More damping gives a shorter step. Raise it until the step is an improvement.
        for _ in range(8):
            step = np.linalg.solve(curvature + damping * np.eye(count), -gradient)
            trial = residuals(unknowns + step)
            if trial @ trial < present @ present:
                unknowns = unknowns + step
                present = trial
                damping /= 3
                break
            damping *= 4
    return unknowns
