"""Tiles, their names, the configuration space and the cost model."""

import json
from dataclasses import replace
from itertools import cycle, product

import combinations
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, write_spec

from aotgemm.compile.cache import sources_of
from aotgemm.formats.tile import TileError
from aotgemm.ir.archs import ARCHS
from aotgemm.ir.compose import compose
from aotgemm.ir.operand import Shape
from aotgemm.ir.steps import STEPS, StepUse
from aotgemm.kernels.families import FAMILIES, parse_name, recipe
from aotgemm.kernels.hopper.config import Config
from aotgemm.kernels.triton_gemm import geometry
from aotgemm.plan.auto import all_tiles, cost_table
from aotgemm.plan.cost import costs
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

COOPERATIVE = [(256, 128), (256, 160), (256, 192), (256, 208), (128, 224), (128, 256)]
PINGPONG = [(128, 128), (128, 160), (128, 192), (128, 208), (192, 128)]


def check(tile, program, arch):
    FAMILIES[tile.backend].check(tile, program, arch)


def program(*steps):
    return compose([StepUse(STEPS[step]) for step in steps], "bf16", "bf16", "bf16")


@pytest.mark.parametrize("steps", [(), ("swiglu",), ("residual", "store", "row_sumsq")])
@pytest.mark.parametrize("arch", ARCHS)
def test_every_tile_of_the_space_is_valid_and_its_name_leads_back_to_it(steps, arch):
    tiles = all_tiles(program(*steps), arch)
    assert len(tiles) > 8
    for tile in tiles:
        check(tile, program(*steps), arch)
        assert parse_name(tile.name) == tile


@pytest.mark.parametrize("arch", [80, 120])
def test_the_triton_space_spans_decode_and_prefill(arch):
    tiles = all_tiles(program(), arch)
    sizes = {(tile.m, tile.n) for tile in tiles}
    assert {(64, 32), (128, 256), (256, 128), *product((16, 32), (32, 64, 128, 256))} <= sizes
    assert {tile.split_k for tile in tiles} == {1, 2, 4, 8, 16}
    assert {tile.tma for tile in tiles} == {False, arch == 120}
    most = max(geometry.shared_bytes(tile, program(), arch) for tile in tiles)
    assert 0.9 < most / ARCHS[arch].shared_bytes <= 1


def test_the_space_of_sm_100_has_the_tiles_of_tensor_memory():
    have = {(t.m, t.n, t.swap_ab, t.cluster) for t in all_tiles(program(), 100) if t.tma}
    for rows, cols in product((128, 256), (64, 128, 256)):
        assert {(rows, cols, False, (1, 1)), (rows, cols, False, (2, 1))} <= have
        assert ((cols, rows, True, (1, 1)) in have) == (rows * cols < 256 * 256)


@pytest.mark.parametrize("arch", [80, 89, 90, 100, 120])
def test_auto_obeys_the_shapes_on_every_architecture(tmp_path, arch):
    def tiles(shape):
        keys = {"archs": arch, "backends": "triton", "shapes": f"[{shape}]", "fallback": "false"}
        return [
            parse_name(v.algo) for v in plan(read_spec(write_spec(tmp_path, tiles=None, **keys)))
        ]

    def time(tiles, shape):
        return cost_table(tiles, program(), arch, [shape]).min()

    space = FAMILIES["triton"].candidates(program(), arch)
    shapes = [Shape(1, 128, 32768), Shape(40, 512, 256), Shape(16384, 16384, 16384)]
    chosen = [tiles(f"{{m: {m}, n: {n}, k: {k}}}") for m, n, k, _ in shapes]
    assert len(set(map(tuple, chosen))) > 1
    for chosen_tiles, shape in zip(chosen, shapes, strict=True):
        assert {tile.backend for tile in chosen_tiles} == {"triton"}
        assert time(chosen_tiles, shape) <= 1.03 * time(space, shape)


@pytest.mark.parametrize("arch", [80, 90])
@pytest.mark.parametrize("dtype", ["fp32", "bf16"])
def test_auto_has_a_decode_tile_that_needs_no_workspace(tmp_path, dtype, arch):
    path = write_spec(tmp_path, tiles=None, archs=arch, dtypes=dtype, backends="triton")
    variants = [variant for variant in plan(read_spec(path)) if not variant.recipe.regions]
    op_program = variants[0].function.program
    shapes = [Shape(1, 4096, 4096)]
    chosen = [parse_name(variant.algo) for variant in variants]
    time = cost_table(chosen, op_program, arch, shapes).min()
    space = all_tiles(op_program, arch, ["triton"])
    assert time < 1.6 * cost_table(space, op_program, arch, shapes).min()


