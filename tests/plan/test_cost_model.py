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
        "sweep_experts_bf16": (1.017, 1.182),
        "sweep_experts_block": (1.014, 1.229),
        "sweep_experts_int4": (1.019, 1.551),
        "sweep_experts_int4_fp8": (1.027, 2.156),
        "sweep_linear_bf16": (1.008, 1.199),
        "sweep_linear_block": (1.007, 1.124),
        "sweep_linear_int4": (1.004, 1.094),
        "sweep_linear_int4_fp8": (1.005, 1.064),
        "sweep_linear_int8": (1.008, 1.132),
        "sweep_linear_row": (1.007, 1.155),
        "sweep_linear_tf32": (1.010, 1.255),
        "sweep_ptx_bf16": (1.058, 1.330),
        "sweep_ptx_int4": (1.068, 1.481),
        "sweep_residual_bf16": (1.011, 1.162),
        "sweep_swiglu_bf16": (1.006, 1.059),
        "sweep_triton_bf16": (1.028, 1.282),
        "sweep_triton_fp32": (1.088, 1.544),
    },
    "held out": {
        "sweep_experts_bf16": (1.026, 1.260),
        "sweep_experts_block": (1.028, 1.141),
        "sweep_experts_int4": (1.022, 1.190),
        "sweep_experts_int4_fp8": (1.035, 1.184),
        "sweep_linear_bf16": (1.011, 1.148),
        "sweep_linear_block": (1.019, 1.104),
        "sweep_linear_int4": (1.013, 1.147),
        "sweep_linear_int4_fp8": (1.011, 1.105),
        "sweep_linear_int8": (1.023, 1.095),
        "sweep_linear_row": (1.016, 1.149),
        "sweep_linear_tf32": (1.028, 1.251),
        "sweep_ptx_bf16": (1.080, 1.315),
        "sweep_ptx_int4": (1.060, 1.281),
        "sweep_residual_bf16": (1.012, 1.092),
        "sweep_swiglu_bf16": (1.015, 1.097),
        "sweep_triton_bf16": (1.020, 1.127),
        "sweep_triton_fp32": (1.081, 1.333),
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
