"""Every feasible pair of the Hopper kernel's flags is in a set of variants, which all compile."""

import re
from dataclasses import asdict, dataclass

import pytest
from hopper_pairs import flags, recipes
from hopper_pairs.pair_sets import spelled
from hopper_pairs.search import Search, covered_by, variant_of

from aotgemm.compile.cubin import read_cubin, sections
from aotgemm.compile.objects import write_objects
from aotgemm.compile.pool import default_processes
from aotgemm.compile.sass import disassemble
from aotgemm.ir.program import A
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.hopper.space import space
from aotgemm.kernels.hopper.tile import HopperTile
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

CHOOSE_AGAIN = "tests/support/hopper_pairs/__init__.py says how to choose the set again"

# A listed tile may spill. These do, and neither `auto` nor `all` would take them for their ops.
MAY_SPILL = {
    # Two CTAs of 11 warps share an SM, which leaves a thread 80 registers for a long epilogue.
    "cute_32x64x256_s2_c1x1_k2_swap_direct",
    # One warpgroup holds 256 promoted columns, and addresses three matrices element by element.
    "cute_64x256x128_s5_c2x1_w4_direct",
}


@pytest.fixture(scope="module")
def chosen():
    variants = [variant_of(recipe) for recipe in recipes.read_chosen()]
    assert None not in variants, f"the rules refuse a variant; {CHOOSE_AGAIN}"
    return variants


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    spec = read_spec(recipes.write_spec(tmp_path_factory.mktemp("pairs") / "pairs.yaml"))
    return [variant for variant in plan(spec) if variant.algo.startswith("cute")]


def config_of(variant):
    job, _ = variant.recipe.launches[0]
    return Config(*job.details)


def pairs_missing_from(variants, effort):
    """A search with another seed than the one that chose the set looks for a pair that it lacks."""
    search = Search(seed=1, start=variants)
    search.wander(1000 * effort)
    search.aim_at_missing_pairs(tries_for_each=2 * effort)
    return spelled(search.feasible & ~covered_by(variants))


@pytest.mark.parametrize("effort", [1, pytest.param(15, marks=pytest.mark.slow)])
def test_the_set_has_every_pair_that_a_search_finds(chosen, effort):
    assert pairs_missing_from(chosen, effort) == [], CHOOSE_AGAIN


def test_the_search_notices_a_set_that_lacks_pairs(chosen):
    pair = {("program.scatters", "True"), ("tile.pingpong", "True")}
    others = [variant for variant in chosen if not pair <= set(variant.values)]
    assert pair in map(set, pairs_missing_from(others, effort=1))


def test_every_flag_varies_and_nothing_else_is_left_to_branch_on(chosen):
    for values in zip(*(variant.values for variant in chosen), strict=True):
        assert len(set(values)) > 1, f"{values[0]} never varies; add a choice to recipes.py"
    for variant in chosen:
        assert not flags.unaccounted(recipes.config_of(variant.recipe)), "add these to flags.py"


def test_a_new_field_or_property_is_noticed():
    @dataclass(frozen=True)
    class NewTile(HopperTile):
        stream_k: bool = False
        prefetch_depth: int = 0

    class NewConfig(Config):
        @property
        def stores_early(self):
            return False

    plain = recipes.config_of(recipes.PLAIN)
    config = NewConfig(NewTile(**asdict(plain.tile)), plain.program)
    assert ("tile.stream_k", "False") in flags.values_of(config)  # and no recipe makes it vary
    assert flags.unaccounted(config) == {"tile.prefetch_depth", "config.stores_early"}


def test_the_spec_asks_for_the_chosen_variants(chosen, planned):
    planned_values = [flags.values_of(config_of(variant)) for variant in planned]
    assert planned_values == [variant.values for variant in chosen]


def tensor_core_instruction(config):
    if config.geometry.uses_mma_sync:
        return "HMMA"
    if config.program.operands[A].size > 1:
        return "HGMMA"
    return "QGMMA" if config.program.fp8 else "IGMMA"


@pytest.mark.slow
def test_the_set_compiles_to_the_right_instructions_and_does_not_spill(planned, tmp_path):
    """Compiling also checks each cubin for the wgmma hazard, and against its launch."""
    write_objects(planned, tmp_path, default_processes())
    spills = {}
    for variant in planned:
        config = config_of(variant)
        cubin = (tmp_path / f"{variant.stem}.cubin").read_bytes()
        opcodes = set(re.findall(r"\*/\s+(?:@\S+\s+)?([A-Z0-9]+)", disassemble(cubin)))
        multiplies = {opcode for opcode in opcodes if opcode.endswith("MMA")}
        assert multiplies == {tensor_core_instruction(config)}, variant.stem
        if config.geometry.staged:
            assert "UTMASTG" in opcodes, variant.stem
        if not config.tile.unaligned:
            assert opcodes & {"UTMALDG", "UBLKCP"}, variant.stem
        (code,) = (name for name in sections(cubin) if name.startswith(".text."))
        stack_bytes = read_cubin(cubin, code.removeprefix(".text.")).stack_bytes
        if variant.algo in MAY_SPILL:
            assert config.tile not in space(config.program, 90)
        elif stack_bytes:
            spills[variant.stem] = stack_bytes
    assert spills == {}
