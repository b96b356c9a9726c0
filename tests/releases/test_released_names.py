"""A listed tile, and a name in a tuning file, mean what they meant in every release.

`stored/names/record.py` wrote the recorded names, by running those releases.
"""

import json
import re
from dataclasses import replace

import pytest
from made_up_arrays import A, D, W, array
from support import ROOT, write_spec

import aotgemm
from aotgemm.errors import AotgemmWarning
from aotgemm.formats.manifest import read_manifest
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

RELEASES = sorted((ROOT / "tests" / "stored" / "names").glob("release_*.jsonl"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)


def records(release, key):
    found = [
        record for record in map(json.loads, release.read_text().splitlines()) if key in record
    ]
    assert found
    return found


def write_tuning(path, tuned):
    """Writes a tuning file in which each of an op's algos is the fastest at a different shape."""
    lines = [{"aotgemm_tuning": 1}]
    for op, algos in tuned.items():
        for m, (arch, layout, algo) in enumerate(algos, 1):
            case = {"gpu": "GPU", "arch": arch, "op": op, "layout": layout, "m": m, "n": 8, "k": 8}
            lines.append(case | {"static_weights": False, "algo": algo, "us": 1.0})
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def gemms(spec):
    return [variant for variant in plan(spec) if variant.recipe.work]


@each_release
def test_a_listed_tile_and_a_tuned_fallback_keep_their_names(release, tmp_path):
    for record in records(release, "listed"):
        (op,) = read_spec(write_spec(tmp_path, **record["keys"])).ops
        tuned = [(op.archs[0], "mk_nk", record["fallback"])]
        write_tuning(tmp_path / "tuning.jsonl", {op.name: tuned})
        variants = gemms(read_spec(write_spec(tmp_path, tuning="tuning.jsonl", **record["keys"])))
        archs = {variant.target.arch for variant in variants if variant.algo == record["listed"]}
        assert archs == set(op.archs), record
        assert [variant.algo for variant in variants if variant.tuned] == [record["fallback"]]


@each_release
def test_every_name_in_a_releases_tuning_files_is_built_and_tuned(release, tmp_path):
    for record in records(release, "tuned"):
        text = re.sub(r"(?m)^tuning: .*", "tuning: tuning.jsonl", record["spec"])
        (tmp_path / "spec.yaml").write_text(text)
        write_tuning(tmp_path / "tuning.jsonl", record["tuned"])
        spec = read_spec(tmp_path / "spec.yaml")
        for op in (candidate for candidate in spec.ops if candidate.tuned):
            only_tuned = replace(spec, ops=(replace(op, tiles=()),), helpers=())
            planned = [
                [*variant.target, variant.algo] for variant in gemms(only_tuned) if variant.tuned
            ]
            assert sorted(planned) == record["tuned"].pop(op.name)
        assert not record["tuned"]


def test_two_names_of_one_tile_leave_the_listed_order_and_the_fallback_in_place(tmp_path):
    tiles = "[128x128x64, 64x64x64, {m: 128, n: 128, k: 128, warps: 4}]"
    variants = gemms(read_spec(write_spec(tmp_path, dtypes="int8", archs=80, tiles=tiles)))
    assert [(variant.index, variant.algo) for variant in variants] == [
        (0, "triton_128x128x64_s4_w4"),
        (1, "triton_64x64x64_s4_w4"),
        (2, "triton_128x128x128_s4_w4"),
        (3, "triton_128x128x64_s4_w8"),
        (4, "triton_64x64x32_s2_w4_fallback"),
    ]


def test_an_earlier_name_is_left_out_if_its_tile_could_never_be_compiled(tmp_path):
    """Release 1 planned 4 stages here, which take 212,992 bytes of shared memory."""
    keys = {"dtypes": "[{name: x, a: fp32, w: int8}]", "tiles": "16x32x512", "fallback": "false"}
    variants = gemms(read_spec(write_spec(tmp_path, archs=80, **keys)))
    assert [variant.algo for variant in variants] == ["triton_16x32x512_s3_w4_direct"]


def test_a_gated_tile_with_room_for_one_converted_weight_builds(tmp_path):
    keys = {"dtypes": "[{name: x, a: bf16, w: int8}]", "epilogues": "{gated: [swiglu]}"}
    spec = write_spec(tmp_path, tiles="64x256x256", fallback="false", **keys)
    (op,) = read_manifest(aotgemm.build(spec, tmp_path / "out")).ops
    assert [algo.name for algo in op.algos] == ["triton_64x256x256_s2_w8"]


def test_python_warns_of_a_valid_name_that_the_build_lacks_and_uses_auto(driver, tiny):
    driver.open(tiny)
    driver.c.standin_set_current(0)
    op = aotgemm.load(driver.folder / tiny.name).linear_bf16
    matrices = array(A, 5, 64), array(W, 24, 64), array(D, 5, 24)
    op(*matrices)
    chosen = driver.args()
    launches = driver.calls("cuLaunchKernelEx")
    with pytest.warns(AotgemmWarning, match="without the algo triton_128x128x64_s4_w8"):
        op(*matrices, algo="triton_128x128x64_s4_w8")
    assert (driver.args(), driver.calls("cuLaunchKernelEx")) == (chosen, launches + 1)
    with pytest.raises(aotgemm.InputError, match="unknown algo"):
        op(*matrices, algo="triton_128x128x64")
