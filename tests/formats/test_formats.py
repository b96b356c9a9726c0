"""Linker directives and tuning files."""

import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_spec

from aotgemm.errors import AotgemmWarning, InputError
from aotgemm.formats.directives import header_text, read_header
from aotgemm.formats.records import Tuned
from aotgemm.formats.tuning import TuningEntry, read_tuning, write_tuning
from aotgemm.ir.operand import Shape
from aotgemm.link.library import link
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec


@pytest.fixture
def header(sample):
    return next(sample.glob("obj/sample_rows_fp16.cute*.h"))


def test_the_linker_needs_nothing_but_headers_and_cubins(sample, tmp_path):
    shutil.copytree(sample / "obj", tmp_path / "obj", ignore=shutil.ignore_patterns("*.c"))
    link(tmp_path)
    for name in ("lib/libsample.so", "include/sample.h", "manifest.json"):
        assert (tmp_path / name).read_bytes() == (sample / name).read_bytes()


def test_a_header_has_tritons_line(sample):
    from triton.tools.link import HeaderParser

    text = next(sample.glob("obj/sample_linear_bf16.triton_128*.h")).read_text()
    (line,) = filter(None, map(HeaderParser().linker_directives.match, text.splitlines()))
    assert line[1].startswith("sample_linear_bf16_")
    assert line[1].endswith("_0d3d6d")
    assert line[2].startswith("CUdeviceptr a_pointer, int64_t a_row_stride")
    assert line[3] == "triton_128x128x64_s5_w4"


counts = st.integers(1, 2**31 - 1)
gpus = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9 ()-]{0,30}", fullmatch=True)


@given(
    st.lists(st.builds(Tuned, gpus, counts, counts, counts, counts, st.booleans()), max_size=3),
    st.lists(st.builds(Shape, counts, counts, counts, counts), max_size=3),
    st.sampled_from([("utf-8", "\n", ""), ("utf-8-sig", "\r\n", "  ")]),
)
def test_a_header_round_trips(header, tmp_path, tuned, shapes, form):
    read = read_header(header)
    changed = (
        replace(read.function, shapes=tuple(shapes)),
        replace(read.variant, tuned=tuple(tuned)),
    )
    encoding, newline, indent = form
    text = header_text(*changed).replace("// ", f"{indent}// ")
    (tmp_path / "a.h").write_text(text, encoding, newline=newline)
    again = read_header(tmp_path / "a.h")
    assert (again.function, again.variant) == changed


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format 3", "format 4", "3: format '4' needs a newer aotgemm"),
        ("linker: variant", "linker: varient", "5: unexpected directive"),
        ("// aotgemm-linker: op", "// op", "1: there is no '// aotgemm-linker: op' line"),
        ('"library":"sample"', '"library":"x(){}"', "4: library: "),
        ('"name":"aux"', '"name":"aux; int y"', "4: 'aux; int y' is no C name"),
        ('"symbol":"gemm_0"', r'"symbol":"\", 1}"', "5: launches.0.0.symbol: "),
        ('"file":"sample', '"file":"../sample', "5: launches.0.0.file: "),
        ('"kind":"m"', '"kind":"M, exit(1)"', "5: launches.0.1.args"),
        ("// tt-linker: sample", "// sample", "1: there is no '// tt-linker:' line"),
        ("tt-linker: sample", "tt-linker: other", "2: the name in this tt-linker line is not"),
        ('"sha256":"', '"sha256":"0', "2: the hash in this tt-linker line is not"),
        ("int32_t m,", "int64_t m,", "2: the signature in this tt-linker line is not"),
        (":CUtensorMap", "0d:CUtensorMap", "2: the suffix in this tt-linker line is not"),
        (":cute_", ":cute_1", "2: the algo in this tt-linker line is not"),
        ('"arch":90', '"arch":', "5: Invalid JSON"),
        ('"aligned":[0', '"aligned":[-1', "5: needs.aligned.0: -1 is out of range"),
        ('"aligned":[0', '"aligned":[31', "5: needs: there is no such slot"),
        ('"grid":{"m":64', '"grid":{"m":0', "5: launches.0: its grid or an argument is impossible"),
    ],
)
def test_a_bad_header_is_named_with_its_line(header, tmp_path, old, new, message):
    (tmp_path / "a.h").write_text(header.read_text().replace(old, new))
    with pytest.raises(InputError) as caught:
        read_header(tmp_path / "a.h")
    assert str(caught.value).startswith(f"{tmp_path / 'a.h'}:{message}")


