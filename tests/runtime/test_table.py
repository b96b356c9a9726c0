"""The table of functions describes a library, and a call through it is the call by name."""

import shutil
from dataclasses import replace

import pytest
from run_time_table import Table, part
from support import INVALID_ARGUMENT, NOT_SUPPORTED, OK, ROOT, Call, write_spec

from aotgemm.binding.library import Library
from aotgemm.builder.build import build
from aotgemm.formats.directives import header_text, read_header
from aotgemm.link.filters import c_string
from aotgemm.link.library import link

AUTO = -1
INPUT, OUTPUT, POINTER, FLOAT, INTEGER, CACHE = range(1, 7)
KINDS = {
    "aotgemm_input": INPUT,
    "aotgemm_output": OUTPUT,
    "float": FLOAT,
    "int64_t": INTEGER,
    "aotgemm_cache": CACHE,
}


@pytest.fixture
def layers(driver, built):
    return Table(driver.open(built("tests/specs/layers.yaml")))


@pytest.mark.parametrize("spec", ["sample", "layers", "packed"])
def test_the_entries_agree_with_the_header(built, spec):
    library = Library(built(f"tests/specs/{spec}.yaml"))
    table = Table(library)
    names = [table.text(entry.name) for entry in table.c.functions[0 : table.c.function_count]]
    assert names == [*library.ops, *library.helpers]
    for name, op in library.ops.items():
        entry = table.function(name)
        types = [table.text(text) for text in (entry.a_type, entry.w_type, entry.d_type)]
        assert types == [operand.dtype for operand in op.program.operands[:3]]
        assert table.text(entry.batching) == op.program.batching
        assert bool(entry.packer) == bool(op.program.packing)
        algos = [table.text(text) for text in entry.algo_names[0 : entry.algo_count]]
        assert algos == [algo.name for algo in op.algos]
        members = library.ffi.typeof(f"{name}_params").fields or []
        assert [(key, field.offset, field.kind) for key, field in table.fields(entry).items()] == [
            (key, member.offset, KINDS.get(member.type.cname, POINTER)) for key, member in members
        ]


def test_an_op_is_queried_and_called_as_by_its_name(driver, library):
    table = Table(library)
    call = Call(library.ops["sample_mixed_fp16"])
    stream = driver.stream()
    assert call.run(stream) == OK
    by_name = driver.args()

    op = table.function("mixed_fp16")
    assert table.text(op.steps) == "scale,bias?,swiglu,add_c"
    params = table.ffi.new("aotgemm_params *")
    for name, member in table.ffi.typeof("sample_mixed_fp16_params").fields:
        assert table.set(op, params, name, member.type.cname, getattr(call.params, name)) == OK
    assert op.call(stream, call.problem, params, AUTO) == OK
    assert (driver.args(), driver.calls("cuLaunchKernelEx")) == (by_name, 2)

    plan = table.ffi.new("aotgemm_plan *")
    assert op.query(stream, call.problem, params, 1, plan) == OK
    assert plan.algo_id == 1


def test_a_helper_is_called_as_by_its_name(driver, layers):
    ffi = layers.ffi
    stream = driver.stream()

    def matrix(index):
        return [ffi.cast("void *", index << 40), 256, 1, 0]

    y = ffi.new("aotgemm_input *", matrix(1))
    out = ffi.new("aotgemm_output *", matrix(2))
    places = ffi.cast("int32_t *", 3 << 40)
    weights = ffi.cast("float *", 4 << 40)
    absent = [ffi.NULL] * 3
    assert layers.library.c.layers_combine(stream, 5, 256, y, places, weights, *absent, out) == OK
    by_name = driver.args()

    combine = layers.function("combine")
    assert layers.text(combine.kind) == "combine"
    params = ffi.new("aotgemm_params *")
    for name, c_type, value in [
        ("m", "int64_t", 5),
        ("n", "int64_t", 256),
        ("y", "aotgemm_input", y[0]),
        ("places", "int32_t *", places),
        ("weights", "float *", weights),
        ("out", "aotgemm_output", out[0]),
    ]:
        assert layers.set(combine, params, name, c_type, value) == OK, layers.error
    assert combine.call(stream, ffi.NULL, params, AUTO) == OK
    assert (driver.args(), driver.calls("cuLaunchKernelEx")) == (by_name, 2)

    problem = ffi.new("aotgemm_problem *")
    assert combine.call(stream, problem, params, AUTO) == INVALID_ARGUMENT
    assert combine.call(stream, ffi.NULL, params, 0) == INVALID_ARGUMENT
    assert combine.call(stream, ffi.NULL, ffi.NULL, AUTO) == INVALID_ARGUMENT
    assert combine.query(stream, problem, params, AUTO, ffi.NULL) == INVALID_ARGUMENT


