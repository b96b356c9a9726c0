"""The estimates with which `--dry-run` ends."""

import pytest
from support import ROOT, write_spec

from aotgemm.builder.build import build
from aotgemm.builder.estimate import estimate
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec


def test_the_count_is_exact_the_size_near_and_cached_kernels_take_no_time(
    sample, tmp_path, monkeypatch
):
    spec = read_spec(ROOT / "tests/specs/sample.yaml")
    variants = plan(spec)
    after_build = estimate(spec, variants, processes=2)
    assert after_build.kernels == len([*sample.glob("obj/*.cubin"), *sample.glob("obj/*.ptx")])
    assert 0.7 < after_build.library_bytes / (sample / "lib/libsample.so").stat().st_size < 1.4
    assert after_build.seconds < after_build.seconds_without_cache

    monkeypatch.setenv("AOTGEMM_CACHE_DIR", str(tmp_path))
    assert estimate(spec, variants, processes=2).seconds == after_build.seconds_without_cache


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
def test_the_size_allows_for_packed_weights_with_fp8_activations(tmp_path, arch):
    spec_file = write_spec(
        tmp_path,
        archs=arch,
        dtypes="[{name: w4, a: e4m3, w: int4, group_size: 128, d: bf16}]",
        tiles=None,
        tile_budget=3,
        fallback="false",
    )
    library = build(spec_file, tmp_path / "out").library
    spec = read_spec(spec_file)
    estimated = estimate(spec, plan(spec), processes=1).library_bytes
    assert estimated == pytest.approx(library.stat().st_size, rel=0.15)
