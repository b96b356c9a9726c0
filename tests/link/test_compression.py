"""A library embeds its kernels as compressed fatbins, which the driver unpacks."""

import shutil

import pytest
from support import (
    A100,
    H100,
    NOT_SUPPORTED,
    OK,
    RTX_5090,
    Call,
    aotgemm,
    nvidia_folder,
    run,
    write_spec,
)

from aotgemm.builder.build import build
from aotgemm.errors import AotgemmError
from aotgemm.link.fatbin import fatbin_of
from aotgemm.link.library import link

COMPRESSIONS = ("none", "default", "smallest")
A10 = 2  # the stand-in driver's context on an sm_86
CUOBJDUMP = nvidia_folder() / "bin" / "cuobjdump"


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """The folder of one small library for each compression."""
    folder = tmp_path_factory.mktemp("compression")
    for compression in COMPRESSIONS:
        keys = {"archs": "[80, 90]", "ptx": "true", "fallback": "false"}
        build(write_spec(folder, compression=compression, **keys), folder / compression)
    return {compression: folder / compression for compression in COMPRESSIONS}


def call_on(driver, folder):
    return Call(driver.open(folder).ops["t_linear_bf16"])


def test_each_compression_makes_the_library_smaller_and_nothing_else_changes(builds):
    none, default, smallest = [(builds[name] / "lib/libt.a").stat().st_size for name in builds]
    assert none > default > smallest
    for name in ("manifest.json", "include/t.h"):
        assert len({(folder / name).read_bytes() for folder in builds.values()}) == 1
    assert not list(builds["none"].glob("obj/*.fatbin"))


@pytest.mark.parametrize("compression", ["default", "smallest"])
@pytest.mark.parametrize(
    ("context", "arch", "label"), [(A100, 80, "sm_80"), (A10, 80, "sm_80"), (H100, 90, "sm_90a")]
)
def test_the_driver_and_cuobjdump_both_unpack_the_cubin(
    builds, driver, tmp_path, compression, context, arch, label
):
    (cubin,) = builds[compression].glob(f"obj/*.sm_{arch}.cubin")
    assert call_on(driver, builds[compression]).run(driver.stream(context)) == OK
    assert driver.unpacked_image() == cubin.read_bytes()

    run(CUOBJDUMP, "-xelf", "all", f"{cubin}.fatbin", cwd=tmp_path)
    (extracted,) = tmp_path.glob(f"*.{label}.cubin")
    assert extracted.read_bytes() == cubin.read_bytes()


@pytest.mark.parametrize("compression", ["default", "smallest"])
def test_ptx_loses_only_comments_and_spaces(builds, driver, compression):
    def words(text):
        return [word for line in text.splitlines() for word in line.partition("//")[0].split()]

    (ptx,) = builds[compression].glob("obj/*.ptx")
    assert call_on(driver, builds[compression]).run(driver.stream(RTX_5090)) == OK
    assert words(driver.unpacked_image().decode().rstrip("\0")) == words(ptx.read_text())


@pytest.mark.parametrize(
    ("compression", "version"), [("none", 12000), ("default", 12000), ("smallest", 12040)]
)
def test_the_oldest_driver_loads_it(builds, driver, compression, version):
    driver.c.standin_set_version(version)
    call = call_on(driver, builds[compression])
    for context in (A100, H100, RTX_5090):
        assert call.run(driver.stream(context)) == OK, call.error


def test_the_default_gives_blackwell_alone_the_smallest_fatbins(tmp_path):
    """No driver that is too old to unpack them supports Blackwell."""
    for compression in ("default", "smallest"):
        keys = {"archs": "[90, 100, 120]", "fallback": "false"}
        build(write_spec(tmp_path, compression=compression, **keys), tmp_path / compression)

    def is_the_smallest(arch):
        default, smallest = sorted(tmp_path.glob(f"*/obj/*.sm_{arch}.cubin.fatbin"))
        return default.read_bytes() == smallest.read_bytes()

    assert [is_the_smallest(arch) for arch in (90, 100, 120)] == [False, True, True]


def test_smallest_refuses_a_driver_that_cannot_unpack_it(builds, driver):
    driver.c.standin_set_version(12030)
    call = call_on(driver, builds["smallest"])
    for context in (H100, RTX_5090):
        assert call.run(driver.stream(context)) == NOT_SUPPORTED
        assert "needs a driver for CUDA 12.4, and this one is for 12.3" in call.error
    assert driver.calls("cuLibraryLoadData") == 0


def test_linking_again_gives_the_same_bytes(builds, tmp_path):
    shutil.copytree(
        builds["smallest"] / "obj", tmp_path / "obj", ignore=shutil.ignore_patterns("*.fatbin")
    )
    link(tmp_path, "smallest")
    library = "lib/libt.so"
    assert (tmp_path / library).read_bytes() == (builds["smallest"] / library).read_bytes()


def test_the_command_link_compresses_too(builds, tmp_path):
    headers = list(builds["none"].glob("obj/*.h"))
    assert aotgemm("link", *headers, "-o", "default", cwd=tmp_path)[0] == 0
    assert aotgemm("link", *headers, "-o", "none", "--compression=none", cwd=tmp_path)[0] == 0
    assert (tmp_path / "default.c").stat().st_size < (tmp_path / "none.c").stat().st_size


def test_a_cubin_for_another_architecture_is_refused(builds):
    (cubin,) = builds["none"].glob("obj/*.sm_90.cubin")
    with pytest.raises(AotgemmError, match=r"k\.cubin: nvFatbin cannot compress it"):
        fatbin_of(cubin.read_bytes(), 80, [], "k.cubin")
