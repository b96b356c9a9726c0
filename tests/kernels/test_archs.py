"""Each architecture's default cubins: as NVIDIA's own tool sees them, and launched."""

import re

import pytest
from support import (
    A100,
    B200,
    B300,
    GB10,
    L40S,
    OK,
    RTX_5090,
    SM_86,
    Call,
    nvidia_folder,
    run,
    write_spec,
)

from aotgemm.builder.build import build
from aotgemm.formats.manifest import read_manifest
from aotgemm.ir.archs import ARCHS
from aotgemm.kernels.families import parse_name
from aotgemm.plan.auto import all_tiles
from aotgemm.spec.resolve import read_spec

CARDS = {80: A100, 86: SM_86, 89: L40S, 100: B200, 103: B300, 120: RTX_5090, 121: GB10}
SHARED_BYTES = {80: 166912, 100: 232448, 103: 232448}  # the others have 101376


def instruction(dtype, arch, tile):
    """The tensor-core instruction of a tile. tcgen05 needs 64 rows."""
    letter = "Q" if dtype == "fp8" else "H"
    if arch in (100, 103):
        return f"UTC{letter}MMA" if (tile.n if tile.swap_ab else tile.m) >= 64 else "HMMA"
    return f"{letter}MMA"


@pytest.mark.parametrize("arch", CARDS)
@pytest.mark.slow
def test_default_tiles_use_the_best_instructions_and_do_not_spill(built, arch):
    folder = built("tests/specs/archs.yaml")
    seen = set()
    cubins = [
        (op.name.rpartition("_")[2], parse_name(algo.name), cubin)
        for op in read_manifest(folder).ops
        for algo in op.algos
        for variant in algo.variants
        for cubin in variant.cubins
        if variant.arch == f"sm_{arch}"
    ]
    for dtype, tile, cubin in cubins:
        tool = nvidia_folder() / "bin" / "cuobjdump"
        dump = run(tool, "-elf", "-sass", folder / "obj" / cubin.file).stdout
        opcodes = set(re.findall(r" ([A-Z0-9]+)[ .;]", dump))
        assert set(re.findall(r"code for sm_(\d+)", dump)) == {str(arch)}
        assert re.search(r"toolkit=12\.?9|release 12\.9", dump)
        mma_opcodes = {opcode for opcode in opcodes if opcode.endswith("MMA")} - {"MMA"}
        assert mma_opcodes == {instruction(dtype, arch, tile)}
        assert opcodes & {"UTMALDG", "LDGSTS"} == {"UTMALDG" if arch >= 100 else "LDGSTS"}
        assert not opcodes & {"STL", "LDL"}, cubin.file
        assert cubin.stack_bytes == 0
        assert cubin.shared_bytes <= SHARED_BYTES.get(arch, 101376)
        if arch >= 100 and tile.m * tile.n >= 128 * 128 and tile.split_k == 1 and dtype == "bf16":
            assert cubin.threads > 32 * tile.warps  # The extra warps only load.
        seen |= opcodes
    assert len({(tile.m, tile.n) for _, tile, _ in cubins}) >= 4
    assert ("LDTM" in seen) == (arch in (100, 103))
    if arch != 80:  # The cubins for sm_80 also serve GPUs with less shared memory.
        assert (max(cubin.shared_bytes for *_, cubin in cubins) > 101376) == (arch in SHARED_BYTES)