@pytest.mark.parametrize(
    ("dtype", "batching"),
    list(zip(combinations.DTYPES, cycle(combinations.BATCHINGS))),
    ids=lambda value: value if isinstance(value, str) else value["name"],
)
def test_every_dtype_has_default_tiles_everywhere(tmp_path, dtype, batching):
    first_layout = 1 if batching == "none" else 0
    keys = {
        "dtypes": [dtype],
        "epilogues": combinations.EPILOGUES,
        "archs": list(filter(None, ARCHS)),
        "layouts": combinations.LAYOUTS[first_layout::3],
        "batching": batching,
        "ptx": True,
    }
    path = write_spec(tmp_path, tiles=None, **{key: json.dumps(v) for key, v in keys.items()})
    fast = [v for v in plan(read_spec(path)) if v.recipe.work and not v.recipe.work.fallback]
    assert len({(v.function.name, v.target) for v in fast}) == 2 * len(ARCHS) * len(keys["layouts"])
    for variant in fast:
        with_layout = replace(variant.function.program, layout=variant.target.layout)
        check(parse_name(variant.algo), with_layout, variant.target.arch)


@pytest.mark.parametrize("gated", [False, True])
def test_the_space_has_the_large_tiles(gated):
    tiles = all_tiles(program("swiglu") if gated else program(), 90, ["cute"])
    have = {
        (t.m, t.n, t.pingpong, t.cluster, t.swap_ab, t.swizzle > 0) for t in tiles if not t.flex
    }
    for size, cluster, swizzled in product(COOPERATIVE + PINGPONG, [(1, 2), (2, 1)], [False, True]):
        plain = (*size, size in PINGPONG, cluster, False, swizzled)
        swapped = (*size[::-1], size in PINGPONG, cluster, True, swizzled)
        assert (plain in have) == (not gated or size[1] % 32 == 0)
        assert (swapped in have) == (not gated)


@pytest.mark.parametrize(
    "name",
    [
        "cute_128x128x64",
        "cute_128x128x64_s4",
        "cute_128x128x64_s4_c1x1_w8",
        "cute_128x128x64_s4_c1x1_swap_pingpong",
        "cute_128x128x64_s4_c1x1_swap_swap",
        "cute_128x128x64_s4_c1x1_tma",
        "triton_0x16x16_s2_w4",
        "triton_16x16x16_s2",
        "triton_16x16x16_s2_c1x1_w4",
        "triton_16x16x16_s2_w4_k1",
        "triton_16x16x16_s2_w4_direct_fallback",
        "triton_16x16x16_s2_w4_flex",
    ],
)
def test_a_name_has_one_spelling(name):
    with pytest.raises(TileError):
        parse_name(name)


def test_swapped_sizes_are_read_the_one_way_that_can_be_built(tmp_path):
    tiles = [f"{{backend: cute, m: {m}, n: {n}, swap_ab: true}}" for m, n in ((16, 64), (256, 160))]
    spec = read_spec(write_spec(tmp_path, tiles=f"[{', '.join(tiles)}]", fallback="false"))
    assert [(parse_name(v.algo).m, parse_name(v.algo).n) for v in plan(spec)] == [
        (16, 64),
        (160, 256),
    ]


def test_an_epilogues_buffers_cost_stages(tmp_path):
    epilogues = "{plain: [], crowded: [residual, store, add_c, {step: store, as: more}]}"
    path = write_spec(tmp_path, tiles="[{backend: cute, m: 128, n: 192}]", epilogues=epilogues)
    plain, crowded = (
        Config(parse_name(v.algo), v.function.program)
        for v in plan(read_spec(path))
        if "cute" in v.algo
    )
    assert (plain.tile.stages, crowded.tile.stages) == (5, 4)
    # The stages leave room for three output buffers for each of the two warpgroups.
    assert plain.smem.output_buffers == 3
    assert plain.smem.bytes == 5 * 320 * 128 + 2 * 3 * 64 * 32 * 2 + (2 * 5 + 1) * 8


