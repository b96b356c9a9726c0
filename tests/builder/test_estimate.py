"""The estimates with which `--dry-run` ends."""

from support import ROOT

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
