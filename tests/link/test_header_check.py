"""aotgemm_check_header_NAME: whether a program's header fits the library that it runs with."""

import importlib
import os
import re

import pytest
from support import INVALID_ARGUMENT, OK, ROOT, STRICT, run, write_spec

from aotgemm.binding.library import declarations
from aotgemm.builder.build import build
from aotgemm.errors import InputError
from aotgemm.formats.signature import Parameter
from aotgemm.link.interface import interface_entries
from aotgemm.link.tables import HelperTable, OpTable, UserKernelTable
from aotgemm.spec.resolve import read_spec

CALLER = """
#include <stdio.h>
#include "t.h"
int main(void) {
    aotgemm_status status = aotgemm_check_header_t(AOTGEMM_INTERFACE_t);
    printf("%d %s", status, t_last_error());
}
"""
FUSED = "fused: [bias, residual]"


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    specs = {
        "first": {"epilogues": f"{{{FUSED}}}"},
        "swapped": {"epilogues": "{fused: [residual, bias]}"},
        "extended": {"epilogues": f"{{linear: [], {FUSED}}}", "tiles": "[16x32x32]"},
    }
    folder = tmp_path_factory.mktemp("rebuilt")
    for name, keys in specs.items():
        build(
            write_spec(folder, **{"tiles": "[16x16x32]", **keys}, fallback="false"), folder / name
        )
    return folder


@pytest.mark.parametrize(
    ("header", "library", "printed"),
    [
        ("first", "first", "0 $"),
        ("first", "extended", "0 $"),
        ("first", "swapped", "1 t: t_fused_bf16 takes other fields"),
        ("extended", "first", "1 t: t_linear_bf16 is in the program's header, but not in this"),
    ],
)
def test_a_program_on_a_rebuilt_library(builds, tmp_path, header, library, printed):
    flags = [f"-I{builds / header}/include", f"-L{builds / header}/lib", "-lt"]
    run("cc", *STRICT, "-std=c99", "-pedantic", "-xc", "-", *flags, input=CALLER, cwd=tmp_path)
    environment = os.environ | {"LD_LIBRARY_PATH": str(builds / library / "lib")}
    assert re.match(printed, run(tmp_path / "a.out", env=environment).stdout)


def test_text_that_is_no_interface(driver, builds):
    library = driver.open(builds / "first")
    header = builds / "first" / "include" / "t.h"
    (entry,) = re.findall(rb'"(\w+:\w+;)"', header.read_bytes())
    assert library.c.aotgemm_check_header_t(entry) == OK
    for text in (library.ffi.NULL, b"", b";", b":;", b"t", entry[:-1], entry + b"x" * 999 + b":0;"):
        assert library.c.aotgemm_check_header_t(text) == INVALID_ARGUMENT
    assert driver.calls("cuInit") == 0
    assert not re.search(r"^\s*#", declarations(header), re.M)


def entries(tmp_path, **keys):
    """Of a spec, with no compiling."""
    spec = read_spec(write_spec(tmp_path, **keys))
    ops = [OpTable(op.name, op.program.operands, [], op.program, (), ()) for op in spec.ops]
    helpers = []
    for use in spec.helpers:
        helper = importlib.import_module(f"aotgemm.kernels.helpers.{use.kind}").define(*use.options)
        helpers.append(HelperTable(use.name, helper.operands, [], helper, None))
    return interface_entries(spec.name, ops, helpers, [])


ROUTE = "{r: {helper: route, experts: 8, top_k: 2%s}}"
BASE = {"epilogues": "{e: [bias, relu]}", "helpers": ROUTE % ""}


@pytest.mark.parametrize(
    ("changes", "fits"),
    [
        ({"epilogues": "{e: [bias, silu]}"}, True),
        ({"epilogues": "{e: [{step: bias, optional: true}, relu]}"}, True),
        ({"layouts": "[mk_kn]", "archs": "[sm_80]"}, True),
        ({"helpers": ROUTE % ", score: sigmoid"}, True),
        ({"epilogues": "{e: [{step: bias, dtype: fp32}, relu]}"}, False),
        ({"epilogues": "{e: [{step: residual, as: bias}, relu]}"}, False),
        ({"epilogues": "{e: [bias, relu, scale]}"}, False),
        ({"dtypes": "[{name: bf16, a: bf16, w: bf16, d: fp32}]"}, False),
        ({"batching": "strided"}, False),
        ({"helpers": ROUTE % ", sorted_weights: true"}, False),
        ({"helpers": ROUTE % ", dtype: fp32"}, False),
        ({"helpers": "{r: {helper: route, experts: 8, top_k: 4}}"}, False),
    ],
)
def test_which_changes_of_a_spec_fit(tmp_path, changes, fits):
    assert (entries(tmp_path, **BASE) == entries(tmp_path, **BASE | changes)) == fits


def test_the_digests_that_compiled_programs_carry_never_change(tmp_path):
    dtypes = "[{name: fp8, a: e4m3, w: e4m3, d: bf16, scaling: row}, {name: q, a: bf16, w: int4}]"
    assert entries(tmp_path, dtypes=dtypes, **BASE) == [
        "e_fp8:aff9343c;",
        "e_q:0044279d;",
        "quantize_fp8:426330b9;",
        "pack_q:52a4e1d2;",
        "r:59eecdec;",
    ]


def test_the_types_and_the_order_of_a_kernels_parameters_count():
    x = Parameter("x", "*bf16")
    y = Parameter("y", "*bf16")
    wide_y = Parameter("y", "*fp32")
    signatures = ((x, y), (y, x), (x, wide_y))
    kernels = [UserKernelTable("t_add", signature, [], {}) for signature in signatures]
    assert len({interface_entries("t", [], [], [kernel])[0] for kernel in kernels}) == 3


def test_no_spec_can_have_the_checks_names(tmp_path):
    for library, helper in (("aotgemm", "check_header_t"), ("AOTGEMM", "INTERFACE_t")):
        with pytest.raises(InputError, match="is reserved"):
            read_spec(write_spec(tmp_path, name=library, helpers=f"{{{helper}: rms_norm}}"))


@pytest.mark.parametrize("source", ["c/residual.c", "cpp/layer.cpp", "rust/src/main.rs"])
def test_each_example_checks_its_header(source):
    text = (ROOT / "examples" / source).read_text()
    check = text.index("aotgemm_check_header_decoder(AOTGEMM_INTERFACE_decoder")
    assert check > text.index(" main(")