def test_the_llm_spec_has_both_back_ends_and_ends_each_op_with_the_fallback():
    spec = read_spec(ROOT / "specs" / "llm.yaml")
    variants = plan(spec)
    for op, arch in product(spec.ops, (80, 90)):
        on_arch = [v for v in variants if v.function.name == op.name and v.target.arch == arch]
        assert on_arch[-1].algo.endswith("fallback")
        assert on_arch[-1].index == max(v.index for v in variants if v.function.name == op.name)
        assert any(parse_name(v.algo).backend == "cute" for v in on_arch) == (arch == 90)
        assert min(parse_name(v.algo).m for v in on_arch) <= 64
        assert max(parse_name(v.algo).m for v in on_arch) >= 128
        for shape in range(len(op.shapes)):
            assert sum(shape in v.promising for v in on_arch) == min(10, len(on_arch))


size = st.integers(1, 2**31 - 2**16) | st.integers(1, 5000)
WORKS = [recipe(tile, program(), 90).work for tile in all_tiles(program(), 90)]


@given(size, size, size | st.just(0), st.booleans())
def test_costs_are_finite_and_never_beat_the_hardware(m, n, k, static):
    table = costs(WORKS, 90, [(m, n, k, 1)], static)
    assert np.isfinite(table).all()
    assert table.min() > max(2 * m * n * k / 1100e6, n * k * 2 / 3.4e6 - 1, 0)


def test_the_model_sees_waves_and_the_epilogue():
    tile = parse_name("cute_128x256x64_s4_c1x1")
    work = recipe(tile, program(), 90).work
    full, one_more = costs(
        [work], 90, [(128 * 12, 256 * 11, 4096, 1), (128 * 12, 256 * 11 + 1, 4096, 1)], False
    )[0]
    assert one_more > 1.5 * full
    works = [work, replace(work, operations=30), replace(work, matrix_bytes=6)]
    plain, *fused = costs(works, 90, [(4096, 4096, 512, 1)], False)[:, 0]
    assert min(fused) > plain


@pytest.mark.parametrize("arch", [90, 100, 120])
def test_decode_on_tma_gets_a_tile_with_few_rows_to_fill(arch):
    tiles = FAMILIES["triton"].candidates(program(), arch)
    shapes = [Shape(m, n, 4096) for m, n in product((1, 16), (4096, 6144, 28672))]
    assert max(tiles[i].m for i in cost_table(tiles, program(), arch, shapes).argmin(axis=0)) <= 32


def test_aligned_experts_never_get_a_tile_for_unaligned_rows():
    sizes = product((8, 48, 1000), (512, 1536, 4608), (1024, 4096), (8, 128))
    shapes = [Shape(m, n, k, experts) for m, n, k, experts in sizes]
    for op in read_spec(ROOT / "specs" / "moe.yaml").ops:
        tiles = all_tiles(op.program, 90, ["cute"])
        cheapest = cost_table(tiles, op.program, 90, shapes).argmin(axis=0)
        assert not any(tiles[index].unaligned for index in cheapest), op.name


@pytest.mark.parametrize("rows", [256, 512])
def test_groups_that_fill_their_tiles_on_average_cost_as_much_as_slightly_larger_ones(rows):
    grouped = read_spec(ROOT / "specs" / "moe.yaml").ops[0].program
    shapes = [Shape(32 * group_rows, 4096, 7168, 32) for group_rows in (rows, rows + 1)]
    full, over = cost_table([parse_name("cute_128x256x64_s4_c2x1")], grouped, 90, shapes)[0]
    assert full == pytest.approx(over, rel=0.02)


def test_only_unsplit_hopper_tiles_without_a_reduction_share_their_bits():
    for steps in ((), ("row_sum",)):
        for tile in all_tiles(program(*steps), 90):
            shares = tile.backend == "cute" and tile.split_k == 1 and not steps
            assert bool(recipe(tile, program(*steps), 90).sum_order) == shares


def test_the_cache_key_follows_imports():
    code = recipe(parse_name("cute_128x128x64_s4_c1x1"), program(), 90).launches[0][0].module
    sources = {str(path.relative_to(ROOT / "aotgemm")) for path in sources_of(code)}
    assert {"kernels/hopper/device/ptx.py", "kernels/hopper/smem.py", "ir/operand.py"} <= sources
    assert not any("triton_gemm" in source for source in sources)
