"""On the fake GPU, graphs give the reference's results, with the calls that we mean them to make.

harness/ builds the graphs. Its ggml takes every node that it can see, so each test here would also
fail without ScopedNodeLimit.
"""

import pytest
from harness_runs import FEW_ROUNDINGS, MANY_ROUNDINGS, NO_ROUNDING, ONE_ROUNDING, took

pytestmark = pytest.mark.slow

at_both_batch_sizes = pytest.mark.parametrize("tokens", [1, 5])

CONVERT = "fp32_to_bf16"
ATTENTION = "CONT MUL_MAT SOFT_MAX MUL_MAT CONT"
# The last node of a split needs its input in ggml's tensor, so the head's norm is not ours.
HEAD = ["RMS_NORM MUL", CONVERT, "linear"]
ROUTER = "RMS_NORM MUL MUL_MAT SOFT_MAX ARGSORT GET_ROWS SUM_ROWS DIV"
BEFORE_EXPERTS = [ROUTER, CONVERT, "sort_experts"]


def layer_steps(bias="", in_place=""):
    qkv = [f"linear{bias}"] * 3
    with_residual = f"linear_add{bias}+residual{in_place}"
    attention = ["norm", *qkv, ATTENTION, CONVERT, with_residual]
    return [*attention, "norm", f"gated{bias}", with_residual]


@at_both_batch_sizes
@pytest.mark.parametrize(
    ("options", "layer"),
    [
        ({}, layer_steps()),
        ({"biases": 1}, layer_steps(bias="+bias")),
        ({"residual_first": 1}, layer_steps(in_place="+in_place")),
    ],
)
def test_a_llama_layer(harness, tokens, options, layer):
    run = harness(graph="llama", tokens=tokens, **options)
    run.assert_right(FEW_ROUNDINGS)
    assert run.steps == [*layer, *HEAD]
    assert run.log == [took(8, 8)]


def test_more_layers_need_no_more_scratch_memory(harness):
    shallow = harness(graph="llama", layers=2)
    deep = harness(graph="llama", layers=4)
    deep.assert_right(FEW_ROUNDINGS)
    assert deep.steps == [*layer_steps() * 4, *HEAD]
    assert deep.numbers("scratch") == shallow.numbers("scratch")


def test_a_part_of_a_prompt_that_has_no_outputs(harness):
    run = harness(graph="llama", layers=2, outputs=0)
    run.assert_succeeded()
    assert run.steps == [*layer_steps(), "norm", *["linear"] * 3, ATTENTION, CONVERT, "linear"]
    assert run.log == [took(15, 15)]


def test_a_prompt_that_has_one_output(harness):
    run = harness(graph="llama", outputs=1)
    run.assert_right(FEW_ROUNDINGS)
    assert run.steps[6:10] == ["linear", "GET_ROWS GET_ROWS ADD", "norm", "gated"]


# The dtype of Q4_K also holds Q4_1 and Q4_0. MXFP4 has no op without a residual.
@pytest.mark.parametrize(
    ("gguf_type", "op"),
    [
        ("q4_K", "linear_q4_k"),
        ("q4_1", "linear_q4_k"),
        ("q4_0", "linear_q4_k"),
        ("mxfp4", "linear_add_mxfp4"),
    ],
)
def test_each_type_finds_its_op(harness, gguf_type, op):
    run = harness(type=gguf_type)
    run.assert_right(NO_ROUNDING)
    assert run.lines["step"] == [CONVERT, op]


@at_both_batch_sizes
@pytest.mark.parametrize("biases", [0, 1])
@pytest.mark.parametrize("up_first", [0, 1])
@pytest.mark.parametrize("kind", ["SWIGLU", "SWIGLU_OAI", "SWIGLU_CLAMP", "GEGLU", "GEGLU_QUICK"])
def test_a_glu_is_fused(harness, kind, up_first, biases, tokens):
    run = harness(graph="glu", kind=kind, up_first=up_first, biases=biases, tokens=tokens)
    run.assert_right(ONE_ROUNDING)
    assert run.steps == [CONVERT, "gated+bias" if biases else "gated", "bf16_to_fp32"]


