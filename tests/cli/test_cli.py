"""The command line, as a user runs it."""

import ctypes.util
import json
import re
import sys

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from support import ROOT, aotgemm, nvidia_folder, run, write_spec

from aotgemm.formats.directives import read_header


def test_build_and_build_again(tiny, tmp_path):
    status, output = aotgemm("build", ROOT / "specs" / "tiny.yaml", "-j", "1", cwd=tmp_path)
    assert (status, output.split(" (")[0]) == (0, "Built build/tiny/lib/libtiny.so")
    assert (tmp_path / "build" / "tiny" / "include" / "tiny.h").is_file()
    again = aotgemm("build", ROOT / "specs" / "tiny.yaml", cwd=tmp_path)
    assert again == (0, "build/tiny/lib/libtiny.so is up to date\n")


def test_a_dry_run_writes_nothing(tmp_path):
    listed = "t_linear_bf16 0 triton_64x64x32_s4_w4 sm_90\n"
    spec = write_spec(tmp_path, fallback="false")
    done = run(sys.executable, "-m", "aotgemm", "build", spec, "--dry-run", "-j3", cwd=tmp_path)
    assert done.stdout == listed
    assert re.fullmatch(r"1 kernel, about 0\.\d MB\. With -j 3, the build takes .*\n", done.stderr)
    assert list(tmp_path.iterdir()) == [spec]


@pytest.mark.parametrize(
    ("args", "environment", "status", "message"),
    [
        (["build", "missing.yaml"], {}, 2, "missing.yaml: No such file"),
        (["build", "spec.yaml", "-j", "0"], {}, 2, "Invalid value"),
        (["build", "spec.yaml", "-o", "spec.yaml/out"], {}, 1, "Not a directory"),
        (["build", "spec.yaml"], {"CC": "no-such-cc"}, 1, "cannot run the C compiler 'no-such-cc'"),
        (["build", "spec.yaml"], {"CC": "gcc '"}, 2, "cannot read CC="),
        (["verify", "."], {}, 2, "is not a build"),
        (["bench", ".", "--plot", "a.txt"], {}, 2, ".png or .svg"),
        (["inspect", "."], {}, 2, "is not a build"),
        (
            ["build", "spec.yaml", "--max-variants", "1"],
            {},
            2,
            "up to 2 variants, and the limit is 1",
        ),
    ],
)
def test_failures(tmp_path, args, environment, status, message):
    write_spec(tmp_path)
    code, output = aotgemm(*args, cwd=tmp_path, **environment)
    assert code == status
    assert message in output


@pytest.mark.skipif(bool(ctypes.util.find_library("cuda")), reason="this machine has a driver")
@pytest.mark.parametrize("command", [["verify"], ["bench"], ["tune", "-o", "t.jsonl"], ["report"]])
def test_gpu_commands_say_that_they_need_one(tiny, tmp_path, command):
    message = "error: this needs an NVIDIA GPU, and there is no driver here\n"
    assert aotgemm(*command, tiny, cwd=tmp_path) == (1, message)
    assert list(tmp_path.iterdir()) == []


def test_gpu_commands_import_nothing_that_only_a_build_needs():
    script = (
        "import sys, aotgemm.cli; from aotgemm.measure import bench, display, report, tune;"
        "from aotgemm.check import verify;"
        "print({'triton', 'cutlass', 'ruamel', 'jinja2'} & set(sys.modules))"
    )
    assert run(sys.executable, "-c", script, cwd=ROOT).stdout == "set()\n"


def test_the_support_kernels_assemble(tmp_path):
    ptxas = nvidia_folder() / "bin" / "ptxas"
    output = tmp_path / "a.cubin"
    run(ptxas, "-arch", "sm_90", ROOT / "tests" / "gpu" / "neighbours.ptx", "-o", output)
    run(ptxas, "-arch", "sm_80", ROOT / "aotgemm" / "check" / "support.ptx", "-o", output)
    assert b"count_touched" in output.read_bytes()


def test_inspect(sample, tmp_path):
    status, output = aotgemm("inspect", sample, "--op", "*rows*", cwd=tmp_path)
    assert status == 0
    assert output.startswith(
        "sample_rows_fp16(a: fp16, w: fp16, d: fp16, aux: fp16, row_sumsq: fp32"
    )
    (row,) = [line.split() for line in output.splitlines() if "cute_" in line]
    header = read_header(next(sample.glob("obj/sample_rows_fp16.cute*.h")))
    first = header.variant.kernels[0]
    size = sum((sample / "obj" / k.file).stat().st_size for k in header.variant.kernels)
    assert row[2:] == [
        "sm_90",
        "mk_nk",
        "3",
        *map(str, (first.registers, first.shared_bytes, 0, size)),
    ]
    assert "lib/libsample.a: " in output


@pytest.mark.parametrize(
    ("old", "new"),
    [('"ops":[', '"ops":[7,'), ('"algos"', '"algs"'), ('"sm_90"', "90"), ('"name"', "name")],
)
def test_a_damaged_manifest(tiny, tmp_path, old, new):
    (tmp_path / "manifest.json").write_text((tiny / "manifest.json").read_text().replace(old, new))
    status, output = aotgemm("inspect", ".", cwd=tmp_path)
    assert status == 2
    assert re.match(r"error: manifest.json(:1)?: it is damaged: ", output)


def test_the_schema_takes_what_the_reader_does(tmp_path):
    status, output = aotgemm("schema", cwd=tmp_path)
    assert (status, output) == (0, (ROOT / "docs" / "spec.schema.json").read_text())
    validator = Draft202012Validator(json.loads(output))
    yaml = YAML(typ="safe")
    for folder in ("specs", "tests", "benchmarks", "cost_model", "examples"):
        for path in (ROOT / folder).rglob("*.yaml"):
            validator.validate(yaml.load(path))
    assert validator.is_valid(
        yaml.load(write_spec(tmp_path, archs="[90, sm_80a]", dtypes="Float16"))
    )
    for keys in (
        {"tile": "auto"},
        {"dtypes": "[bf61]"},
        {"name": None},
        {"tiles": "[{m: 64}]"},
        {"epilogues": "{e: [gelu_tan]}"},
    ):
        assert not validator.is_valid(yaml.load(write_spec(tmp_path, **keys))), keys
