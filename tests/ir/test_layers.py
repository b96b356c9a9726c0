"""The steps and helpers of a whole layer: what the spec, the C calls and Python make of them."""

import json
from itertools import product

import layer_steps
import numpy as np
import pytest
from made_up_arrays import A, D, W, array, numbers
from spec_errors import failure
from support import INVALID_ARGUMENT, OK, write_spec

import aotgemm
from aotgemm.check import columns, reference
from aotgemm.check.bounds import rounded
from aotgemm.check.intervals import Bounded, around
from aotgemm.ir.nodes import ACROSS
from aotgemm.kernels.families import parse_name
from aotgemm.kernels.hopper.passes import passes
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

ROPE = "{step: rope, head_dim: 64}"


def spec_of(tmp_path, name, dtype="bf16", **keys):
    texts = {"epilogues": {"e": layer_steps.EPILOGUES[name]}, "dtypes": [dtype]}
    texts = {key: json.dumps(value) for key, value in texts.items()}
    return read_spec(write_spec(tmp_path, batching=layer_steps.batching(name), **texts, **keys))


@pytest.mark.parametrize(
    ("steps", "batching", "message"),
    [
        ("rope", "none", "needs a head_dim of 16, 32"),
        ("{step: rope, head_dim: 96}", "none", "needs a head_dim of"),
        (f"{ROPE}, {{step: kv_cache, head_dim: 128}}", "none", "has a head_dim of 64"),
        ("{step: rope, head_dim: 64, rotary_dim: 72}", "none", "multiple of 16, up to 64"),
        ("{step: rope, head_dim: 64, dtype: e4m3}", "none", "its dtype can be fp16"),
        ("{step: rope, head_dim: 64, plus_one: true}", "none", "rope does not take 'plus_one'"),
        ("{step: rope, head_dim: 64, optional: true}", "none", "does not take 'optional'"),
        ("{step: rope, head_dim: 64, pairs: odd}", "none", "unknown pairs 'odd'"),
        ("{step: bias, head_dim: 64}", "none", "does not take 'head_dim'"),
        ("{step: bias, dtype: int64}", "none", "unknown dtype 'int64'"),
        (f"{ROPE}, rope", "none", "only one rope"),
        (ROPE, "strided", "'batching: none'"),
        (f"{ROPE}, swiglu", "none", "rope cannot come before the gate"),
        ("part_sumsq, swiglu", "none", "cannot come before the gate"),
        ("quantize, relu", "none", "quantize has to be the last step"),
        ("gather", "none", "'batching: grouped'"),
        ("scatter, quantize", "grouped", "block scales cannot be scattered"),
        ("{step: rope, head_dim: 128}", "none", "n must be a power of two from 128"),
    ],
)
def test_steps_that_make_no_sense(tmp_path, steps, batching, message):
    text = failure(write_spec(tmp_path, epilogues=f"{{e: [{steps}]}}", batching=batching))
    assert text.startswith(("4:", "5:"))
    assert message in text


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("norm", "unknown helper 'norm'"),
        ("{top_k: 2}", "a mapping with the key 'helper'"),
        ("{helper: route, top_k: 2}", "the key 'experts' is missing"),
        ("{helper: combine, top_k: 2, experts: 4}", "unknown key 'experts'"),
        ("{helper: route, experts: 4, top_k: 5}", "top_k can be at most 4"),
        ("{helper: route, experts: 10, top_k: 2, n_group: 4}", "n_group has to divide"),
        ("{helper: route, experts: 8, top_k: 2, topk_group: 2}", "at most n_group"),
        ("{helper: rms_norm, to: e4m3}", "'to' needs a scaling"),
        ("{helper: rms_norm, to: bf16, scaling: row}", "with a scaling, 'to' is one of int8"),
        ("{helper: rms_norm, dtype: int8}", "unknown dtype 'int8'"),
    ],
)
def test_helpers_that_make_no_sense(tmp_path, entry, message):
    text = failure(write_spec(tmp_path, helpers=f"{{h: {entry}}}"))
    assert text.startswith("6:")
    assert message in text


def test_a_helpers_short_form_and_its_name(tmp_path):
    short, long = (
        read_spec(write_spec(tmp_path, helpers=f"{{h: {entry}}}")).helpers
        for entry in ("RMS_Norm", "{helper: rms_norm, dtype: bfloat16, plus_one: no}")
    )
    assert short == long
    assert "already taken" in failure(write_spec(tmp_path, helpers="{linear_bf16: rms_norm}"))