@at_both_batch_sizes
@pytest.mark.parametrize("kind", ["REGLU", "GEGLU_ERF"])
def test_a_glu_without_a_formula_stays_with_ggml(harness, kind, tokens):
    run = harness(graph="glu", kind=kind, tokens=tokens)
    run.assert_right(NO_ROUNDING)
    assert run.steps == [CONVERT, "linear", "linear", "GLU"]


@at_both_batch_sizes
@pytest.mark.parametrize(
    ("oddity", "steps"),
    [
        ("two_types", ["linear", "linear_add", "GLU", CONVERT, "linear"]),
        ("two_inputs", ["linear", CONVERT, "linear", "GLU", CONVERT, "linear"]),
        ("one_bias", ["linear+bias", "linear", "GLU", CONVERT, "linear"]),
        ("gate_is_read_again", ["linear", "linear", "GLU", CONVERT, "linear", "SCALE"]),
        ("up_is_read_again", ["linear", "linear", "GLU", CONVERT, "linear", "SCALE"]),
        ("glu_is_read_again", ["gated", "bf16_to_fp32", "linear", "SCALE"]),
    ],
)
def test_an_unusual_mlp(harness, oddity, steps, tokens):
    run = harness(graph="odd_mlp", oddity=oddity, tokens=tokens)
    run.assert_right(FEW_ROUNDINGS)
    assert run.steps == [CONVERT, *steps]


@pytest.mark.parametrize(
    ("oddity", "tokens", "steps"),
    [
        ("input_comes_first", 1, ["linear_add+residual+in_place"]),
        ("input_comes_first", 5, ["linear_add+residual+in_place"]),
        ("product_is_a_result", 5, ["linear", "ADD"]),
        ("sum_is_in_place", 5, ["linear", "ADD SCALE"]),
        # With one token, these two have the layout of a residual.
        ("residual_is_strided", 1, ["linear_add+residual"]),
        ("bias_is_not_a_weight", 1, ["linear_add+residual"]),
        ("residual_is_strided", 5, ["linear", "ADD"]),
        ("bias_is_not_a_weight", 5, ["linear", "ADD"]),
    ],
)
def test_an_unusual_sum(harness, oddity, tokens, steps):
    run = harness(graph="odd_sum", oddity=oddity, tokens=tokens)
    run.assert_right(NO_ROUNDING)
    assert run.steps == [CONVERT, *steps]


@at_both_batch_sizes
@pytest.mark.parametrize("reader", ["program", "gpu", "cpu"])
def test_a_norm_with_another_reader_stays_with_ggml(harness, reader, tokens):
    run = harness(graph="shared_norm", reader=reader, tokens=tokens)
    run.assert_right(FEW_ROUNDINGS)
    assert run.steps[:4] == ["RMS_NORM MUL", CONVERT, "linear", "linear"]


@at_both_batch_sizes
def test_a_lora_adapter(harness, tokens):
    run = harness(graph="lora", tokens=tokens)
    run.assert_right(FEW_ROUNDINGS)
    assert run.steps == ["RMS_NORM MUL", CONVERT, "linear", "MUL_MAT MUL_MAT SCALE ADD ADD"]


# Before they are permuted, the activations have 2 by 3 matrices with a row for each token.
@pytest.mark.parametrize(
    ("layout", "tokens", "conversions"),
    [
        ("contiguous", 1, 1),
        ("contiguous", 5, 1),
        ("padded", 1, 1),
        ("padded", 5, 1),
        ("permuted", 1, 1),
        ("permuted", 2, 4),
        ("permuted", 5, 6),
        ("reversed", 1, 2),
        ("reversed", 5, 10),
    ],
)
def test_one_matrix_for_a_batch_of_activations(harness, layout, tokens, conversions):
    run = harness(graph="batched_activations", layout=layout, tokens=tokens)
    run.assert_right(NO_ROUNDING)
    assert run.steps == [*[CONVERT] * conversions, "linear"]


@at_both_batch_sizes
def test_activations_are_converted_again_after_a_change_in_place(harness, tokens):
    run = harness(graph="change_in_place", tokens=tokens)
    run.assert_right(NO_ROUNDING)
    assert run.steps == ["SCALE", CONVERT, "linear", "UNARY", CONVERT, "linear"]


def test_a_branch_that_is_not_taken_is_not_computed(harness):
    run = harness(graph="branch_not_taken")
    run.assert_right(NO_ROUNDING)
    assert run.steps == [CONVERT, "linear"]
    assert run.log == [took(2, 2)]


