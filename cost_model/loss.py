"""What the fit of the correction minimizes. A fit needs only the loss's derivatives.

For each sample, the loss is the sum of three terms. The first keeps the times right, which the
planner needs because it adds them up. The other two concentrate on the choice.
"""

import numpy as np

from cost_model.timings import Floats, Timings

# An error that all of a sample's algos share may be due to the GPU's clock at that moment, so this
# fraction of it is forgiven.
SHARED_ERROR_FORGIVEN = 0.85
TIMING_NOISE = 0.02  # A smaller error counts by its square, and a larger one by its size.

RANKING_WEIGHT = 2
RANKING_TEMPERATURE = 0.03

REGRET_WEIGHT = 2
REGRET_TEMPERATURE = 0.02
MOST_LOG_REGRET = 0.4  # This limits the pull of a timing that was disturbed.


def derivatives(timings: Timings, log_estimates: Floats, log_costs: Floats) -> Floats:
    """Returns the loss's derivative by the logarithm of each row's correction.

    Both arguments include the correction. `log_costs` also has AOT_NEEDLESS_REALIGNING, a penalty
    that steers AUTO's choice but is no part of a time.
    """
    return (
        _of_errors(timings, log_estimates)
        + RANKING_WEIGHT * _of_ranking(timings, log_costs)
        + REGRET_WEIGHT * _of_regret(timings, log_costs)
    )


def _of_errors(timings: Timings, log_estimates: Floats) -> Floats:
    """The term is the weighted sum of hypot(error - forgiven error, TIMING_NOISE)."""
    importance = timings.importance
    total_importance = timings.to_rows(timings.total(importance))
    errors = log_estimates - timings.log_times
    errors -= SHARED_ERROR_FORGIVEN * timings.to_rows(timings.mean(errors, importance))
    direct = importance / np.sqrt(total_importance) * errors / np.sqrt(errors**2 + TIMING_NOISE**2)
    # Each row also moves the shared error, and with it every other row's error.
    shared = importance / total_importance * timings.to_rows(timings.total(direct))
    return np.asarray(direct - SHARED_ERROR_FORGIVEN * shared)


def _of_ranking(timings: Timings, log_costs: Floats) -> Floats:
    """The term is the cross entropy of two soft choices, times their temperature.

    One choice is by the measured times, and the other by the model's.
    """
    measured = _soft_choice(timings, timings.log_times, RANKING_TEMPERATURE)
    return measured - _soft_choice(timings, log_costs, RANKING_TEMPERATURE)


def _of_regret(timings: Timings, log_costs: Floats) -> Floats:
    """The term is the expected logarithm of the regret of the model's soft choice."""
    chances = _soft_choice(timings, log_costs, REGRET_TEMPERATURE)
    log_regrets = np.minimum(timings.log_regrets, MOST_LOG_REGRET)
    expected = timings.to_rows(timings.total(chances * log_regrets))
    return np.asarray(chances * (expected - log_regrets) / REGRET_TEMPERATURE)


def _soft_choice(timings: Timings, log_times: Floats, temperature: float) -> Floats:
    """Returns a probability for each algo of a sample: a softmax that favours the short times."""
    behind = log_times - timings.to_rows(timings.least(log_times))
    odds = np.exp(-behind / temperature)
    return np.asarray(odds / timings.to_rows(timings.total(odds)))
