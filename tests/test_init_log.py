"""`aotgemm init` on a log of cuBLAS calls."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from aotgemm.cublas.services import find_services
from aotgemm.errors import InputError
from aotgemm.spec.resolve import read_spec
from aotgemm.starter.spec import starter_spec

HALVES = {"a": "fp16", "w": "fp16", "d": "fp16"}


def line(steps=(), **keys):
    steps = [{"step": step} if isinstance(step, str) else step for step in steps]
    call = {"aotgemm_log": 1, "function": "cublasGemmEx", "served": False, "dtype": HALVES}
    return json.dumps(call | {"steps": steps, "m": 8, "n": 64, "k": 32} | keys)


def ops_for(tmp_path, *lines):
    (tmp_path / "log").write_text("".join(each + "\n" for each in lines))
    (tmp_path / "spec.yaml").write_text(starter_spec(str(tmp_path / "log"), 1, [], None))
    ops = read_spec(tmp_path / "spec.yaml").ops
    return ops, find_services((op.name, op.program, op.layouts) for op in ops)


def test_calls_share_an_op_where_one_can_serve_them(tmp_path):
    bias = {"step": "bias", "dtype": "fp16"}
    calls = [line(m=1), line(["scale"], layout="km_kn"), line([bias], batching="strided", batch=4)]
    (op,), (service,) = ops_for(tmp_path, *calls)
    assert (service.members, service.bias_is_optional) == (("alpha", "bias"), True)
    assert (service.batching, set(op.layouts)) == ("strided", {"mk_nk", "km_kn"})
    assert op.shapes == ((1, 64, 32, 1), (8, 64, 32, 1), (8, 64, 32, 4))


CALLS = st.fixed_dictionaries(
    {
        "scalars": st.sampled_from(
            ["", "scale", "add_c", "scale add_c", "device_scale device_add_c"]
        ),
        "bias": st.sampled_from([None, "fp16", "fp32"]),
        "activation": st.sampled_from([None, "relu", "gelu_tanh"]),
        "batching": st.sampled_from(["none", "strided", "pointers"]),
        "layout": st.sampled_from(["mk_nk", "km_kn"]),
        "k": st.sampled_from([0, 32, 2**40]),
    }
)


@settings(max_examples=40)
@given(st.lists(CALLS, min_size=1, max_size=6))
def test_every_logged_call_has_an_op(tmp_path, calls):
    def logged(scalars, bias, activation, **keys):
        steps = [*scalars.split(), bias and {"step": "bias", "dtype": bias}, activation]
        return line(filter(None, steps), **keys)

    def serves(service, scalars, bias, activation, batching, layout, k):
        members = {
            {"scale": "alpha", "add_c": "beta"}.get(step, "device_beta") for step in scalars.split()
        }
        return (
            members <= set(service.members)
            and bool(service.device_scalars) == ("device" in scalars)
            and (service.bias == bias or (not bias and service.bias_is_optional))
            and service.activation == activation
            and service.batching in (batching, "strided" if batching == "none" else batching)
            and layout in service.layouts
        )

    ops, services = ops_for(tmp_path, *(logged(**call) for call in calls))
    assert len(ops) == len(services) <= len(calls)
    assert all(any(serves(each, **call) for each in services) for call in calls)


def test_a_long_log_keeps_its_heaviest_shapes(tmp_path):
    calls = [line(m=m, n=n) for m in range(1000, 1030) for n in range(1, 400)]
    (op,), _ = ops_for(tmp_path, *calls)
    assert {(1000, 399, 32, 1), (1029, 399, 32, 1)} <= set(op.shapes)
    assert len(op.shapes) == 1200


def test_the_stored_log_of_version_1_reads(tmp_path):
    lines = (ROOT / "tests" / "stored" / "log_1.jsonl").read_text().splitlines()
    ops, services = ops_for(tmp_path, *lines)
    assert len(ops) == len(services) > 5


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (line()[:-9], "log:2: this is not a whole line"),
        ("[]", "log:2: this is not a whole line"),
        (line(aotgemm_log=2), "log:2: this log format needs a newer aotgemm"),
        (line(function="x\nname: y"), "log:2: function: "),
        (line(["swiglu"]), "log:2: steps.0.step: "),
        (line(m=-1), "log:2: m: "),
    ],
)
def test_a_bad_line_is_named(tmp_path, bad, message):
    with pytest.raises(InputError, match=message):
        ops_for(tmp_path, line(), bad)


def test_a_models_options_are_refused(tmp_path):
    ops_for(tmp_path, line())
    with pytest.raises(InputError, match="only --arch and --name"):
        starter_spec(str(tmp_path / "log"), 2, [], None)