def test_wrong_names_and_values_are_refused(layers):
    params = layers.ffi.new("aotgemm_params *")
    norm = layers.function("layers_norm")
    assert layers.set(norm, params, "eps", "double", 1e-6) == INVALID_ARGUMENT
    assert layers.error == "layers_norm: eps is a float, and the value has 8 bytes"
    assert layers.set(norm, params, "epsilon", "float", 1e-6) == INVALID_ARGUMENT
    assert layers.error == 'layers_norm: it has no field "epsilon"'
    assert not any(params.words)

    found = layers.ffi.new("const aotgemm_function **", norm)
    assert layers.c.find_function(b"nor", found) == NOT_SUPPORTED
    assert (found[0], layers.error) == (layers.ffi.NULL, 'layers: there is no function "nor"')


def test_an_op_leads_to_its_packer(driver, built):
    library = driver.open(built("tests/specs/packed.yaml"))
    table = Table(library)
    op = table.function("linear_int4")
    assert op.packer == table.function("pack_int4").packer
    assert op.packer.packed_bytes(128, 1024) == library.c.packed_packed_bytes_int4(128, 1024)
    assert op.packer.pack_sorted
    assert not table.function("linear_nvfp4").packer.pack_sorted

    driver.c.standin_set_current(0)
    assert op.load() == OK
    assert driver.c.standin_live_libraries() == 2  # the op's kernel and the packer's
    arguments = (table.parts([part("GPTQ")]), 1, 128, 1024, 1, table.ffi.cast("void *", 9 << 40))
    assert library.c.packed_pack_int4(driver.stream(), *arguments) == OK
    by_name = driver.args()
    assert op.packer.pack(driver.stream(), *arguments) == OK
    assert (driver.args(), driver.calls("cuLaunchKernelEx")) == (by_name, 2)


def test_an_op_leads_to_its_own_quantizer(tmp_path):
    """Both dtypes have the same kernels, and one's name ends in the other's. So does the name of
    the op `plain_my_fp8`, whose dtype is `fp8`."""
    fp8 = "a: e4m3, w: e4m3, d: bf16, scaling: block"
    dtypes = f"[{{name: fp8, {fp8}}}, {{name: my_fp8, {fp8}}}]"
    keys = {"epilogues": "{linear: [], plain_my: []}", "tiles": "[16x64x128]", "fallback": "false"}
    build(write_spec(tmp_path, dtypes=dtypes, **keys), tmp_path / "out")
    table = Table(Library(tmp_path / "out"))
    assert table.text(table.function("plain_my_fp8").quantizer.name) == "t_quantize_fp8"
    for dtype in ("fp8", "my_fp8"):
        quantizer = table.function(f"linear_{dtype}").quantizer
        assert table.text(quantizer.name) == f"t_quantize_{dtype}"
        assert list(table.fields(quantizer)) == ["m", "k", "x", "a", "a_scale"]


def test_an_older_releases_op_is_found_only_by_its_name(tmp_path):
    shutil.copytree(ROOT / "tests/stored/2/obj", tmp_path / "obj")
    link(tmp_path)
    table = Table(Library(tmp_path))
    op = table.function("linear_w4")
    assert not op.steps
    assert op.packer.packed_bytes(64, 128)
    assert not op.packer.pack_sorted
    status, message = table.find("bias", [part("GGUF_Q4_0")])
    assert status == NOT_SUPPORTED
    assert "unknown, in an older release's objects" in message


def test_an_op_keeps_its_steps_beside_an_older_releases_objects(built, tmp_path):
    shutil.copytree(ROOT / "tests/stored/2/obj", tmp_path / "obj")
    today = built(ROOT / "tests/stored/2/spec.yaml")
    (header,) = today.glob("obj/second_experts_fp16.*.h")
    newer = read_header(header)
    (old_header,) = tmp_path.glob("obj/second_experts_fp16.*.h")
    further_variant = replace(read_header(old_header).variant, algo="further", index=1)
    (tmp_path / "obj/third.h").write_text(header_text(newer.function, further_variant))
    link(tmp_path)
    found = Table(Library(tmp_path)).find(
        "gather", a_type="fp16", w_type="fp16", d_type="fp16", batching="grouped"
    )
    assert found == (OK, "experts_fp16")


def test_a_kernel_of_the_spec_is_listed_and_refuses_a_call(built):
    table = Table(Library(built("tests/specs/faulty.yaml")))
    kernel = table.function("add")
    assert table.text(kernel.kind) == "kernel"
    null = table.ffi.NULL
    assert kernel.call(null, null, null, AUTO) == INVALID_ARGUMENT
    assert "by its C name" in table.error


def test_a_headers_steps_cannot_become_code():
    assert c_string('a";??/\né') == r'"a\042\073\077\077/\012\303\251"'
