"""Each architecture's cubins, as NVIDIA's own tool sees them."""

import json
import re

import pytest
from support import nvidia_folder, run


def instruction(dtype, arch, rows):
    """The tensor-core instruction of a tile. Hopper's and Blackwell's own need 64 rows."""
    letter = {"int8": "I", "fp8": "Q"}.get(dtype, "H")
    if rows >= 64 and arch in (90, 100, 103):
        return f"{letter}GMMA" if arch == 90 else f"UTC{letter}MMA"
    return "HMMA" if dtype == "fp8" and arch not in (89, 120) else f"{letter}MMA"


@pytest.mark.parametrize("arch", [80, 86, 89, 90, 100, 103, 120, 121])
def test_default_tiles_use_the_tensor_cores_and_do_not_spill(built, arch):
    folder, sizes = built("tests/archs.yaml"), set()
    variants = [
        (op["name"].rpartition("_")[2], algo["name"], variant)
        for op in json.loads((folder / "manifest.json").read_text())["ops"]
        for algo in op["algos"]
        for variant in algo["variants"]
        if variant["arch"] == f"sm_{arch}"
    ]
    for dtype, algo, variant in variants:
        rows, cols = map(int, re.findall(r"\d+", algo)[:2])
        sizes.add((rows, cols))
        for cubin in variant["cubins"]:
            path = folder / "obj" / cubin["file"]
            dump = run(nvidia_folder() / "bin" / "cuobjdump", "-elf", "-sass", path).stdout
            assert set(re.findall(r"code for sm_(\d+)", dump)) == {str(arch)}
            assert re.search(r"toolkit=12\.?9|release 12\.9", dump)
            wanted = {instruction(dtype, arch, rows)} if cubin["symbol"] == "gemm" else set()
            assert set(re.findall(r" ([A-Z]+MMA)\b", dump)) == wanted, path.name
            assert not re.search(r" (STL|LDL)\b", dump), path.name
            assert cubin["stack_bytes"] == 0
    assert len(sizes) >= 4
    assert arch not in (100, 103) or {(128, 128), (128, 256), (256, 128)} <= sizes
