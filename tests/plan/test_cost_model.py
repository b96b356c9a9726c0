"""The cost model's choices, judged on the H100 timings in cost_model/samples.

A choice's regret is its measured time over that of the fastest algo that was measured on the same
shape. `python -m cost_model.regret` prints the present figures.
"""

import pytest

from aotgemm.plan import cost
from cost_model.compiled import Predictor
from cost_model.regret import regrets_by_op
from cost_model.timings import read_split

# By op, the limits for the geometric mean and the worst of the regrets. Lower them when the model
# improves. The first table is for the shapes in the fit, and the second for those held out of it.
RECORDED = {
    "fitted": {
        "sweep_experts_bf16": (1.017, 1.176),
        "sweep_experts_block": (1.010, 1.115),
        "sweep_linear_bf16": (1.007, 1.251),
        "sweep_linear_block": (1.006, 1.124),
        "sweep_linear_int4": (1.004, 1.094),
        "sweep_linear_int8": (1.009, 1.107),
        "sweep_linear_row": (1.006, 1.144),
        "sweep_linear_tf32": (1.008, 1.252),
        "sweep_residual_bf16": (1.009, 1.103),
        "sweep_swiglu_bf16": (1.005, 1.131),
    },
    "held out": {
        "sweep_experts_bf16": (1.027, 1.261),
        "sweep_experts_block": (1.028, 1.155),
        "sweep_linear_bf16": (1.012, 1.150),
        "sweep_linear_block": (1.017, 1.104),
        "sweep_linear_int4": (1.008, 1.074),
        "sweep_linear_int8": (1.012, 1.078),
        "sweep_linear_row": (1.015, 1.099),
        "sweep_linear_tf32": (1.024, 1.251),
        "sweep_residual_bf16": (1.013, 1.095),
        "sweep_swiglu_bf16": (1.015, 1.097),
    },
}
# The model is deterministic, so these only allow for a change that tips a few close choices.
MEAN_SLACK = 0.003
WORST_SLACK = 0.02


@pytest.fixture(scope="module")
def predictors():
    split = read_split()
    return {
        "fitted": Predictor(cost.model(), split.fitted),
        "held out": Predictor(cost.model(), split.held_out),
    }


def worse_than_recorded(regrets, recorded):
    assert regrets.keys() == recorded.keys()
    return {
        op: regrets[op]
        for op, (mean, worst) in recorded.items()
        if not (regrets[op].mean <= mean + MEAN_SLACK and regrets[op].worst <= worst + WORST_SLACK)
    }


@pytest.mark.parametrize("name", RECORDED)
def test_the_choices_are_no_worse_than_recorded(predictors, name):
    predictor = predictors[name]
    regrets = regrets_by_op(predictor.timings, predictor.log_costs())
    assert worse_than_recorded(regrets, RECORDED[name]) == {}


@pytest.mark.parametrize("name", RECORDED)
def test_the_limits_catch_a_model_without_its_correction(predictors, name):
    predictor = predictors[name]
    regrets = regrets_by_op(predictor.timings, predictor.log_estimates())
    worse = worse_than_recorded(regrets, RECORDED[name])
    assert len(worse) > len(RECORDED[name]) / 2
