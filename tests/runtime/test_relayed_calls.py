"""When a call relays its last tiles, and what it then launches."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import GREEN, H100, H100_PCIE, OK, Call, write_spec

from aotgemm.builder.build import build
from aotgemm.check import relaying
from aotgemm.formats.tuning import TuningEntry, merged, read_tuning, write_tuning
from aotgemm.measure.tune import with_measured

TILE = "cute_128x128x64_s6_c2x1"
MAILBOX_BYTES = 256 + 128 * 128 * 4
WORKSPACE = 100 << 40
ANY = 2**64 - 1
# This has 80 pairs of tiles, for the 66 pairs of SMs of an H100.
POOR_LAST_WAVE = (2048, 1280, 8192)


def launched(driver, call, context=H100):
    """Returns the call's number of CTAs, and whether its kernel was given the workspace."""
    assert call.run(driver.stream(context), call.algo(TILE)) == OK
    return driver.launch().blocks, WORKSPACE.to_bytes(8, "little") in driver.args()


def planned_bytes(driver, call, available, context=H100):
    call.give_workspace(available, address=0)
    status, plan = call.query(driver.stream(context), call.algo(TILE))
    assert status == OK
    return plan.workspace_bytes


def test_a_poor_last_wave_is_relayed_if_the_workspace_has_a_mailbox_for_each_sm(library, driver):
    call = Call(library.ops["sample_strict_bf16"], *POOR_LAST_WAVE)
    assert planned_bytes(driver, call, ANY) == 132 * MAILBOX_BYTES
    call.give_workspace(132 * MAILBOX_BYTES)
    assert launched(driver, call) == (132, True)


@pytest.mark.parametrize("available", [0, 132 * MAILBOX_BYTES - 1])
def test_the_same_algo_runs_with_too_small_a_workspace(library, driver, available):
    call = Call(library.ops["sample_strict_bf16"], *POOR_LAST_WAVE)
    assert planned_bytes(driver, call, available) == 0
    call.give_workspace(available)
    assert launched(driver, call) == (80, False)


@pytest.mark.parametrize(
    "shape",
    [(1024, 1280, 8192), (1536, 2816, 8192), (2048, 1280, 256), (2048, 1280, 0)],
    ids=["one wave", "full waves", "short K", "no K"],
)
def test_a_call_that_would_gain_nothing_asks_for_no_workspace(library, driver, shape):
    call = Call(library.ops["sample_strict_bf16"], *shape)
    assert planned_bytes(driver, call, ANY) == 0
    call.give_workspace(32 << 20)
    assert not launched(driver, call)[1]


@pytest.mark.parametrize(
    ("shape", "relays"), [((1024, 3456, 8192), True), ((4096, 2560, 28672), False)]
)
def test_a_small_gain_is_not_worth_relaying_large_operands(library, driver, shape, relays):
    """Both shapes would gain between 0.09 and 0.17 waves. Their A and W have 73 and 382 MB."""
    call = Call(library.ops["sample_strict_bf16"], *shape)
    assert (planned_bytes(driver, call, ANY) > 0) == relays


def test_a_workspace_for_relaying_may_not_overlap_an_operand(library, driver):
    call = Call(library.ops["sample_strict_bf16"], *POOR_LAST_WAVE)
    call.give_workspace(32 << 20, address=int(call.ffi.cast("uintptr_t", call.problem.d.data)))
    assert call.run(driver.stream()) != OK
    assert "workspace overlaps d" in call.error


@given(
    m=st.integers(1, 9000),
    n=st.integers(1, 4000).map(lambda size: size * 8),
    k=st.integers(0, 4000).map(lambda size: size * 8),
    context=st.sampled_from([H100, H100_PCIE, GREEN]),
)
def test_a_relayed_launch_is_one_that_the_kernel_can_schedule(library, driver, m, n, k, context):
    """The kernel counts on more tiles than CTAs, on some K, and on a mailbox for each CTA."""
    call = Call(library.ops["sample_strict_bf16"], m, n, k)
    size = planned_bytes(driver, call, ANY, context)
    call.give_workspace(size)
    ctas, relays = launched(driver, call, context)
    assert relays == (size > 0)
    if relays:
        assert -(-m // 256) * 2 * -(-n // 128) > ctas
        assert k > 0
        assert size >= ctas * MAILBOX_BYTES


def test_verify_finds_a_shape_for_just_the_algos_that_can_relay(library, driver):
    for name, text in (("sample_linear_bf16", TILE), ("sample_odd_bf16", "flex")):
        op = library.ops[name]
        (algos,) = relaying.algos_by_shape(op, driver.stream(), 90).values()
        assert algos == [Call(op).algo(text)]


def test_an_entry_that_was_timed_relayed_is_only_for_calls_that_relay(driver, tmp_path):
    m, n, k = POOR_LAST_WAVE
    case = ("NVIDIA H100 80GB HBM3", 90, "t_linear_bf16", n, k, m, False)
    unrelayed = "triton_64x64x32_s4_w4"
    entries = [TuningEntry(*case, unrelayed, 2), TuningEntry(*case, TILE, 1, relays=True)]
    write_tuning(tmp_path / "h100.jsonl", entries)
    assert read_tuning(tmp_path / "h100.jsonl") == entries
    spec = write_spec(tmp_path, tiles="[{backend: cute, m: 128, n: 256}]", tuning="h100.jsonl")
    build(spec, tmp_path / "out" / "tuned")

    call = Call(driver.open(tmp_path / "out" / "tuned").ops["t_linear_bf16"], m, n, k)
    for available, expected in ((0, unrelayed), (1 << 20, unrelayed), (32 << 20, TILE)):
        call.give_workspace(available)
        assert call.op.algos[call.query(driver.stream())[1].algo_id].name == expected


def test_tuning_again_drops_a_relayed_entry_that_no_longer_wins():
    def entry(m, relays, us):
        return TuningEntry("H100", 90, "t_linear_bf16", 8, 8, m, False, TILE, us, relays=relays)

    before = [entry(m, relays, us=9) for m in (1, 2, 3) for relays in (False, True)]
    measured = [entry(1, False, us=5), entry(2, False, us=5), entry(2, True, us=4)]
    assert merged(with_measured(before, measured)) == [*measured, *before[4:]]