ENTRY = TuningEntry(
    "NVIDIA H100", 90, "t_linear_bf16", 64, 64, 1, False, "cute_64x48x128_s7_c1x1_w4", 2.5
)


def test_tuning_files_merge_by_concatenation(tmp_path):
    newer = replace(ENTRY, algo="triton_16x16x16_s2_w4")
    other = replace(ENTRY, batch=8, layout="mk_kn")
    write_tuning(tmp_path / "old", [other, ENTRY])
    write_tuning(tmp_path / "new", [newer])
    both = (tmp_path / "old").read_text() + (tmp_path / "new").read_text()
    (tmp_path / "both").write_text(both, "utf-8-sig", newline="\r\n")
    assert read_tuning(tmp_path / "both") == [other, newer]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"m": "1"}, "m: Input should be a valid integer"),
        ({"k": 2**31}, "k: Input should be less than"),
        ({"gpu": 'H100", 0}; /*'}, "gpu: String should match"),
        ({"layout": "kn"}, "layout: Input should be 'mk_nk'"),
        ({"algo": "cute_64x48x128_s7_c1x1_w4_z9999999999"}, "is not an algo name"),
        ({"algo": "triton_16x16x16_s2_w4_pingpong"}, "is not an algo name"),
        ({"algo": "fastest"}, "'fastest' is not an algo name"),
        ({"algo": "cute_128x256x64_s6_c1x1"}, "294912 bytes"),
        ({"aotgemm_tuning": 2}, "needs a newer aotgemm"),
    ],
)
def test_a_bad_tuning_file_is_named_with_its_line(tmp_path, change, message):
    write_tuning(tmp_path / "t.jsonl", [ENTRY])
    first, second = (tmp_path / "t.jsonl").read_text().splitlines()
    (tmp_path / "t.jsonl").write_text(f"{first}\n\n{json.dumps(json.loads(second) | change)}")
    with pytest.raises(InputError) as caught:
        plan(read_spec(write_spec(tmp_path, tuning="t.jsonl")))
    assert str(caught.value).startswith(f"{tmp_path / 't.jsonl'}:3: ")
    assert message in str(caught.value)


def test_a_tuning_file_adds_the_algos_that_it_names_for_this_spec(tmp_path):
    elsewhere = replace(ENTRY, algo="triton_16x16x16_s2_w4")
    entries = [ENTRY, replace(elsewhere, op="other_op"), replace(elsewhere, gpu="A100", arch=80)]
    write_tuning(tmp_path / "t.jsonl", entries)
    variants = plan(read_spec(write_spec(tmp_path, tuning="t.jsonl")))
    assert [(v.algo, len(v.tuned)) for v in variants] == [
        ("triton_64x64x32_s4_w4", 0),
        (ENTRY.algo, 1),
        ("triton_64x64x32_s2_w4_fallback", 0),
    ]


@pytest.mark.parametrize("entries", [None, [], [replace(ENTRY, op="other")]])
def test_a_tuning_file_that_tunes_nothing_gets_a_warning(tmp_path, entries):
    (tmp_path / "t.jsonl").touch()
    if entries is not None:
        write_tuning(tmp_path / "t.jsonl", entries)
    with pytest.warns(AotgemmWarning, match=r"spec.yaml:6: t.jsonl: "):
        read_spec(write_spec(tmp_path, tuning="t.jsonl"))


def test_a_tuning_file_in_utf_16(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"aotgemm_tuning": 1}', "utf-16")
    with pytest.raises(InputError, match=r"t.jsonl:1: this is UTF-16 text"):
        read_tuning(tmp_path / "t.jsonl")
