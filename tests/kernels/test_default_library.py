"""The library that `make` builds, which is the README's first command."""

import pytest
from support import ROOT

from aotgemm.formats.manifest import read_manifest
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec


@pytest.mark.slow
def test_no_kernel_of_it_spills():
    """It takes minutes to compile, so this reads what `make` left; `make test-slow` runs both."""
    manifest = read_manifest(ROOT / "build" / "llm")
    variants = [
        (op.name, algo.name, variant)
        for op in manifest.ops
        for algo in op.algos
        for variant in algo.variants
    ]
    planned = plan(read_spec(ROOT / "specs" / "llm.yaml"))
    assert {(op, algo, variant.arch) for op, algo, variant in variants} == {
        (job.function.name, job.algo, str(job.target)) for job in planned
    }, "build/llm is out of date; run make"
    cubins = [cubin for *_, variant in variants for cubin in variant.cubins]
    assert {cubin.file: cubin.stack_bytes for cubin in cubins if cubin.stack_bytes} == {}
