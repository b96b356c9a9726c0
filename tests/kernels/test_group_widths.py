"""With converted weights, a grouped tile has a main loop for each quarter of its rows."""

import re
from collections import Counter

import pytest
from support import write_spec

from aotgemm.compile.objects import write_objects
from aotgemm.compile.pool import default_processes
from aotgemm.compile.sass import disassemble
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tile", "widths"),
    [("m: 128, n: 256", {32, 64, 96, 128}), ("m: 160, n: 192", {40, 80, 120, 160})],
)
def test_each_width_has_wgmmas_that_overlap_the_conversion(tmp_path, tile, widths):
    """If ptxas runs short of registers, it silently waits for each wgmma before the next one. These
    tiles have the fewest registers to spare."""
    keys = {"dtypes": "[{name: x, a: bf16, w: int4}]", "tiles": f"[{{backend: cute, {tile}}}]"}
    spec = write_spec(tmp_path, archs="[sm_90]", batching="grouped", fallback="false", **keys)
    (variant,) = (each for each in plan(read_spec(spec)) if each.algo.startswith("cute"))
    write_objects([variant], tmp_path, default_processes())
    sass = disassemble((tmp_path / f"{variant.stem}.cubin").read_bytes())

    assert {int(width) for width in re.findall(r"HGMMA\.64x(\d+)x", sass)} == widths
    waits_by_groups_left = Counter(re.findall(r"WARPGROUP\.DEPBAR\.LE gsb0, 0x(\d)", sass))
    assert waits_by_groups_left["0"] == len(widths)
    assert waits_by_groups_left["1"] > len(widths)
