"""This module checks a route helper against float64.

The helper picks `top_k` experts for each token. Each such pick is a *choice*, and the choices of
the experts on this GPU become the rows of a grouped op.
"""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aotgemm.binding.library import Helper
from aotgemm.check.bounds import first_wrong, rounded
from aotgemm.check.helpers.call import Run
from aotgemm.check.intervals import Array, around
from aotgemm.check.placement import PLACEMENTS, Placement
from aotgemm.ir.dtypes import Dtype
from aotgemm.ir.operand import Shape

_SCALE = 2.5  # the helper multiplies each weight by this
_RELATIVE_ERROR = 2.0**-18
_UNDERFLOW = 2.0**-120  # a weight below this may come out as 0

# The rows of logits repeat after this many. Among thousands of different rows, some biased scores
# would be too close for fp32 to order.
_DISTINCT_ROWS = 61


def _indexes_of_largest(values: Array, count: int) -> NDArray[Any]:
    """Works along the last axis. Of equal values, the first one wins."""
    return np.argsort(-values, axis=-1, kind="stable")[..., :count]


def _log_softmax(values: Array) -> Array:
    shifted = values - values.max(1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return result


def _is_in_a_best_set(biased_scores: Array, settings: Mapping[str, int]) -> NDArray[np.bool_]:
    """The experts form `n_group` sets, which are ranked by the sum of their two largest biased
    scores. Returns, for each token and expert, whether its set is among the best `topk_group`."""
    set_count = settings["n_group"]
    by_set = biased_scores.reshape(len(biased_scores), set_count, -1)
    set_scores = np.sort(by_set)[:, :, -2:].sum(2)
    best_sets = _indexes_of_largest(set_scores, settings["topk_group"])
    is_best = (best_sets[:, :, None] == np.arange(set_count)).any(1)
    return np.repeat(is_best, by_set.shape[2], axis=1)


def _choices(logits: Array, bias: Array | None, settings: Mapping[str, int]) -> tuple[Any, Array]:
    """Returns each choice's expert and weight.

    It works with logarithms, as even float64 cannot hold the score of a logit of -1000.
    """
    log_scores = -np.logaddexp(0, -logits) if settings["sigmoid"] else _log_softmax(logits)
    biased_scores = np.exp(log_scores) + (0 if bias is None else bias)
    # Without a bias, the logits are in the same order as the scores, and they do not underflow.
    sort_keys = logits if bias is None else biased_scores
    if settings["n_group"] > 1:
        sort_keys = np.where(_is_in_a_best_set(biased_scores, settings), sort_keys, -np.inf)
    experts = _indexes_of_largest(sort_keys, settings["top_k"])
    log_weights = np.take_along_axis(log_scores, experts, 1)
    if settings["renormalize"]:
        log_weights = _log_softmax(log_weights)
    return experts.ravel(), np.exp(log_weights).ravel() * _SCALE


def sorted_lists(groups: NDArray[Any], batch: int, top_k: int) -> dict[str, NDArray[Any]]:
    """Returns the integer outputs that follow from sorting the choices by expert.

    `groups` has each choice's expert, counted from this GPU's first one.
    """
    (local_choices,) = np.nonzero((groups >= 0) & (groups < batch))
    choice_of_row = local_choices[np.argsort(groups[local_choices], kind="stable")]
    rows = len(choice_of_row)
    # Past the last group's rows, the two indexes keep their poison, which reads as -1.
    a_index, d_index, places = np.full((3, len(groups)), -1)
    a_index[:rows] = choice_of_row // top_k
    d_index[:rows] = choice_of_row
    places[choice_of_row] = np.arange(rows)
    offsets = np.searchsorted(groups[choice_of_row], np.arange(batch + 1))
    return {"offsets": offsets, "a_index": a_index, "d_index": d_index, "places": places}


class _Problem(NamedTuple):
    """The inputs of one call of `route`. This GPU has `batch` experts, from `first_expert` on."""

    logits: Array
    bias: Array | None
    first_expert: int
    batch: int
    null_outputs: tuple[str, ...] = ()


def _ordinary_problems(experts: int, dtype: Dtype, tokens: tuple[int, ...]) -> Iterator[_Problem]:
    """Yields a problem for each count of tokens, and a second one for the first three counts."""
    for number, m in enumerate(tokens + tokens[:3]):
        has_bias = number % 3 == 1
        has_only_some_experts = number % 2 == 1
        all_tokens_are_alike = number == 2
        has_no_d_index = number == 4
        has_ties = number == 5

        random = np.random.default_rng(number)
        distinct_rows = 1 if all_tokens_are_alike else min(m, _DISTINCT_ROWS)
        logits = rounded(random.standard_normal((distinct_rows, experts)), dtype)
        if has_ties:
            logits = np.rint(logits)
        yield _Problem(
            logits=np.resize(logits, (m, experts)),
            bias=rounded(random.standard_normal(experts) / 9, "fp32") if has_bias else None,
            first_expert=experts // 3 if has_only_some_experts else 0,
            batch=-(-experts // 2) if has_only_some_experts else experts,
            null_outputs=("d_index",) if has_no_d_index else (),
        )


def _extreme_problems(experts: int, dtype: Dtype) -> Iterator[_Problem]:
    """Yields problems whose scores are too small for fp32, and one for a GPU with no experts."""
    random = np.random.default_rng(experts)
    levels = np.array([[-100.0], [-1000.0]])
    yield _Problem(np.repeat(levels, experts, axis=1), None, first_expert=0, batch=min(experts, 2))

    # The bias keeps every token from the last expert, which is the only one with a large score.
    logits = rounded(2 * levels + random.standard_normal((2, experts)), dtype)
    bias = rounded(random.permutation(experts) + random.random(experts) / 2, "fp32")
    logits[:, -1] = 0
    bias[-1] = -experts
    yield _Problem(logits, bias, first_expert=0, batch=min(experts, 2))

    yield _Problem(np.zeros((3, experts)), None, first_expert=0, batch=0)


def _faults_of_problem(
    helper: Helper, run: Run, problem: _Problem, placement: Placement
) -> Iterator[str]:
    m = len(problem.logits)
    given = {
        "logits": problem.logits,
        "bias": problem.bias,
        "scale": _SCALE,
        "first_expert": problem.first_expert,
        **dict.fromkeys(problem.null_outputs),
    }
    got = run(Shape(m, 1, 1, problem.batch), placement, given)

    experts, weights = _choices(problem.logits, problem.bias, helper.settings)
    lists = sorted_lists(experts - problem.first_expert, problem.batch, helper.settings["top_k"])
    expected = {name: around(values.astype(np.float64)) for name, values in lists.items()}
    expected["experts"] = around(experts.astype(np.float64))
    expected["weights"] = around(weights, weights * _RELATIVE_ERROR + _UNDERFLOW)

    call = f"{helper.name} M={m} batch={problem.batch} {placement}"
    for operand in helper.operands:
        name = operand.name
        if name not in got or name not in expected:
            continue
        if fault := first_wrong(got[name][0], expected[name], operand.dtype):
            yield f"{call}: {name} {fault}"
    if "row_weights" in got:
        # Rows past the last group keep their poison, which reads as NaN.
        choices = lists["d_index"]
        copies = np.where(choices >= 0, got["weights"][0][choices], np.nan)
        if not np.array_equal(got["row_weights"][0], copies, equal_nan=True):
            yield f"{call}: row_weights are not the weights of the rows' choices"


def route_faults(
    helper: Helper, run: Run, tokens: tuple[int, ...] = (1, 7, 33, 5000)
) -> Iterator[str]:
    experts = helper.settings["experts"]
    dtype = helper.operands[0].dtype
    problems = [*_ordinary_problems(experts, dtype, tokens), *_extreme_problems(experts, dtype)]
    for problem, placement in zip(problems, cycle(PLACEMENTS)):
        yield from _faults_of_problem(helper, run, problem, placement)