@pytest.mark.parametrize("name", layer_steps.EPILOGUES)
@pytest.mark.parametrize("dtype", layer_steps.DTYPES[:3], ids=lambda dtype: dtype["name"])
def test_each_architecture_has_default_tiles(tmp_path, name, dtype):
    spec = spec_of(tmp_path, name, dtype, tiles=None, archs="[80, 90, 100, 120]")
    tiles = [(v.target.arch, parse_name(v.algo)) for v in plan(spec) if v.recipe.work]
    found = {(arch, tile.backend) for arch, tile in tiles if not tile.is_fallback}
    assert found == {(90, "cute"), *product((80, 100, 120), ["triton"])}
    assert all(tile.n % spec.ops[0].program.span == 0 for _, tile in tiles)


def test_with_no_candidate_an_op_has_only_its_fallback(tmp_path, monkeypatch):
    monkeypatch.setattr("aotgemm.kernels.triton_gemm.family.candidates", lambda *_: [])
    spec = spec_of(tmp_path, "gate", tiles=None, archs=80)
    assert [parse_name(v.algo).is_fallback for v in plan(spec) if v.recipe.work] == [True]


@pytest.mark.parametrize("name", layer_steps.EPILOGUES)
def test_a_pass_has_what_it_needs(tmp_path, name):
    program = spec_of(tmp_path, name).ops[0].program
    done = set()
    for node_indices in passes(program):
        before = set(done)
        for index in node_indices:
            node = program.nodes[index]
            assert set(node.inputs) <= (before if node.op in ACROSS else done)
            done.add(index)
    assert done == set(range(len(program.nodes)))


@pytest.mark.parametrize("name", [name for name in layer_steps.EPILOGUES if "moe" not in name])
def test_verifys_reference_agrees_with_the_independent_one(tmp_path, name):
    program = spec_of(tmp_path, name).ops[0].program
    (_, n, k, _), values = layer_steps.inputs(name, program, 9, 144, np.random.default_rng(1))
    values |= {key: rounded(value, "bf16") for key, value in values.items() if np.ndim(value) > 1}
    wanted = layer_steps.run(name, values, ("none", "none"))
    inputs = {}
    for slot, operand in enumerate(program.operands):
        if not operand.output:
            matrix = np.array(values[operand.name], float, ndmin=2)
            inputs[slot] = matrix[0] if matrix.ndim == 3 else matrix
    products = [around(inputs[0] @ inputs[slot].T) for slot in program.weights]
    answers = reference.evaluate(program, products, inputs, k, np.ones(n))
    assert {program.operands[slot].name for slot in answers} == wanted.keys()
    for slot, answer in answers.items():
        expected = wanted[program.operands[slot].name]
        rows = slice(None)
        if program.operands[slot].kind == "cache":
            rows = values["slot_mapping"] >= 0
            expected = expected[values["slot_mapping"][rows]]
        np.testing.assert_allclose(answer.value[rows], expected, rtol=1e-9, atol=1e-12)
        assert np.allclose(answer.low[rows], answer.high[rows], rtol=1e-3, atol=1e-3)


def test_which_columns_may_win_an_argmax():
    value = np.array([[1, 3, 3, 0], [2, 0, 2.05, 0], [np.inf, np.nan, 0, np.nan]])
    error = np.array([[0], [0.1], [0]])
    winners = columns.argmax(Bounded(value, value - error, value + error, np.isnan(value)))
    assert np.hstack([winners.low, winners.high]).tolist() == [[1, 1], [0, 2], [1, 1]]


@pytest.fixture
def library(driver, built):
    driver.open(built("tests/specs/layers.yaml"))
    driver.c.standin_set_current(0)
    return aotgemm.load(driver.folder / built("tests/specs/layers.yaml").name)


def lists(*lengths, code="<i4"):
    return [array((20 + i) << 40, length, code=code) for i, length in enumerate(lengths)]


def qkv_fields():
    positions, slots = lists(5, 5, code="<i8")
    by_heads = (2 * 16 * 64 * 2, 64 * 2, 16 * 64 * 2, 2)
    return {
        "q_heads": 4,
        "kv_heads": 2,
        "positions": positions,
        "slot_mapping": slots,
        "cos": array(5 << 40, 99, 32, strides=(128, 2)),
        "sin": array((5 << 40) + 64, 99, 32, strides=(128, 2)),
        "k_cache": array(6 << 40, 7, 16, 2, 64),
        "v_cache": array(7 << 40, 7, 16, 2, 64, strides=by_heads),
    }


