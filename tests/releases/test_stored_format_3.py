"""Objects of format 3 open and run, and those of earlier formats are migrated to the same records.

stored/3/obj and stored/2/families hold the same variants, one of each family, in the two formats.
"""

import json
import re
import shutil
import struct
from dataclasses import fields

import pytest
from support import OK, ROOT, Call

from aotgemm.errors import InputError
from aotgemm.formats.directives import read_header
from aotgemm.formats.work import Work
from aotgemm.kernels.families import WORK_CLASSES
from aotgemm.link.command import link_sources
from aotgemm.link.library import link

STORED = ROOT / "tests" / "stored"
OBJECTS = {"2": STORED / "2" / "families", "3": STORED / "3" / "obj"}
HOPPER = "third_linear_bf16.cute_32x64x64_s2_c4x2_w4_swap_flex.sm_90.h"
TRITON = "third_linear_bf16.triton_16x16x32_s2_w1_k2_direct_tma.sm_90.h"

# Each field of format 2's `work` that a family's cost functions read, and what it is called now.
HOPPER_DETAILS = {
    "pingpong": "pingpong",
    "realigns": "unaligned",
    "split_async": "exchanges_async",
    "warps_share_k": "warpgroups_share_k",
    "skips_empty_rows": "skips_empty_rows",
    "promotes": "promotions",
    "scales": "scale_reads",
    "sub_cols": "sub_tile_cols",
    "waiting_stores": "waiting_stores",
}
TRITON_DETAILS = {
    "tma": "tma",
    "warp_mma": "warp_mma",
    "scalar": "scalar_fmas",
    "promotes": "promotes",
}


def with_work(header, folder, **changes):
    """Writes a copy of a header into `folder`, with some values of its `work` changed."""
    text = header.read_text()
    old_json = re.search(r"aotgemm-linker: variant (.*)", text)[1]
    variant = json.loads(old_json)
    variant["work"] |= changes
    (folder / header.name).write_text(text.replace(old_json, json.dumps(variant)))
    return folder / header.name


@pytest.mark.parametrize("name", [HOPPER, TRITON])
def test_format_2_is_migrated_to_what_format_3_says(name):
    for version, folder in OBJECTS.items():
        assert f"aotgemm-linker: format {version}\n" in (folder / name).read_text()
    old, new = (read_header(folder / name) for folder in OBJECTS.values())
    assert (old.function, old.variant) == (new.function, new.variant)


@pytest.mark.parametrize(
    ("name", "renames"),
    [(HOPPER, HOPPER_DETAILS), (TRITON, TRITON_DETAILS)],
    ids=["cute", "triton"],
)
def test_each_of_a_familys_values_reaches_its_field(tmp_path, name, renames):
    values = {old_key: number for number, old_key in enumerate(renames, start=1)}
    work = read_header(with_work(OBJECTS["2"] / name, tmp_path, **values)).variant.work
    assert work.details == {renames[old_key]: number for old_key, number in values.items()}
    assert work.details.keys() <= set(WORK_CLASSES[work.family].field_names())


def test_each_shared_value_reaches_its_field(tmp_path):
    renamed = {"passes": 3, "row_bytes": 80, "converts": 15}
    flags = [field.name for field in fields(Work) if field.type is bool]
    header = with_work(OBJECTS["2"] / TRITON, tmp_path, **renamed, **dict.fromkeys(flags, 1))
    work = read_header(header).variant.work
    assert (work.mma_passes, work.stored_chunk_bytes, work.conversion_instructions) == (3, 80, 15)
    assert [getattr(work, flag) for flag in flags] == [True] * 6


def test_a_triton_split_of_format_1_has_a_second_launch(tmp_path):
    (header,) = STORED.glob("1/*.h")
    work = read_header(with_work(header, tmp_path, split_k=4)).variant.work
    assert (work.family, work.details) == ("triton", {"sums_in_second_launch": 1})


@pytest.mark.parametrize("version", OBJECTS)
def test_the_objects_launch(driver, tmp_path, version):
    shutil.copytree(OBJECTS[version], tmp_path / "obj")
    link(tmp_path)
    call = Call(driver.open(tmp_path).ops["third_linear_bf16"], 60, 56 * 128, 512)

    # With tiles of 16 rows, one cluster covers M, and all 56 clusters run in one wave.
    assert call.run(driver.stream(), call.algo("flex")) == OK
    assert driver.args()[11] == struct.pack("i", 16)
    assert driver.launch().blocks == 56 * 8
    # Two CTAs share the rows of A. W's box does not depend on the call.
    assert [driver.tensor_map(index).box_rows for index in (0, 2)] == [8, 16]

    call.give_workspace(1 << 30)
    assert call.run(driver.stream(), call.algo("tma")) == OK
    assert driver.launch().blocks == 4 * 448 * 2


@pytest.mark.parametrize(
    ("version", "changes", "message"),
    [
        ("3", {"family": "x}; int y"}, "work: the kernel family 'x}; int y' needs a newer aotgemm"),
        ("3", {"details": {"tma": 1}}, "work: the detail 'tma' needs a newer aotgemm"),
        ("3", {"details": {"pingpong": -1}}, "work.details.pingpong: -1 is out of range"),
        ("3", {"details": {"pingpong": "exit(1)"}}, "work.details.pingpong: Input should be"),
        ("3", {"m_step": 0}, "work: min_m needs an m_step"),
        ("2", {"cluster_n": 0}, "work: none of m, n, k"),
        ("2", {"scales": [1]}, "work.details.scale_reads: Input should be"),
    ],
)
def test_a_bad_work_is_named_with_its_line(tmp_path, version, changes, message):
    header = with_work(OBJECTS[version] / HOPPER, tmp_path, **changes)
    with pytest.raises(InputError) as caught:
        link_sources([header], tmp_path / "linked")
    assert str(caught.value).startswith(f"{header}:5: {message}")


PACKER = STORED / "3" / "packer" / "third_pack_w4.triton_16x128.sm_90.h"


def test_a_packer_says_what_it_reads(driver, tmp_path):
    shutil.copytree(PACKER.parent, tmp_path / "obj")
    link(tmp_path)
    assert read_header(PACKER).function.checkpoints == (1, 2, 3, 4, 5, 9, 15, 10)
    assert hasattr(driver.open(tmp_path).c, "third_pack_sorted_w4")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"checkpoints":[1,', '"checkpoints":[6,', "checkpoints: they have to be some of those"),
        ('"checkpoints":[1,', '"checkpoints":[99,', "checkpoints.0: Input should be"),
        ('"third_pack_sorted_w4"', '"x(); int y"', "sorted_name: String should match"),
        ('"order"', '"other"', "sorted_name: this pack helper takes no order"),
    ],
)
def test_a_bad_packer_is_named_with_its_line(tmp_path, old, new, message):
    header = tmp_path / PACKER.name
    header.write_text(PACKER.read_text().replace(old, new))
    with pytest.raises(InputError) as caught:
        read_header(header)
    assert str(caught.value).startswith(f"{header}:4: {message}")
