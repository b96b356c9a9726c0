"""What the helpers that take a model's constants accept and launch, on the stand-in driver."""

from dataclasses import asdict

import pytest
from made_up_arrays import array, numbers
from support import INVALID_ARGUMENT, NOT_SUPPORTED, OK

import aotgemm
from aotgemm.binding.calls import Strided, run_helper
from aotgemm.check.helpers.dynamic_routing import ROUTERS
from aotgemm.check.helpers.rope import MODELS
from aotgemm.errors import InputError
from aotgemm.formats.run_time_extents import operands_of_call
from aotgemm.ir.operand import Shape

SPEC = "tests/specs/run_time_helpers.yaml"


def rope_arguments(heads):
    sizes = {"n": heads.n, "k": heads.head_dim, "table_rows": 64, "blocks": 4, "block_size": 16}
    return asdict(heads) | sizes | dict.fromkeys(heads.null, Strided())


def route_arguments(router):
    settings = router._asdict()
    return {"k": settings.pop("experts"), "batch": 4, **settings}


VALID = {
    "route": route_arguments(ROUTERS[1]),
    "sort": {"k": 8, "batch": 4},
    "combine": {"n": 64, "top_k": 8},
    "rope": rope_arguments(MODELS["Qwen3"]),
    "activation": {"n": 64},
}


@pytest.fixture
def net(driver, built):
    return driver.open(built(SPEC))


def address_of(helper, name):
    return ([operand.name for operand in helper.operands].index(name) + 1) << 40


def call(net, driver, name, **changes):
    """Returns the status of a call. By default it has 5 tokens and contiguous operands."""
    helper = net.helpers[f"net_{name}"]
    given = {"m": 5, "n": 1, "k": 1, "batch": 1} | VALID[name] | changes
    shape = Shape(*(given[size] for size in Shape._fields))
    values = []
    for operand in operands_of_call(helper.kind, helper.operands, given):
        address = address_of(helper, operand.name)
        if operand.passed_as in ("float", "integer"):
            default = 0
        elif operand.kind == "cache":
            token_stride = given["kv_heads"] * shape.k
            default = Strided(address, token_stride, shape.k, given["block_size"] * token_stride)
        else:
            default = Strided(address, operand.extent(*shape)[1], 1)
        values.append(given.get(operand.name, default))
    return run_helper(helper, int(net.ffi.cast("uintptr_t", driver.stream())), shape, values)


@pytest.mark.parametrize("router", ROUTERS, ids=str)
def test_a_router_launches_a_cta_for_each_token_and_then_for_each_expert(net, driver, router):
    assert call(net, driver, "route", **route_arguments(router)) == OK, net.last_error()
    assert [driver.launch(1).blocks, driver.launch(0).blocks] == [5, 4]


def test_without_tokens_the_offsets_are_still_written(net, driver):
    assert call(net, driver, "sort", m=0, ids=Strided()) == OK
    assert driver.launch().blocks == 4


@pytest.mark.parametrize("model", MODELS)
def test_rope_takes_each_kind_of_heads_in_one_launch(net, driver, model):
    assert call(net, driver, "rope", **rope_arguments(MODELS[model])) == OK, net.last_error()
    assert driver.calls("cuLaunchKernelEx") == 1


def test_rope_passes_a_cache_and_its_strides_to_the_kernel(net, driver):
    cache = Strided(99 << 40, 136, 16 * 136, 2 * 16 * 136)
    assert call(net, driver, "rope", v_cache=cache) == OK
    arguments = numbers(driver)
    start = arguments.index(cache.address)
    assert tuple(arguments[start : start + 4]) == cache