@at_both_batch_sizes
def test_several_splits_log_one_line(harness, tokens):
    run = harness(graph="three_splits", tokens=tokens)
    run.assert_right(FEW_ROUNDINGS)
    first_split = ["RMS_NORM MUL", CONVERT, "linear"]
    last_split = [CONVERT, "linear_add+residual", CONVERT, "gated", "bf16_to_fp32", "linear"]
    assert run.steps == [*first_split, *last_split]
    assert run.log == [took(5, 5)]


GPT_OSS = {"biases": 1, "type": "mxfp4", "width": 288, "inner": 160}
WEIGHTED_SUM = "combine+weights+residual"


@at_both_batch_sizes
@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, ["experts_gated", "experts_sorted", WEIGHTED_SUM]),
        ({"top_k": 2}, ["experts_gated", "experts_sorted", WEIGHTED_SUM]),
        ({"residual_first": 1}, ["experts_gated", "experts_sorted", f"{WEIGHTED_SUM}+in_place"]),
        (GPT_OSS, ["experts_gated+bias", "experts_sorted+bias", WEIGHTED_SUM]),
        ({"top_k": 1}, ["experts_gated", "experts_sorted", "combine", "MUL CONT ADD"]),
        ({"merged": 1}, ["experts", "combine", "GLU", CONVERT, "experts", WEIGHTED_SUM]),
        (
            {"shared": 1},
            [
                *["experts_gated", "gated", "experts_sorted", "combine+weights"],
                "linear_add+residual+in_place",
                "ADD",
            ],
        ),
        (
            {"read_again": "glu"},
            ["experts_gated", "bf16_to_fp32", "combine", CONVERT, "experts", WEIGHTED_SUM, "SCALE"],
        ),
        (
            {"read_again": "down"},
            ["experts_gated", "experts_sorted", "combine", "MUL ADD ADD ADD SCALE"],
        ),
    ],
    ids=str,
)
def test_a_mixture_of_experts(harness, options, steps, tokens):
    run = harness(graph="mixture", tokens=tokens, **options)
    run.assert_right(FEW_ROUNDINGS)
    assert run.steps == [*BEFORE_EXPERTS, *steps]


@at_both_batch_sizes
@pytest.mark.parametrize("strided_ids", [0, 1])
@pytest.mark.parametrize("row_for_each_choice", [0, 1])
def test_a_lone_product_of_experts(harness, row_for_each_choice, strided_ids, tokens):
    run = harness(
        graph="lone_experts",
        row_for_each_choice=row_for_each_choice,
        strided_ids=strided_ids,
        tokens=tokens,
    )
    run.assert_right(NO_ROUNDING)
    assert run.steps == [CONVERT, "sort_experts", "experts", "combine"]


@at_both_batch_sizes
def test_gated_rows_do_not_stay_sorted_for_other_ids(harness, tokens):
    run = harness(graph="two_routings", tokens=tokens)
    run.assert_right(FEW_ROUNDINGS)
    gated = [CONVERT, "sort_experts", "experts_gated", "bf16_to_fp32", "combine"]
    assert run.steps == [*gated, CONVERT, "sort_experts", "experts", "combine", "UNARY"]


@at_both_batch_sizes
def test_ids_are_sorted_again_after_a_change_in_place(harness, tokens):
    run = harness(graph="change_ids_in_place", tokens=tokens)
    run.assert_right(NO_ROUNDING)
    product = ["sort_experts", "experts", "combine"]
    assert run.steps == [CONVERT, *product, "CPY", *product]


@at_both_batch_sizes
@pytest.mark.parametrize("watch", ["nodes", "activations"])
@pytest.mark.parametrize(("graph", "matrices"), [("llama", 8), ("mixture", 3)])
def test_a_callback_sees_the_right_values(harness, graph, matrices, watch, tokens):
    run = harness(graph=graph, watch=watch, tokens=tokens)
    run.assert_right(FEW_ROUNDINGS)
    assert len(run.numbers("error")) > matrices
    assert run.log == [took(matrices, matrices)]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph(harness, seed):
    run = harness(graph="random", seed=seed, tokens=1 + seed % 3)
    run.assert_right(MANY_ROUNDINGS)
    assert len(run.log) == 1
    assert "left" not in run.log[0]
