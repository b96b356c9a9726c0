"""What a listed tile leaves out gets a value that can be built."""

import json
from dataclasses import replace
from itertools import product

import combinations
import pytest
from support import write_spec

from aotgemm.builder.build import build
from aotgemm.formats.manifest import read_manifest
from aotgemm.formats.tile import TileError
from aotgemm.kernels.families import FAMILIES
from aotgemm.spec.resolve import read_spec

HOPPER = FAMILIES["cute"]
DTYPES = [
    combinations.dtype("bf16", "bf16", "bf16"),
    combinations.dtype("tf32", "fp32", "fp32", precision="tf32"),
    combinations.FP8[3],
    *combinations.NARROW[:5],
    combinations.dtype("by_row", "fp16", "int4", group_size="row"),
]


def builds(tile, program):
    try:
        HOPPER.check(tile, program, 90)
    except TileError:
        return False
    return True


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype["name"])
def test_a_cute_tile_gets_as_many_stages_as_fit(tmp_path, dtype):
    sizes = product((16, 32, 48, 64, 96, 128, 160), (64, 128, 192, 256), (1, 4))
    tiles = [
        {"backend": "cute", "m": m, "n": n, "split_k": split_k, "swap_ab": m % 64 != 0}
        for m, n, split_k in sizes
    ]
    keys = {"dtypes": [dtype], "tiles": tiles, "epilogues": combinations.EPILOGUES | {"linear": []}}
    spec = read_spec(write_spec(tmp_path, **{key: json.dumps(keys[key]) for key in keys}))
    checked = 0
    for op in spec.ops:
        for request in (listed.request for listed in op.tiles):
            shallow = HOPPER.complete(replace(request, stages=2), op.program, [90])
            fitting = [n for n in range(2, 17) if builds(replace(shallow, stages=n), op.program)]
            if not fitting:
                continue
            stages = HOPPER.complete(request, op.program, [90]).stages
            assert stages in fitting, (op.name, shallow.name)
            # A tile of up to 32 rows takes half an SM. A large epilogue may cost one stage more.
            if request.m > 32:
                assert stages >= min(12, max(fitting)) - 1, (op.name, shallow.name)
            checked += 1
    assert checked > 50


@pytest.mark.parametrize(
    ("weights", "epilogue", "tile"),
    [
        ("w: int4", "[swiglu]", "16x32x64"),
        ("w: nvfp4", "[]", "{m: 8, n: 16, k: 16, swap_ab: true}"),
        ("w: int8, group_size: 32", "[]", "64x16x32"),
    ],
)
def test_packed_weights_build_on_a_triton_tile_of_one_strip(tmp_path, weights, epilogue, tile):
    keys = {"dtypes": f"[{{name: x, a: bf16, {weights}}}]", "epilogues": f"{{e: {epilogue}}}"}
    build(write_spec(tmp_path, tiles=f"[{tile}]", fallback="false", **keys), tmp_path / "out")
    (op,) = read_manifest(tmp_path / "out").ops
    assert len(op.algos) == 1