@pytest.mark.parametrize("arch", CARDS)
@pytest.mark.slow
def test_every_default_tile_launches_on_its_own_gpu(built, driver, arch):
    stream = driver.stream(CARDS[arch])
    launched = 0
    for op in driver.open(built("tests/specs/archs.yaml")).ops.values():
        call = Call(op, 3000, 4096, 1024)
        call.give_workspace(1 << 40)
        for algo in op.algos:
            if arch not in algo.archs:
                continue
            assert call.run(stream, algo.id) == OK, call.error
            tile = parse_name(algo.name)
            launch = driver.launch()
            tiles = -(-3000 // tile.m) * (4096 * len(op.program.weights) // tile.n) * tile.split_k
            assert (launch.arch, launch.overlaps) == (arch, arch >= 100)
            assert launch.blocks == tiles or (tile.tma and launch.blocks <= 170)
            if tile.tma:
                assert [driver.tensor_map(index).box_rows for index in (0, 5)] == [tile.m, tile.n]
            launched += 1
    assert launched >= 4


@pytest.mark.parametrize("arch", CARDS)
@pytest.mark.slow
def test_auto_follows_the_shape_everywhere(built, driver, arch):
    op = driver.open(built("tests/specs/archs.yaml")).ops["archs_linear_bf16"]
    rows = []
    for m in (1, 8192):
        status, plan = Call(op, m, 4096, 4096).query(driver.stream(CARDS[arch]))
        assert status == OK
        rows.append(parse_name(op.algos[plan.algo_id].name).m)
    assert rows[0] <= 64 <= rows[1]


@pytest.mark.parametrize(
    ("version", "n", "cleared"),
    [(12090, 64, True), (13030, 64, True), (13030, 4096, False), (13040, 64, False)],
)
@pytest.mark.slow
def test_a_small_tensors_map_is_mended_on_blackwell(built, driver, version, n, cleared):
    driver.c.standin_set_version(version)
    call = Call(driver.open(built("tests/specs/archs.yaml")).ops["archs_linear_bf16"], 8, n, 256)
    assert call.run(driver.stream(B200)) == OK
    assert (driver.args()[5][10] & 0x20 == 0) == cleared


def test_tma_rounds_the_factors_of_tf32_and_nothing_else(driver, tmp_path):
    keys = {"tiles": "[{backend: cute, m: 64, n: 64}]", "epilogues": "{r: [residual]}"}
    build(write_spec(tmp_path, dtypes="tf32", fallback="false", **keys), tmp_path / "in" / "tf32")
    (op,) = driver.open(tmp_path / "in" / "tf32").ops.values()
    call = Call(op, 64, 64, 64)
    assert call.run(driver.stream()) == OK
    launch = driver.launch()
    maps = [driver.tensor_map(i) for i in range(launch.arg_count) if launch.arg_sizes[i] == 128]
    rounded = {tensor_map.data for tensor_map in maps if tensor_map.rounds}
    assert rounded == {
        int(driver.ffi.cast("uintptr_t", x.data)) for x in (call.problem.a, call.problem.w)
    }
    assert len({tensor_map.data for tensor_map in maps if tensor_map.data}) == 4


def test_split_k_compiles_for_each_type_of_sums(tmp_path):
    dtypes = "[{name: half, a: fp16, w: fp16, acc: fp16}, int8, fp32]"
    keys = {"dtypes": dtypes, "tiles": "[{m: 16, n: 16, split_k: 2}]", "fallback": "false"}
    build(write_spec(tmp_path, archs=80, **keys), tmp_path / "out")
    assert [len(op.algos) for op in read_manifest(tmp_path / "out").ops] == [1, 1, 1]


@pytest.mark.parametrize("steps", ["[]", "[gather]"])
def test_a_deep_fp8_tile_loads_as_much_of_k_as_it_multiplies(tmp_path, steps):
    """With tensor memory the sums are not promoted, but a tensor map still loads 128 of K at once.
    The kernel asserts that it steps through K by just that much, so a mismatch fails the build."""
    spec = write_spec(
        tmp_path,
        archs="[sm_100]",
        batching="grouped" if "gather" in steps else "none",
        dtypes="[{name: fp8, a: e4m3, w: e4m3, d: bf16, scaling: row}]",
        epilogues=f"{{linear: {steps}}}",
        tiles="[{m: 16, n: 64, k: 256, stages: 2, swap_ab: true, tma: true}]",
        fallback="false",
    )
    build(spec, tmp_path / "out")
    (op,) = read_manifest(tmp_path / "out").ops
    assert [parse_name(algo.name).k for algo in op.algos] == [256]


def test_default_tiles_leave_room_for_the_scales_of_packed_bytes(tmp_path):
    """These weights take 9 bits each. Five stages of 32x128x128 would fit if they took 8."""
    dtypes = "[{name: w8, a: bf16, w: int8, group_size: 32, zero_points: true}]"
    (op,) = read_spec(write_spec(tmp_path, archs="[sm_89]", dtypes=dtypes, tiles=None)).ops
    tiles = all_tiles(op.program, 89)
    assert any((tile.m, tile.n, tile.k) == (32, 128, 128) for tile in tiles)
    for tile in tiles:
        stage_bytes = tile.k * (2 * tile.m + tile.n * 9 // 8)
        assert (tile.stages - 1) * stage_bytes <= ARCHS[89].shared_bytes, tile.name
