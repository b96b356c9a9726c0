"""What a spec may say about the microscaled types, and the messages for what it may not."""

import pytest
from spec_errors import failure
from support import write_spec

from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

NVFP4 = "[{name: x, a: nvfp4, w: nvfp4}]"


def dtype(keys):
    return {"dtypes": f"[{{name: x, {keys}}}]"}


def steps(text):
    return {"epilogues": f"{{e: [{text}]}}"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dtype("a: nvfp4, w: mxfp4"), "3: an a of nvfp4 needs a w of nvfp4"),
        (dtype("a: mxfp8, w: e4m3"), "3: an a of mxfp8 needs a w of mxfp4"),
        (dtype("a: bf16, w: mxfp8"), "3: unknown input type 'mxfp8'"),
        (dtype("a: mxfp4, w: mxfp4, scaling: {a: row}"), "3: mxfp4 always has block scales"),
        (dtype("a: mxfp4, w: mxfp4, group_size: 16"), "3: group_size for mxfp4 can be 32"),
        (dtype("a: mxfp4, w: mxfp4, d: mxfp4"), "3: d cannot be mxfp4; end the epilogue"),
        (dtype("a: mxfp4, w: mxfp4, d: e4m3"), "3: with a d of e4m3, an a of mxfp4 needs"),
        (dtype("a: mxfp8, w: mxfp4, fast_accum: true"), "3: fast_accum needs fp8 inputs"),
        ({"dtypes": "[mxfp8]"}, "3: an mxfp8 dtype is a mapping"),
        ({"dtypes": NVFP4, "archs": "[sm_86, sm_120]"}, "3: an a of nvfp4 needs sm_89 or later"),
        ({"dtypes": NVFP4, "ptx": "true"}, "does not go with 'ptx: true'"),
        ({"dtypes": NVFP4}, "4: the tile triton_64x64x32_s4_w4 cannot be built"),
        (
            {"dtypes": NVFP4, "tiles": "[{backend: cute, m: 64, n: 128}]"},
            "the cute back end neither reads nor writes nvfp4",
        ),
        (steps("{step: bias, dtype: nvfp4}"), "5: step 1 of 'e': only the step quantize"),
        (steps("{step: rope, head_dim: 64, dtype: mxfp8}"), "5: step 1 of 'e': its dtype can be"),
        (steps("{step: quantize, dtype: mxfp8, scaling: tensor}"), "mxfp8 always has block scales"),
        (
            {"batching": "grouped", **steps("scatter, {step: quantize, dtype: nvfp4}")},
            "5: step 2 of 'e': the scales of nvfp4 cannot be scattered",
        ),
        ({"helpers": "{q: {helper: quantize, to: nvfp4, scaling: row}}"}, "6: nvfp4 always has"),
        ({"helpers": "{q: {helper: rms_norm, to: nvfp4}}"}, "6: unknown type of the result"),
        ({"tiles": "[{m: 64, n: 64, unit_scales: true}]"}, "unit_scales needs fp8 by fp8"),
        (
            dtype("a: e5m2, w: e4m3, d: bf16")
            | {"archs": "[sm_90]", "tiles": "[{m: 64, n: 64, unit_scales: true}]"},
            "unit_scales takes e5m2 only on Blackwell",
        ),
        (
            {"tiles": "[{backend: cute, m: 64, n: 64, unit_scales: true}]"},
            "unit_scales needs 'backend: triton'",
        ),
    ],
)
def test_a_wrong_spec_is_refused(tmp_path, keys, message):
    assert message in failure(write_spec(tmp_path, **keys))


def test_a_group_can_keep_them_from_earlier_gpus(tmp_path):
    group = f"[{{archs: [sm_120], ptx: false, dtypes: {NVFP4}, layouts: [km_kn]}}]"
    spec = read_spec(write_spec(tmp_path, archs="[sm_80]", ptx="true", tiles=None, groups=group))
    targets = {(variant.function.name, str(variant.target)) for variant in plan(spec)}
    assert targets == {
        ("t_linear_bf16", "sm_80"),
        ("t_linear_bf16", "compute_80"),
        ("t_linear_x", "sm_120"),
        ("t_pack_x", "sm_120"),
        ("t_quantize_x", "sm_120"),
    }


def test_on_hopper_an_op_that_writes_one_gets_tritons_tiles(tmp_path):
    spec = read_spec(write_spec(tmp_path, tiles=None, **steps("{step: quantize, dtype: mxfp4}")))
    algos = [variant.algo for variant in plan(spec)]
    assert len(algos) > 2
    assert all(algo.startswith("triton") for algo in algos)
