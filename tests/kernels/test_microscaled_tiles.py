"""The instructions and resources of the tiles that use Blackwell's block-scaled tensor cores."""

import json
import re
from dataclasses import replace

import pytest
from microscaled_types import DTYPES
from support import B200, B300, GB10, OK, ROOT, RTX_5090, Call, nvidia_folder, run, write_spec

from aotgemm.builder.build import build
from aotgemm.formats.manifest import read_manifest
from aotgemm.ir.archs import ARCHS
from aotgemm.kernels.families import parse_name
from aotgemm.kernels.triton_gemm import geometry, microscaled
from aotgemm.kernels.triton_gemm.space import candidates, space
from aotgemm.spec.resolve import read_spec

DEFAULTS = "tests/specs/microscaled_defaults.yaml"
CARDS = {100: B200, 103: B300, 120: RTX_5090, 121: GB10}
FP8 = {"name": "fp8", "a": "e4m3", "w": "e4m3", "d": "bf16", "scaling": "tensor"}

# The tensor cores' instruction for each type of A, as cuobjdump spells it. HMMA is an emulation.
_WITH_MMA_SYNC = {
    "nvfp4": "OMMA.SF.16864.F32.E2M1.E2M1.UE4M3.4X",
    "mxfp4": "OMMA.SF.16864.F32.E2M1.E2M1.E8",
    "mxfp8": "HMMA.16816.F32.BF16",
}
INSTRUCTIONS = {
    100: {"nvfp4": "UTCOMMA.4X", "mxfp4": "UTCOMMA", "mxfp8": "UTCQMMA"},
    103: {"nvfp4": "UTCOMMA.BLOCK16", "mxfp4": "UTCOMMA", "mxfp8": "UTCQMMA"},
    120: _WITH_MMA_SYNC,
    121: _WITH_MMA_SYNC,
}


def program_of(tmp_path, dtype, steps=()):
    keys = {"dtypes": json.dumps([dtype]), "epilogues": json.dumps({"e": steps})}
    return read_spec(write_spec(tmp_path, tiles=None, **keys)).ops[0].program


def cubins_of(folder, functions, arch):
    """Yields each function's name, each of its algos' names, the cubin's record and its SASS."""
    for function in functions:
        for algo in function.algos:
            for variant in algo.variants:
                if variant.arch == f"sm_{arch}":
                    (cubin,) = variant.cubins
                    tool = nvidia_folder() / "bin" / "cuobjdump"
                    sass = run(tool, "-sass", folder / "obj" / cubin.file).stdout
                    yield function.name, algo.name, cubin, sass


def mma_instructions(sass):
    return set(re.findall(r" (\w+MMA(?:\.\w+)*) ", sass))


@pytest.mark.slow
@pytest.mark.parametrize("arch", CARDS)
def test_default_tiles_are_native_fit_and_do_not_spill(built, arch):
    """The build itself fails if a kernel needs more tensor memory than an SM has."""
    folder = built(DEFAULTS)
    manifest = read_manifest(folder)
    programs = {op.name: op.program for op in manifest.ops}
    checked = 0
    for op, algo, cubin, sass in cubins_of(folder, manifest.ops, arch):
        assert mma_instructions(sass) == {INSTRUCTIONS[arch][op.rpartition("_")[2]]}, cubin.file
        assert cubin.stack_bytes == 0, cubin.file
        if not parse_name(algo).fallback:
            assert "LDG.E.U8" not in sass, f"{cubin.file} reads a factor byte by byte"
        estimate = geometry.shared_bytes(parse_name(algo), programs[op], arch)
        assert cubin.shared_bytes <= estimate <= ARCHS[arch].shared_bytes, cubin.file
        checked += 1
    assert checked >= 4 * len(DTYPES)
    for *_, cubin, _ in cubins_of(folder, manifest.helpers, arch):
        assert cubin.stack_bytes == 0, cubin.file


