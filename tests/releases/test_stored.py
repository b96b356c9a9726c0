"""What a user stored in each format version still opens. The files in stored/ are never remade."""

import re
import shutil
from dataclasses import replace

import pytest
from support import C_SOURCES, ROOT, STRICT, aotgemm, link_flags, run

from aotgemm.binding.library import declarations
from aotgemm.formats.directives import read_header
from aotgemm.formats.tuning import read_tuning
from aotgemm.link.command import link_sources
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

pytestmark = pytest.mark.parametrize("folder", [ROOT / "tests" / "stored" / "1"], ids=["1"])


def test_the_spec_and_the_tuning_file(folder):
    assert {v.algo for v in plan(read_spec(folder / "spec.yaml"))} == {"triton_16x16x16_s1_w1"}
    entries = read_tuning(folder / "tuning.jsonl")
    assert [(entry.batch, entry.layout) for entry in entries] == [(2, "mk_kn"), (1, "mk_nk")]


def test_the_manifest(folder):
    status, output = aotgemm("inspect", folder, cwd=folder)
    assert status == 0
    assert output.startswith("old_scaled_fp16(a: fp16, w: fp16, d: fp16, alpha: fp32)")


def test_the_objects(folder, standin_file, tmp_path):
    link_sources(list(folder.glob("*.h")), tmp_path / "old")
    (tmp_path / "main.c").write_text("""
        #include "old.h"
        #include "show.h"
        int main(void) {
            aotgemm_problem p = {sizeof p, 0, 40, 64, 64, 0, {(void *)0x10000, 64, 1, 0},
                {(void *)0x20000, 64, 1, 0}, {(void *)0x30000, 64, 1, 0}, NULL, 0};
            show(old_scaled_fp16_default(standin_stream(0), &p, &(old_scaled_fp16_params){2}));
        }""")
    driver = (standin_file, f"-Wl,-rpath,{standin_file.parent}", "-ldl", "-lpthread")
    run("cc", *STRICT, f"-I{C_SOURCES}", "main.c", "old.c", *driver, cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout == "0 sm_0 12,1,1:\n"


def test_a_migrated_object_says_what_todays_does(folder):
    """The objects are a Hopper variant and a quantizer, which format 1 described differently."""
    today = {v.stem: v for v in plan(read_spec(folder / "hopper" / "spec.yaml"))}
    headers = [read_header(path) for path in folder.glob("hopper/*.h")]
    assert len(headers) == 2
    for header in headers:
        old, new = header.variant, today[header.path.stem]
        assert header.function == new.function
        assert (old.needs, old.work) == (new.recipe.needs, new.recipe.work)
        assert old.sum_order == new.recipe.sum_order
        assert replace(old.launches[0][1], releases_after_wait=True) == new.recipe.launches[0][1]


def test_a_migrated_quantizer_runs(folder, standin_file, tmp_path):
    link_sources(list(folder.glob("hopper/*.h")), tmp_path / "old")
    (tmp_path / "main.c").write_text("""
        #include "old.h"
        #include "show.h"
        int main(void) {
            aotgemm_input x = {(void *)0x100000, 512, 1, 0};
            aotgemm_output a = {(void *)0x200000, 512, 1, 0}, scales = {(void *)0x300000, 1, 0, 0};
            show(moved_quantize_fp8(standin_stream(0), 40, 256, &x, &a, &scales));
            return moved_quantize_fp8(standin_stream(0), 40, 512, &x, &a, &scales) != 2;
        }""")
    run("cc", *STRICT, "main.c", "old.c", *link_flags(standin_file), cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout.startswith("0 sm_90 3,1,1:")


def test_an_object_that_releases_early_is_launched_without_overlap(folder):
    (header,) = map(read_header, folder.glob("*.h"))
    ((_, launch),) = header.variant.launches
    assert not replace(launch, waits=True).overlaps


def statements(header):
    text = re.sub(r"/\*.*?\*/", "", declarations(header), flags=re.S)
    return {
        " ".join(declaration.split())
        for declaration in re.findall(r"(?:\{.*?\}|[^;])*;", text, re.S)
    }


def test_todays_library_has_every_symbol_and_declaration(folder, built):
    today = built(folder / "abi" / "spec.yaml")
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", today / "lib/libfirst.so")
    assert set((folder / "abi" / "symbols.txt").read_text().split()) <= set(exported.stdout.split())
    old = statements(folder / "abi" / "first.h")
    assert len(old) > 20
    assert old <= statements(today / "include" / "first.h")


@pytest.mark.parametrize("header", ["old", "new"])
def test_a_program_runs_as_it_did(folder, built, standin_file, tmp_path, header):
    today = built(folder / "abi" / "spec.yaml")
    shutil.copy(folder / "abi" / "caller.c", tmp_path)
    if header == "old":
        shutil.copy(folder / "abi" / "first.h", tmp_path)
    run("cc", *STRICT, "caller.c", *link_flags(standin_file, (today, "first")), cwd=tmp_path)
    printed = run(tmp_path / "a.out").stdout
    assert printed == (folder / "abi" / "printed.txt").read_text()


@pytest.mark.parametrize("language", ["c99", "c++11", "c++20"])
@pytest.mark.parametrize(
    "order", [("first", "tiny"), ("tiny", "first"), ("first", "tiny", "sample")]
)
def test_old_and_new_headers_in_one_file(folder, tiny, sample, language, order):
    source = "".join(f'#include "{name}.h"\n' for name in order)
    source += "uint32_t flags = AOTGEMM_STATIC_WEIGHTS | AOTGEMM_NO_OVERLAP;\n"
    source += "uint32_t later_flags = AOTGEMM_STATIC_WEIGHTS | AOTGEMM_STATIC_OFFSETS;\n"
    source += "int f(void) { return load_first() + load_tiny(); }\n"
    includes = [f"-I{path}" for path in (folder / "abi", tiny / "include", sample / "include")]
    options = (f"-std={language}", "-pedantic", "-fsyntax-only", "-x", language[:-2])
    run("cc", *STRICT, *options, *includes, "-", input=source)
