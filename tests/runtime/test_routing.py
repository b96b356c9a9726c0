"""What `route` and `combine` take and launch, on the stand-in driver."""

import pytest
from made_up_arrays import array
from support import ROOT, STRICT, link_flags, run, write_spec

import aotgemm
from aotgemm.link.command import link_sources
from aotgemm.spec.resolve import read_spec

ROUTER = "helper: route, experts: 8, top_k: 2"
RELEASED_PARAMETERS = (
    "void *stream, int64_t m, int64_t batch, const aotgemm_input *logits, const float *bias, "
    "float scale, int64_t first_expert, int32_t *experts, float *weights, int32_t *offsets, "
    "int32_t *a_index, int32_t *d_index, int32_t *places"
)


@pytest.fixture
def layers(driver, built):
    return driver.open(built("tests/specs/layers.yaml"))


def route(layers, driver, m, batch, null=()):
    """Calls the routing helper with made-up addresses. Returns the CTAs of each launch."""
    names = ("logits", "experts", "weights", "offsets", "places")
    at = {
        name: layers.ffi.cast("void *", 0 if name in null else (index + 1) << 40)
        for index, name in enumerate(names)
    }
    logits = layers.ffi.new("aotgemm_input *", [at["logits"], 8, 1, 0])
    none = layers.ffi.NULL
    outputs = at["experts"], at["weights"], at["offsets"], none, none, at["places"]
    layers.raise_on_error(
        layers.c.layers_route(driver.stream(), m, batch, logits, none, 1, 0, *outputs)
    )
    launches = driver.calls("cuLaunchKernelEx")
    return [driver.launch(back).blocks for back in reversed(range(launches))]


def test_a_gpu_with_no_experts_still_routes_its_tokens(layers, driver):
    assert route(layers, driver, m=5, batch=0) == [5, 1]


def test_without_tokens_each_offset_is_still_written(layers, driver):
    without_elements = ("logits", "experts", "weights", "places")
    assert route(layers, driver, m=0, batch=4, null=without_elements) == [1, 4]


@pytest.mark.parametrize(
    ("m", "batch", "null"), [(5, 0, "logits"), (5, 0, "offsets"), (0, 4, "offsets")]
)
def test_an_empty_call_may_pass_null_pointers(layers, driver, m, batch, null):
    assert route(layers, driver, m, batch, [null]) == []


@pytest.mark.parametrize(("m", "batch", "ctas"), [(5, 0, 1), (0, 4, 4)])
def test_an_empty_call_from_python(layers, driver, built, m, batch, ctas):
    driver.c.standin_set_current(0)
    library = aotgemm.load(driver.folder / built("tests/specs/layers.yaml").name)
    logits = array(1 << 40, m, 8)
    weights = array(2 << 40, m, 2, code="<f4")
    experts = array(3 << 40, m, 2, code="<i4")
    offsets = array(4 << 40, batch + 1, code="<i4")
    library.route(logits, None, 1, 0, experts, weights, offsets, None, None, None)
    assert driver.launch().blocks == ctas


def test_stored_objects_run_and_are_not_launched_without_experts(standin_file, tmp_path):
    """Their kernels cannot take a size of 0, and their headers do not say that they can."""
    link_sources(sorted(ROOT.glob("tests/stored/2/route/*.h")), tmp_path / "old")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "old.h"
        #include "standin.h"
        int main(void) {
            aotgemm_input logits = {(void *)0x100000, 8, 1, 0};
            for (int batch = 0; batch <= 4; batch += 4) {
                if (old_route(standin_stream(0), 5, batch, &logits, NULL, 1, 0, (void *)0x200000,
                              (void *)0x300000, (void *)0x400000, NULL, NULL, (void *)0x500000))
                    return 1;
                printf("%d ", standin_calls("cuLaunchKernelEx"));
            }
        }""")
    run("cc", *STRICT, "main.c", "old.c", *link_flags(standin_file), cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout == "0 2 "


def test_a_gated_expert_can_be_scaled_by_the_row_weights(tmp_path):
    path = write_spec(tmp_path, batching="grouped", epilogues="{e: [gather, row_scale, swiglu]}")
    (op,) = read_spec(path).ops
    scales = [
        (operand.kind, operand.dtype)
        for operand in op.program.operands
        if "row_scale" in operand.name
    ]
    assert scales == [("per_row", "fp32")]


def test_combine_does_without_weights(layers, driver, built):
    driver.c.standin_set_current(0)
    library = aotgemm.load(driver.folder / built("tests/specs/layers.yaml").name)
    y = array(1 << 40, 10, 64)
    places = array(2 << 40, 10, code="<i4")
    out = array(3 << 40, 5, 64)
    library.combine(y, places, None, None, None, None, out)
    assert driver.launch().blocks == 5


def test_only_sorted_weights_adds_a_parameter(tmp_path, built):
    header = (built("tests/specs/layers.yaml") / "include" / "layers.h").read_text()
    assert f"layers_route({RELEASED_PARAMETERS});" in header
    helpers = f"{{route: {{{ROUTER}, sorted_weights: true}}}}"
    folder = aotgemm.build(write_spec(tmp_path, fallback="false", helpers=helpers), tmp_path / "t")
    header = (folder / "include" / "t.h").read_text()
    assert f"t_route({RELEASED_PARAMETERS}, float *row_weights);" in header
