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
        "sweep_experts_bf16": (1.018, 1.266),
        "sweep_experts_block": (1.020, 1.289),
        "sweep_experts_int4": (1.024, 1.551),
        "sweep_experts_int4_fp8": (1.037, 2.156),
        "sweep_gate_up_bf16": (1.008, 1.154),
        "sweep_gate_up_int4": (1.006, 1.106),
        "sweep_gather_bf16": (1.022, 1.367),
        "sweep_linear_bf16": (1.009, 1.251),
        "sweep_linear_block": (1.010, 1.240),
        "sweep_linear_int4": (1.006, 1.150),
        "sweep_linear_int4_fp8": (1.007, 1.097),
        "sweep_linear_int8": (1.009, 1.107),
        "sweep_linear_row": (1.009, 1.228),
        "sweep_linear_tf32": (1.012, 1.252),
        "sweep_out_bf16": (1.007, 1.160),
        "sweep_out_int4": (1.005, 1.053),
        "sweep_ptx_bf16": (1.060, 1.330),
        "sweep_ptx_int4": (1.064, 1.481),
        "sweep_qkv_bf16": (1.006, 1.145),
        "sweep_qkv_int4": (1.011, 1.377),
        "sweep_residual_bf16": (1.011, 1.176),
        "sweep_swiglu_bf16": (1.007, 1.097),
        "sweep_to_fp8_block": (1.006, 1.170),
        "sweep_triton_bf16": (1.025, 1.309),
        "sweep_triton_fp32": (1.088, 1.544),
    },
    "held out": {
        "sweep_experts_bf16": (1.038, 1.261),
        "sweep_experts_block": (1.027, 1.155),
        "sweep_experts_int4": (1.019, 1.190),
        "sweep_experts_int4_fp8": (1.042, 1.324),
        "sweep_gate_up_bf16": (1.013, 1.084),
        "sweep_gate_up_int4": (1.007, 1.053),
        "sweep_gather_bf16": (1.018, 1.063),
        "sweep_linear_bf16": (1.015, 1.650),
        "sweep_linear_block": (1.012, 1.104),
        "sweep_linear_int4": (1.007, 1.082),
        "sweep_linear_int4_fp8": (1.012, 1.116),
        "sweep_linear_int8": (1.016, 1.078),
        "sweep_linear_row": (1.014, 1.093),
        "sweep_linear_tf32": (1.028, 1.249),
        "sweep_out_bf16": (1.018, 1.090),
        "sweep_out_int4": (1.012, 1.106),
        "sweep_ptx_bf16": (1.079, 1.315),
        "sweep_ptx_int4": (1.050, 1.281),
        "sweep_qkv_bf16": (1.026, 1.089),
        "sweep_qkv_int4": (1.021, 1.332),
        "sweep_residual_bf16": (1.011, 1.050),
        "sweep_swiglu_bf16": (1.019, 1.100),
        "sweep_to_fp8_block": (1.010, 1.133),
        "sweep_triton_bf16": (1.022, 1.181),
        "sweep_triton_fp32": (1.105, 1.361),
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
