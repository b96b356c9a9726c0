"""What release 2 built and logged still opens, links and runs. stored/2 is never remade."""

import json
import shutil

import pytest
from support import NOT_SUPPORTED, OK, ROOT, STRICT, aotgemm, link_flags, run
from test_stored import statements

from aotgemm.binding.calls import run_pack
from aotgemm.binding.checkpoint import Checkpoint
from aotgemm.cublas.services import find_services
from aotgemm.errors import InputError
from aotgemm.formats.call_log import read_log
from aotgemm.formats.manifest import read_manifest
from aotgemm.ir.operand import Shape
from aotgemm.link.command import link_sources
from aotgemm.link.library import link
from aotgemm.spec.resolve import read_spec

STORED = ROOT / "tests" / "stored" / "2"
ABI = STORED / "abi"
FIRST_ABI = STORED.parent / "1" / "abi"


@pytest.fixture(scope="module")
def today(built):
    return built(STORED / "spec.yaml")


def is_contained(old, new):
    """Whether `new` has every value of the JSON `old`, in the same place. It may have more keys."""
    if isinstance(old, dict):
        return all(key in new and is_contained(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_contained, old, new))
    return old == new


def test_the_manifest():
    status, output = aotgemm("inspect", STORED, cwd=STORED)
    assert status == 0
    assert output.startswith("second_linear_w4(a: bf16, w: packed int4, d: bf16, bias: bf16)")
    assert "4 functions, 5 variants, 6 kernels\nBuilt by aotgemm 0.1.0 " in output
    assert [helper.kind for helper in read_manifest(STORED).helpers] == ["pack", "route"]


def test_the_objects_open_whole(tmp_path):
    """When linked again, their manifest holds everything that release 2's manifest did."""
    shutil.copytree(STORED / "obj", tmp_path / "obj")
    link(tmp_path)
    old, new = (json.loads((folder / "manifest.json").read_text()) for folder in (STORED, tmp_path))
    del old["aotgemm"]  # the version that linked them
    assert is_contained(old, new)


def test_the_objects_launch_as_they_did(standin_file, tmp_path):
    """Packed layouts are private to a build, so the op and its packer are linked together."""
    link_sources(sorted(STORED.glob("obj/*.h")), tmp_path / "second")
    shutil.copy(ABI / "caller.c", tmp_path)
    run("cc", *STRICT, "caller.c", "second.c", *link_flags(standin_file), cwd=tmp_path)
    assert run(tmp_path / "a.out", "launches").stdout == (ABI / "launches.txt").read_text()


@pytest.mark.parametrize(("old", "new"), [("linear", "pack"), ("pack", "linear")])
def test_an_op_is_not_linked_with_a_packer_of_another_layout(today, tmp_path, old, new):
    headers = [*STORED.glob(f"obj/second_{old}_w4.*.h"), *today.glob(f"obj/second_{new}_w4.*.h")]
    with pytest.raises(InputError, match="packed weights have another layout"):
        link_sources(headers, tmp_path / "mixed")


def test_todays_library_has_every_symbol_and_declaration(today):
    library = today / "lib" / "libsecond.so"
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", library).stdout
    assert set((ABI / "symbols.txt").read_text().split()) <= set(exported.split())
    old = statements(ABI / "second.h")
    assert len(old) > 30
    assert old <= statements(today / "include" / "second.h")


@pytest.mark.parametrize("header", ["old", "new"])
def test_a_program_runs_as_it_did(today, standin_file, tmp_path, header):
    shutil.copy(ABI / "caller.c", tmp_path)
    if header == "old":
        shutil.copy(ABI / "second.h", tmp_path)
    run("cc", *STRICT, "caller.c", *link_flags(standin_file, (today, "second")), cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout == (ABI / "printed.txt").read_text()


@pytest.mark.parametrize("language", ["c99", "c++11", "c++20"])
@pytest.mark.parametrize(
    "order", ["second tiny", "tiny second", "first second tiny", "first tiny second"]
)
def test_old_and_new_headers_in_one_file(tiny, language, order):
    source = "".join(f'#include "{name}.h"\n' for name in order.split())
    source += "uint32_t flags = AOTGEMM_STATIC_WEIGHTS | AOTGEMM_NO_OVERLAP;\n"
    source += "uint32_t later_flags = AOTGEMM_STATIC_WEIGHTS | AOTGEMM_STATIC_OFFSETS;\n"
    source += "size_t sizes = sizeof(aotgemm_checkpoint) + sizeof(aotgemm_cache);\n"
    source += "int formats[] = {AOTGEMM_GGUF_Q4_0, AOTGEMM_GGUF_IQ4_XS};\n"
    source += "int f(void) { return load_second() + load_tiny(); }\n"
    includes = [f"-I{path}" for path in (FIRST_ABI, ABI, tiny / "include")]
    options = (f"-std={language}", "-pedantic", "-fsyntax-only", "-x", language[:-2])
    run("cc", *STRICT, *options, *includes, "-", input=source)


def test_the_call_log_becomes_a_spec(tmp_path):
    calls = read_log(STORED / "calls.jsonl")
    assert [call.served for call in calls] == [False, True, False, False, True, True, False]
    status, output = aotgemm("init", STORED / "calls.jsonl", "-o", "spec.yaml", cwd=tmp_path)
    assert status == 0, output
    spec = read_spec(tmp_path / "spec.yaml")
    services = find_services((op.name, op.program, op.layouts) for op in spec.ops)
    assert len(services) == len(spec.ops) == 3  # fp32, tf32 and fp16
    assert [helper.kind for helper in spec.helpers] == ["triangular_solve"]


def test_an_old_packer_is_not_given_what_it_cannot_read(driver, today, tmp_path):
    relinked = tmp_path / "builds" / "relinked"
    shutil.copytree(STORED / "obj", relinked / "obj")
    link(relinked)
    old, new = driver.open(relinked), driver.open(today)

    def pack(library, format):
        part = Checkpoint(format, 64, 256, codes=5 << 40)
        stream = int(driver.ffi.cast("size_t", driver.stream()))
        helper = library.helpers["second_pack_w4"]
        return run_pack(helper, stream, [part], [""], Shape(1, 64, 256, 1), packed=6 << 40)

    assert pack(old, "gguf_q4_k") == pack(new, "gguf_q4_1") == OK
    assert pack(old, "gguf_q4_1") == NOT_SUPPORTED
    assert "an older aotgemm compiled this packer, which cannot read Q4_1" in old.last_error()
    assert hasattr(new.c, "second_pack_sorted_w4")
    assert "sorted_w4" not in (relinked / "include" / "second.h").read_text()
