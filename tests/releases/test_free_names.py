"""A name that an earlier release left to the spec stays free, whatever the runtime gains."""

import re

import pytest
from support import run, write_spec

import aotgemm
from aotgemm.builder.clashes import check_clashes
from aotgemm.spec.resolve import read_spec


def helpers(*names):
    return "{" + ", ".join(f"{name}: {{helper: combine, top_k: 2}}" for name in names) + "}"


def test_a_library_called_aot_may_have_the_runtimes_private_names(driver, tmp_path):
    # These are a function of the runtime, a type of the runtime, and two tables of the templates.
    names = ("find_op", "step", "entry0", "this_table")
    spec = write_spec(tmp_path, name="aot", fallback="false", helpers=helpers(*names))
    folder = aotgemm.build(spec, tmp_path / "builds" / "out", jobs=1)

    symbols = run("nm", "-D", "--defined-only", folder / "lib" / "libaot.so").stdout
    assert {f"aot_{name}" for name in names} <= set(re.findall(r"\w+", symbols))
    library = driver.open(folder)
    function = library.ffi.new("const aotgemm_function **")
    assert library.c.aotgemm_table_aot().find_function(b"find_op", function) == 0
    assert library.ffi.string(function[0].name) == b"aot_find_op"


def test_a_function_may_have_the_name_of_a_member_of_the_runtimes_structs(driver, tmp_path):
    spec = write_spec(tmp_path, name="key", fallback="false", helpers=helpers("cache"))
    folder = aotgemm.build(spec, tmp_path / "builds" / "out", jobs=1)
    assert list(driver.open(folder).helpers) == ["key_cache"]


def test_a_name_from_the_systems_headers_is_still_refused(tmp_path):
    spec = read_spec(write_spec(tmp_path, name="aligned", helpers=helpers("alloc")))
    with pytest.raises(aotgemm.InputError, match=":6: the C name aligned_alloc is already taken"):
        check_clashes(spec)


def test_a_field_that_is_a_macro_of_the_systems_is_still_refused(tmp_path):
    spec = read_spec(write_spec(tmp_path, epilogues="{e: [{step: bias, as: POLLIN}]}"))
    with pytest.raises(aotgemm.InputError, match=":5: the field 'POLLIN' is a macro"):
        check_clashes(spec)