REFUSALS = [
    ("route", {"k": 0}, "k, the number of experts, is 0, and can be 1 to 1024"),
    ("route", {"k": 1025}, "is 1025"),
    ("route", {"top_k": 0}, "top_k is 0, and can be 1 to 32"),
    ("route", {"top_k": 33}, "top_k is 33"),
    ("route", {"k": 4}, "top_k is 8, and can be 1 to 4"),
    ("route", {"n_group": 64, "topk_group": 3}, "top_k is 8, and can be 1 to 6"),
    ("route", {"n_group": 0}, "n_group is 0"),
    ("route", {"n_group": 3}, "n_group has to divide k"),
    ("route", {"k": 16, "n_group": 16}, "sets of at least 2"),
    ("route", {"topk_group": 2}, "topk_group is 2, and can be 1 to 1"),
    ("route", {"sigmoid": 2}, "sigmoid is 2"),
    ("route", {"renormalize": -1}, "renormalize is -1"),
    ("sort", {"k": 0}, "k, which is top_k, is 0"),
    ("combine", {"top_k": 0}, "top_k is 0"),
    ("activation", {"function": 5}, "function is 5, and can be 0 to 4"),
    ("rope", {"k": 127, "rotary_dim": 64}, "have to be even"),
    ("rope", {"rotary_dim": 63}, "have to be even"),
    ("rope", {"k": 1026}, "is 1026, and can be 2 to 1024"),
    ("rope", {"rotary_dim": 130}, "rotary_dim is 130"),
    ("rope", {"rotary_start": 1}, "rotary_start is 1, and can be 0 to 0"),
    ("rope", {"norm_dim": 129}, "norm_dim is 129"),
    ("rope", {"norm_dim": 64, "norm_across_heads": 1}, "have to be 0"),
    ("rope", {"plus_one": 2}, "plus_one is 2"),
    ("rope", {"interleaved": 2}, "interleaved is 2"),
    ("rope", {"q_heads": 5}, "n is not q_heads"),
    ("rope", {"q_gap": 2**31 - 65536, "q_heads": 2**31 - 65536}, "n is not q_heads"),
    ("rope", {"v_mode": 2}, "n cannot have columns for v"),
    ("rope", {"v_mode": 2, "n": 768, "k_norm": Strided()}, "needs a k_norm"),
    ("rope", {"table_rows": 0}, "table_rows is 0"),
    ("rope", {"sin": Strided()}, "sin.data is null"),
    ("rope", {"positions": Strided()}, "positions.data is null"),
    ("rope", {"slot_mapping": Strided()}, "k_cache needs a slot_mapping"),
    ("rope", {"k_cache": Strided(99 << 40, -256, 128, 4096)}, "negative stride"),
    ("rope", {"v_cache": Strided((99 << 40) + 1, 256, 128, 4096)}, "not aligned"),
    ("rope", {"v_cache": Strided(99 << 40, 256, 126, 4096)}, "slots or heads overlap"),
    ("rope", dict.fromkeys(["k_cache", "v_cache"], Strided(99 << 40, 256, 128, 4096)), "overlaps"),
]


@pytest.mark.parametrize(("name", "changes", "message"), REFUSALS)
def test_a_bad_argument_is_refused_before_any_launch(net, driver, name, changes, message):
    assert call(net, driver, name, **changes) == INVALID_ARGUMENT
    assert message in net.last_error()
    assert driver.calls("cuLaunchKernelEx") == 0


def test_more_choices_than_32_bits_can_count_are_refused(net, driver):
    assert call(net, driver, "sort", m=2**28) == NOT_SUPPORTED
    assert "m times top_k" in net.last_error()


@pytest.mark.parametrize(
    ("name", "first", "first_bytes", "second", "row_stride"),
    [
        ("route", "experts", 5 * 8 * 4, "weights", 0),
        ("sort", "a_index", 5 * 8 * 4, "places", 0),
        ("combine", "y", 5 * 8 * 64 * 2, "out", 64),
        ("rope", "cos", 64 * 64 * 2, "out", 1024),
        ("rope", "q_norm", 128 * 2, "out", 1024),
    ],
)
def test_an_output_may_start_where_another_operand_ends_and_no_sooner(
    net, driver, name, first, first_bytes, second, row_stride
):
    end = address_of(net.helpers[f"net_{name}"], first) + first_bytes
    assert call(net, driver, name, **{second: Strided(end, row_stride, 1)}) == OK
    assert call(net, driver, name, **{second: Strided(end - 4, row_stride, 1)}) == INVALID_ARGUMENT
    assert "overlaps" in net.last_error()


@pytest.fixture
def python_net(net, driver, built):
    driver.c.standin_set_current(0)
    return aotgemm.load(driver.folder / built(SPEC).name)


def test_from_python_the_lists_have_an_entry_for_each_choice(python_net, driver):
    y = array(1 << 40, 15, 64)
    out = array(2 << 40, 5, 64)
    places = array(3 << 40, 5, 3, code="<i4")
    python_net.combine(3, y, places, None, None, None, None, out)
    assert driver.launch().blocks == 5
    with pytest.raises(InputError, match=r"y has the shape \(15, 64\), and needs \(20, 64\)"):
        python_net.combine(4, y, places, None, None, None, None, out)


def test_from_python_a_cache_has_to_match_the_arguments(python_net, driver):
    x = array(1 << 40, 5, 3 * 80)
    cache = array(2 << 40, 4, 16, 1, 80)
    table = array(3 << 40, 9, 20)
    indexes = array(4 << 40, 5, code="<i8")

    def rope(blocks, **options):
        heads = (x, x, 2, 1, 0)
        norm = (None, None, 0.0, 0, 0, 0, 0)
        rotation = (indexes, 9, table, table, 40, 0, 0)
        python_net.rope(*heads, *norm, *rotation, cache, None, indexes, 16, blocks, **options)

    rope(blocks=4, head_dim=80)
    assert driver.calls("cuLaunchKernelEx") == 1
    with pytest.raises(InputError, match="k_cache has 4 blocks of 16 tokens"):
        rope(blocks=5, head_dim=80)
    with pytest.raises(InputError, match="needs the option head_dim"):
        rope(blocks=4)
