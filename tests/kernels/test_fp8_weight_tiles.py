"""The Hopper kernel's tiles for packed weights with e4m3 activations."""

import re

import fp8_weights
import pytest
from support import write_spec

from aotgemm.compile.cubin import read_cubin, sections
from aotgemm.compile.objects import write_objects
from aotgemm.compile.pool import default_processes
from aotgemm.compile.sass import disassemble
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.hopper.space import space
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

DTYPES = str([fp8_weights.IDENTITY_DTYPES[name] | {"d": "bf16"} for name in ("int4", "mxfp4")])


def test_every_stage_has_an_even_number_of_batches(tmp_path):
    """Otherwise a stage's first batch would overwrite the registers of a running wgmma."""
    program = read_spec(write_spec(tmp_path, dtypes=DTYPES)).ops[0].program
    tiles = space(program, 90)
    assert {tile.k for tile in tiles} == {128, 256, 512}
    for tile in tiles:
        config = Config(tile, program)
        wgmmas = config.geometry.atoms * tile.k // 32 // config.geometry.sharing_k
        assert wgmmas % (2 * config.registers.batch) == 0, tile


@pytest.mark.slow
def test_a_small_and_a_large_tile_use_fp8_tensor_cores_and_do_not_spill(tmp_path):
    tiles = "[{backend: cute, m: 8, n: 64, k: 512, warps: 8}, {backend: cute, m: 256, n: 128}]"
    spec = write_spec(tmp_path, archs="[sm_90]", dtypes=DTYPES, tiles=tiles, fallback="false")
    variants = [variant for variant in plan(read_spec(spec)) if variant.algo.startswith("cute")]
    assert len(variants) == 4
    write_objects(variants, tmp_path, default_processes())
    for variant in variants:
        cubin = (tmp_path / f"{variant.stem}.cubin").read_bytes()
        assert set(re.findall(r"\b([A-Z]+MMA)\.", disassemble(cubin))) == {"QGMMA"}
        (code,) = (name for name in sections(cubin) if name.startswith(".text."))
        assert read_cubin(cubin, code.removeprefix(".text.")).stack_bytes == 0