def test_counts_and_strides_come_from_the_arrays(library, driver):
    library.qkv_bf16(array(A, 5, 32), array(W, 512, 32), array(D, 5, 512), **qkv_fields())
    assert numbers(driver)[9:19] == [4, 2, 20 << 40, 99, 5 << 40, 64, 1, (5 << 40) + 64, 64, 1]
    assert numbers(driver)[19:27] == [6 << 40, 128, 64, 2048, 7 << 40, 64, 1024, 2048]
    assert numbers(driver)[27:30] == [21 << 40, 16, 7]


@pytest.mark.parametrize(
    ("n", "changes", "message"),
    [
        (520, {}, "n is no multiple of the head_dim of 64"),
        (448, {}, "n has 7 heads"),
        (512, {"q_heads": -1}, "q_heads can be 0 to"),
        (512, {"q_heads": None}, "q_heads is missing"),
        (512, {"blocks": 8}, "blocks is 7"),
        (512, {"v_cache": array(7 << 40, 7, 8, 2, 64)}, "k_cache and v_cache differ"),
        (512, {"v_cache": array(7 << 40, 7, 16, 4, 32)}, "v_cache has the shape"),
        (512, {"k_cache": array((6 << 40) + 8, 7, 16, 2, 64)}, "multiples of 16 bytes"),
        (512, {"v_cache": None}, "v_cache.data is null"),
        (512, {"positions": lists(5)[0]}, "has to be int64"),
        (512, {"sin": array(5 << 40, 98, 32)}, "sin has the shape"),
        (512, {"cos": array(D - 98 * 64, 99, 32)}, "d overlaps params->cos"),
    ],
)
def test_a_wrong_call_with_heads(library, driver, n, changes, message):
    with pytest.raises(aotgemm.AotgemmError, match=message):
        library.qkv_bf16(array(A, 5, 32), array(W, n, 32), array(D, 5, n), **qkv_fields() | changes)
    assert driver.calls("cuLaunchKernelEx") == 0


def test_a_query_needs_no_params_but_a_call_needs_its_counts(driver, built):
    op = driver.open(built("tests/specs/layers.yaml")).ops["layers_qkv_bf16"]
    ffi = op.library.ffi
    stream = driver.stream()
    sizes = {"size": ffi.sizeof("aotgemm_problem"), "m": 5, "n": 512, "k": 32}
    problem = ffi.new("aotgemm_problem *", sizes)
    params = ffi.new("layers_qkv_bf16_params *")
    for given in (ffi.NULL, params):
        assert op.query(stream, problem, given, -1, ffi.new("aotgemm_plan *")) == OK
    assert op.default(stream, problem, params) == INVALID_ARGUMENT


def test_a_gathered_a_has_its_own_rows_and_a_scattered_d_is_no_input(library, driver):
    offsets, a_index, d_index = lists(4, 40, 40)
    fields = {"offsets": offsets, "a_index": a_index, "d_index": d_index}
    a = array(D - 5 * 64, 5, 32)
    w = array(W, 3, 64, 32)
    d = array(D, 40, 64)
    library.moe_bf16(a, w, d, residual=array(9 << 40, 40, 64), **fields)
    assert numbers(driver)[-7:-3] == [40, 64, 32, 3]
    with pytest.raises(aotgemm.AotgemmError, match="d overlaps params->residual"):
        library.moe_bf16(a, w, d, residual=d, **fields)


def test_the_helpers_launches(library, driver):
    experts, offsets, places = lists(10, 5, 10)
    weights = array(9 << 40, 5, 2, code="<f4")
    x = array(A, 5, 1000)
    y = array(D, 5, 1000)
    library.route(array(W, 5, 8), None, 2.5, 4, experts, weights, offsets, None, None, places)
    assert [(driver.launch(back).blocks, driver.launch(back).overlaps) for back in (1, 0)] == [
        (5, 1),
        (4, 1),
    ]
    library.combine(array(W, 10, 1000), places, weights, None, None, x, x)
    assert driver.launch().blocks == 5 * 2
    library.norm(y, x, array(W, 1000), 1e-5, x, y)
    assert driver.launch().blocks == 5
    with pytest.raises(aotgemm.AotgemmError, match="hidden overlaps y"):
        library.norm(x, None, array(W, 1000), 1e-5, y, y)
    with pytest.raises(aotgemm.InputError, match="places has 20 bytes, and needs 40"):
        library.combine(array(W, 10, 1000), offsets, weights, None, None, None, y)