@pytest.mark.slow
@pytest.mark.parametrize("arch", CARDS)
def test_auto_follows_the_shape(built, driver, arch):
    library = driver.open(built(DEFAULTS))
    for name in DTYPES:
        op = library.ops[f"defaults_linear_{name}"]
        tiles = []
        for m in (1, 8192):
            call = Call(op, m, 4096, 2880)  # gpt-oss's K, which ends inside a word of MX scales
            assert call.run(driver.stream(CARDS[arch])) == OK, call.error
            _, plan = call.query(driver.stream(CARDS[arch]))
            tiles.append(parse_name(op.algos[plan.algo_id].name))
        if microscaled.can_be_native(op.program, arch):
            assert tiles[0].m <= 32 < tiles[1].m
        assert not any(tile.fallback for tile in tiles)


def test_the_manuals_table_says_which_types_are_native(tmp_path):
    page = (ROOT / "docs/microscaling.md").read_text()
    header = re.search(r"^\| A by W \|(.*)\|$", page, re.M)[1].split("|")
    for name, dtype in DTYPES.items():
        label = f"{name} by {dtype['w']}".upper().replace("BY", "by")
        cells = re.search(rf"^\| {label} \|(.*)\|$", page, re.M)[1].split("|")
        program = program_of(tmp_path, dtype)
        for archs, cell in zip(header, cells, strict=True):
            for arch in map(int, re.findall(r"\d+", archs)):
                natives = {
                    microscaled.is_native(tile, program, arch) for tile in space(program, arch)
                }
                assert natives == {cell.strip() == "native"}


@pytest.mark.slow
def test_a_listed_tile_is_native_just_when_the_rule_says_so(tmp_path):
    tiles = [{"m": 64, "n": 128}, {"m": 128, "n": 16}, {"m": 8, "n": 128, "swap_ab": True}]
    keys = {"dtypes": json.dumps([DTYPES["nvfp4"]]), "tiles": json.dumps(tiles)}
    build(write_spec(tmp_path, archs="[sm_100]", fallback="false", **keys), tmp_path / "out")
    (op,) = read_manifest(tmp_path / "out").ops
    natives = []
    for _, algo, _, sass in cubins_of(tmp_path / "out", [op], 100):
        natives.append(mma_instructions(sass) == {INSTRUCTIONS[100]["nvfp4"]})
        assert microscaled.is_native(parse_name(algo), op.program, 100) == natives[-1]
    assert natives == [False, True, False]


@pytest.mark.parametrize("arch", [89, 90, 100, 103, 120, 121])
def test_only_tiles_all_has_unit_scales_and_only_where_fp8_has_half_rate(tmp_path, arch):
    program = program_of(tmp_path, FP8)
    tiles = space(program, arch)
    twins = [tile for tile in tiles if tile.unit_scales]
    assert bool(twins) == (arch in (120, 121))
    for twin in twins:
        assert parse_name(twin.name) == twin
        assert replace(twin, unit_scales=False) in tiles
    assert not any(tile.unit_scales for tile in candidates(program, arch))


@pytest.mark.slow
@pytest.mark.parametrize("arch", [120, 121])
def test_unit_scales_give_the_block_scaled_instruction(tmp_path, arch):
    blocks = FP8 | {"name": "blocks", "a": "e5m2", "scaling": "block"}
    tile = {"m": 128, "n": 128, "warps": 8, "stages": 3, "tma": True, "unit_scales": True}
    keys = {"dtypes": json.dumps([FP8, blocks]), "tiles": json.dumps([tile])}
    build(write_spec(tmp_path, archs=f"[{arch}]", fallback="false", **keys), tmp_path / "out")
    ops = read_manifest(tmp_path / "out").ops
    cubins = list(cubins_of(tmp_path / "out", ops, arch))
    assert [mma_instructions(sass) for *_, sass in cubins] == [
        {"QMMA.SF.16832.F32.E4M3.E4M3.E8"},
        {"QMMA.SF.16832.F32.E5M2.E4M3.E8"},
    ]
    assert [cubin.stack_bytes for _, _, cubin, _ in cubins] == [0, 0]
