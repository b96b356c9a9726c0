"""On the fake GPU, we take the right matrices, and nothing but our kernels gets at their bytes."""

import pytest
from harness_runs import FEW_ROUNDINGS, GGML_ROUNDINGS, NO_ROUNDING, took
from support import A100

pytestmark = pytest.mark.slow

OTHER_OPS = "other ops read them too"
SWITCHED_OFF = "GGML_AOTGEMM is 0"
NOT_HOPPER = "this GPU is not Hopper, and GGML_AOTGEMM is not 1"


@pytest.mark.parametrize("tokens", [1, 5])
@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("tied_embedding", OTHER_OPS),
        ("view_of_weights", OTHER_OPS),
        ("copy_of_weights", OTHER_OPS),
        ("reader_on_cpu", "they are copied to another device"),
        ("weights_as_output", "the program reads or writes them"),
        ("missing_type", "there are no kernels for q2_K"),
        ("batched_weights", "they are batches of matrices"),
        ("weights_with_four_axes", "they are not plain matrices or stacks of experts"),
        ("exact_activations", "the model forbids rounding their activations"),
        ("fp16_activations", "their activations or results are not fp32"),
        ("unusual_routing", "their experts are routed in an unusual way"),
        ("short_rows", "padding would make them much larger"),
    ],
)
def test_a_matrix_that_we_cannot_serve_is_left(harness, graph, reason, tokens):
    run = harness(graph=graph, tokens=tokens)
    run.assert_right(GGML_ROUNDINGS)
    assert run.log == [took(1, 2, reason)]
    assert run.steps.count("linear") == 1


def test_an_empty_matrix_is_not_mistaken_for_the_next_one(harness):
    run = harness(graph="empty_weights")
    run.assert_right(NO_ROUNDING)
    assert run.steps == ["fp32_to_bf16", "linear"]


def test_a_buffer_that_is_not_marked_as_weights_is_ignored(harness):
    run = harness(marked_as_weights=0)
    run.assert_right(GGML_ROUNDINGS)
    assert run.steps == ["MUL_MAT"]
    assert run.log == []


def test_without_memory_for_repacking_the_weights_are_left(harness):
    run = harness(free_bytes=1000)
    run.assert_right(GGML_ROUNDINGS)
    assert run.steps == ["MUL_MAT"]
    assert run.log == [took(0, 1, "there is no memory to repack them")]


def test_with_little_memory_only_the_largest_matrices_are_left(harness):
    # The MLP's three matrices have 73,728 bytes each, and the other five at most half of that.
    run = harness(graph="llama", free_bytes=50_000)
    run.assert_right(GGML_ROUNDINGS)
    assert run.log == [took(5, 8, "there is no memory to repack them")]


@pytest.mark.parametrize(
    ("hopper", "switch", "reason"),
    [
        (1, "0", SWITCHED_OFF),
        (1, "OFF", SWITCHED_OFF),
        (0, "0", SWITCHED_OFF),
        (0, None, NOT_HOPPER),
        (0, "", NOT_HOPPER),
    ],
)
def test_when_it_is_off(harness, hopper, switch, reason):
    run = harness(hopper=hopper, switch=switch)
    run.assert_right(GGML_ROUNDINGS)
    assert run.steps == ["MUL_MAT"]
    assert run.log == [took(0, 1, reason)]
    assert run.lines["warning"] == []


# The stand-in driver's GPU is an H100 even if the hooks are told otherwise.
@pytest.mark.parametrize(
    ("hopper", "switch", "step"),
    [
        (1, None, "linear"),
        (1, "1", "linear"),
        (0, "1", "linear+workspace"),
        (0, "On", "linear+workspace"),
    ],
)
def test_when_it_is_on(harness, hopper, switch, step):
    run = harness(hopper=hopper, switch=switch)
    run.assert_right(NO_ROUNDING)
    assert run.steps == ["fp32_to_bf16", step]
    assert run.lines["warning"] == []


@pytest.mark.parametrize(("hopper", "line"), [(1, took(1, 1)), (0, took(0, 1, NOT_HOPPER))])
def test_a_switch_that_makes_no_sense_is_ignored_with_a_warning(harness, hopper, line):
    run = harness(hopper=hopper, switch="maybe")
    run.assert_right(GGML_ROUNDINGS)
    assert run.lines["warning"] == ["aotgemm: ignoring GGML_AOTGEMM=maybe, which should be 0 or 1"]
    assert run.log == [line]


