"""The tools in cost_model/, which generate rates.c and correction_weights.h."""

import json
import re
import shutil

import numpy as np
import pytest

from aotgemm.ir.operand import Shape
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec
from aotgemm.system.toolchain import TEMPLATES
from cost_model import generated
from cost_model.compiled import SPEC, Predictor, compile_model, rates_of
from cost_model.network import Evaluation, Network, neutral_network
from cost_model.refit import fit
from cost_model.timings import Sample, Timings, read_split

TABLE = generated.read_rate_table()


@pytest.fixture(scope="module")
def fitted():
    return read_split().fitted


@pytest.fixture(scope="module")
def few(fitted):
    """Returns some of the CuTe kernel's samples."""
    of_cute = [sample for sample in fitted.samples if min(sample.microseconds).startswith("cute")]
    return Timings(of_cute[::50])


@pytest.fixture(scope="module")
def short_fit(few):
    return fit(few, iterations=1, epochs=3)


def marked_rates(rates_text):
    return set(re.findall(rf"\.(\w+) = .*{generated.NO_SAMPLE}", rates_text))


def test_a_fit_does_not_read_the_previous_one(few, short_fit, tmp_path):
    templates = shutil.copytree(TEMPLATES, tmp_path / "templates")
    for name in (generated.RATES_FILE, generated.WEIGHTS_FILE):
        (templates / name).unlink()
    assert fit(few, templates, iterations=1, epochs=3) == short_fit


def test_rates_c_is_generated_from_the_table():
    text = (TEMPLATES / generated.RATES_FILE).read_text()
    values = [float(digits) for digits in re.findall(r" = ([\d.]+)f,", text)]
    assert text == generated.rates_text(TABLE, values, marked_rates(text))


def test_the_marked_rates_are_those_that_change_no_estimate_and_they_keep_their_starts(fitted):
    predictor = Predictor(compile_model(replacements={}), fitted)
    rates = rates_of(predictor.model, len(TABLE))
    committed = rates.copy()
    estimates = predictor.log_estimates()
    without_effect = set()
    for index, rate in enumerate(TABLE):
        rates[index] /= 10
        if np.array_equal(predictor.log_estimates(), estimates):
            without_effect.add(rate.name)
            assert committed[index] == np.float32(rate.start), rate.name
        rates[:] = committed
    assert marked_rates((TEMPLATES / generated.RATES_FILE).read_text()) == without_effect


def test_a_new_sample_takes_the_mark_off_the_rates_that_it_supports(few, short_fit):
    times = {"triton_64x64x64_s3_w4": 30.0, "triton_128x128x64_s3_w4": 20.0}
    sample = Sample("sweep_triton_bf16", Shape(1024, 2048, 2048), False, times)
    with_triton = fit(Timings([*few.samples, sample]), iterations=1, epochs=1)
    marked_before = marked_rates(short_fit[generated.RATES_FILE])
    unmarked = marked_before - marked_rates(with_triton[generated.RATES_FILE])
    assert "triton_multiply" in unmarked
    assert all(name.startswith("triton_") for name in unmarked)


def test_tritons_samples_change_nothing_that_the_cute_kernel_uses(fitted, few, short_fit):
    of_triton = [sample for sample in fitted.samples if sample.op == "sweep_triton_bf16"]
    with_triton = fit(Timings([*few.samples, *of_triton[::20]]), iterations=1, epochs=3)
    assert with_triton[generated.WEIGHTS_FILE] == short_fit[generated.WEIGHTS_FILE]
    lines = [set(files[generated.RATES_FILE].splitlines()) for files in (with_triton, short_fit)]
    changed = lines[0] - lines[1]
    assert changed and all(".triton_" in line for line in changed)


def test_the_c_computes_the_network_that_is_trained(few):
    random = np.random.default_rng(0)
    layers = [random.integers(-100, 100, zeros.shape) for zeros in neutral_network()]
    network = Network(*(layer / generated.WEIGHT_OF_ONE for layer in layers))
    # A sample of one algo is always corrected, whereas the C skips an algo that cannot win.
    favourites = [
        sample._replace(microseconds={next(iter(sample.microseconds)): 1.0})
        for sample in few.samples
    ]

    def predictor_with(network):
        model = compile_model({generated.WEIGHTS_FILE: generated.weights_text(network)})
        return Predictor(model, Timings(favourites))

    predictor = predictor_with(network)
    in_c = np.exp(predictor.log_costs() - predictor_with(neutral_network()).log_costs())
    assert in_c.std() > 0.01
    np.testing.assert_allclose(in_c, Evaluation(network, predictor.features()).factors, rtol=1e-5)


def test_a_new_file_of_samples_does_not_change_which_others_are_held_out(tmp_path):
    def write(op, count):
        samples = [Sample(op, Shape(m, 64, 64), False, {"algo": 1.0}) for m in range(count)]
        (tmp_path / f"{op}.jsonl").write_text("\n".join(map(json.dumps, samples)))

    write("added", 3)
    write("present", 10)
    held_out = [(sample.op, sample.shape.m) for sample in read_split(tmp_path).held_out.samples]
    assert held_out == [("added", 0), ("present", 0), ("present", 8)]


@pytest.mark.slow
def test_the_sweeps_spec_can_be_planned():
    assert plan(read_spec(SPEC))
