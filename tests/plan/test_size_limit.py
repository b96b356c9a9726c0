"""The limit on a spec's variants counts enough for each helper, and no more than release 2 did."""

from collections import Counter
from dataclasses import replace

import pytest
from support import ROOT, write_spec

from aotgemm.errors import InputError
from aotgemm.plan.size import check_size, most_helper_variants
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec


@pytest.mark.parametrize("name", ["any", "layer"])
def test_no_helper_has_more_variants_than_its_bound(name):
    spec = replace(read_spec(ROOT / "specs" / f"{name}.yaml"), ops=())
    counts = Counter(variant.function.name for variant in plan(spec))
    assert spec.helpers
    for helper in spec.helpers:
        assert 0 < counts[helper.name] <= most_helper_variants(helper), helper.name


def test_a_spec_that_was_just_within_release_2s_limit_still_is(tmp_path):
    keys = {"archs": "[80]", "tiles": "[16x32x32]", "fallback": "false"}
    spec = read_spec(write_spec(tmp_path, helpers="{norm: rms_norm}", **keys))
    check_size(spec, limit=7)  # one tile, and six variants for the helper
    with pytest.raises(InputError, match="up to 7 variants, and the limit is 6"):
        check_size(spec, limit=6)