def test_the_workspace_overlaps_no_other_scratch_memory(harness):
    run = harness(graph="mixture", shared=1, hopper=0, switch="1")
    run.assert_right(FEW_ROUNDINGS)
    assert sum("+workspace" in step for step in run.steps) == 4


def test_on_a_gpu_without_kernels_the_weights_are_left(harness):
    run = harness(hopper=0, context=A100, switch="1")
    run.assert_right(GGML_ROUNDINGS)
    assert run.log == [took(0, 1, "load: nothing was built that runs on NVIDIA A100 (sm_80)")]


def test_the_room_for_repacking_is_there_only_when_it_is_on(harness):
    (with_room,) = harness(graph="llama").numbers("weights_bytes")
    (without_room,) = harness(graph="llama", switch="0").numbers("weights_bytes")
    # The head has an odd number of rows, which are padded. All else grows from 4.5 bits to 5.
    assert 1.1 < with_room / without_room < 1.13


def test_a_large_stack_of_experts_is_repacked_in_parts(harness):
    run = harness("large_stack")
    run.assert_succeeded()
    experts_of_parts = run.numbers("pack")
    assert len(experts_of_parts) >= 3
    assert sum(experts_of_parts) == 230


@pytest.mark.parametrize(("graph", "matrices"), [("llama", 8), ("mixture", 3)])
def test_later_graphs_use_the_weights_that_the_first_repacked(harness, graph, matrices):
    run = harness("generate", graph=graph)
    run.assert_right(FEW_ROUNDINGS)
    assert run.log == [took(matrices, matrices)]
    assert len(run.lines["pack"]) == matrices


def test_a_matrix_that_was_left_stays_left(harness):
    run = harness("two_graphs", graph="tied_embedding", then="one_product")
    run.assert_right(GGML_ROUNDINGS)
    assert run.log == [took(1, 2, OTHER_OPS)]
    assert run.steps[-1] == "MUL_MAT"


def test_a_second_model_at_the_same_addresses_is_repacked_too(harness):
    run = harness("two_models_in_turn")
    run.assert_right(NO_ROUNDING)
    assert run.log == [took(1, 1), took(1, 1)]


def test_two_threads_may_start_on_one_model_at_once(harness):
    run = harness("two_threads", graph="llama")
    run.assert_right(FEW_ROUNDINGS)
    assert run.log == [took(8, 8)]
    assert len(run.lines["pack"]) == 8


READ = "read them back or copy them"
CHANGE = "change a part of them"
COPIES = ["copy", "copy_with_cpu", "copy_n", "copy_async"]
WRITES_OF_A_RANGE = ["plain", "async", "n", "memset"]
FORBIDDEN_ACCESSES = [
    *[({"read": how}, READ) for how in ["plain", "async", "n", "2d", "2d_async", "view", *COPIES]],
    *[({"write": how}, CHANGE) for how in ["2d", "2d_async", "view", "copy_to_view"]],
    *[({"write": how, "skip_first": 1}, CHANGE) for how in WRITES_OF_A_RANGE],
    *[({"write": how, "skip_last": 1}, CHANGE) for how in WRITES_OF_A_RANGE],
]


@pytest.mark.parametrize(("access", "attempt"), FORBIDDEN_ACCESSES, ids=str)
def test_a_guard_refuses_an_access_and_the_switch_allows_it(harness, access, attempt):
    harness("access", **access).assert_refused(attempt)
    harness("access", switch="0", **access).assert_succeeded()


@pytest.mark.parametrize("how", [*WRITES_OF_A_RANGE, *COPIES, "clear"])
def test_a_matrix_that_is_overwritten_whole_is_repacked_again(harness, how):
    run = harness("overwrite", write=how)
    run.assert_right(NO_ROUNDING)
    assert run.log == [took(1, 1), took(1, 1)]


def test_a_matrix_that_is_overwritten_whole_can_go_back_to_ggml(harness):
    run = harness("overwrite", write="plain", then="tied_embedding")
    run.assert_right(GGML_ROUNDINGS)
    assert run.log == [took(1, 1), took(1, 2, OTHER_OPS)]


@pytest.mark.parametrize(
    ("later_graph", "attempt"),
    [
        ("tied_embedding", "use them in a kind of GET_ROWS"),
        ("view_of_weights", "use them in a kind of MUL_MAT"),
        ("copy_of_weights", "use them in a kind of CPY"),
        ("exact_activations", "use them in a kind of MUL_MAT"),
        ("reader_on_cpu", READ),
    ],
)
def test_a_later_graph_that_needs_the_blocks_is_refused(harness, later_graph, attempt):
    harness("two_graphs", then=later_graph).assert_refused(attempt)
