"""When a listed CuTe tile has a wrong size, the message names the sizes that do build."""

import pytest
from support import write_spec

from aotgemm.errors import InputError
from aotgemm.plan.tiles import tiles_of
from aotgemm.spec.resolve import read_spec

INT4 = {"dtypes": "[{name: w4, a: bf16, w: int4}]"}
GATED = {"epilogues": "{gated: [swiglu]}"}


def plan_tile(folder, op_keys, tile):
    tiles = f"[{{backend: cute, {tile}}}]"
    spec = write_spec(folder, archs="[sm_90]", tiles=tiles, fallback="false", **op_keys)
    return tiles_of(read_spec(spec).ops[0])


@pytest.mark.parametrize(
    ("op_keys", "refused", "message", "accepted"),
    [
        (
            INT4 | GATED,
            "m: 16, n: 64",
            "n must be a multiple of 128, up to 256",
            ["m: 16, n: 128", "m: 16, n: 256"],
        ),
        (
            INT4,
            "m: 16, n: 32",
            "n must be a multiple of 64, up to 256",
            ["m: 16, n: 64", "m: 16, n: 192"],
        ),
        (
            {},
            "m: 48, n: 64",
            "m must be a multiple of 64, up to 256",
            ["m: 64, n: 64", "m: 192, n: 64"],
        ),
        (
            {},
            "m: 192, n: 64, warps: 8",
            "8 warps cannot share an m of 192 evenly, but 12 can",
            ["m: 192, n: 64, warps: 12"],
        ),
        (
            INT4 | GATED,
            "m: 16, n: 256, warps: 12",
            "12 warps cannot share an n of 256 evenly, but 8 can",
            ["m: 16, n: 256, warps: 8"],
        ),
        (
            INT4,
            "m: 40, n: 64",
            "m must be a multiple of 16, or of 8 in a direct tile, up to 256",
            ["m: 48, n: 64", "m: 40, n: 64, direct: true"],
        ),
        (
            GATED,
            "m: 64, n: 24, direct: true",
            "n must be a multiple of 16, up to 256",
            ["m: 64, n: 48, direct: true"],
        ),
    ],
)
def test_the_sizes_in_a_message_are_accepted(tmp_path, op_keys, refused, message, accepted):
    with pytest.raises(InputError, match=f": {message}$"):
        plan_tile(tmp_path, op_keys, refused)
    for tile in accepted:
        assert plan_tile(tmp_path, op_keys, tile)
