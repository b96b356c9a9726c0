"""No cubin disturbs the registers of a running wgmma."""

import pytest
from support import NOT_SUPPORTED, OK, ROOT

from aotgemm import AotgemmWarning
from aotgemm.builder.build import build
from aotgemm.compile import pool, sass
from aotgemm.compile.sass import disassemble, has_register_wgmma, hazards, hazards_in
from aotgemm.errors import AotgemmError
from aotgemm.user_kernels.job import UserKernelJob, compile_user_kernels

WGMMA = "HGMMA.64x64x16.F32.BF16 R24, R8, gdesc[UR4], R24"
LAST = f"{WGMMA}, gsb0"
OTHER_GROUP = "HGMMA.64x64x16.F32.BF16 R24, R16, gdesc[UR4], R24, gsb0"


def wait(running):
    return f"WARPGROUP.DEPBAR.LE gsb0, {running:#x}"


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        ([LAST, "MOV R11, RZ"], [1]),
        ([LAST, "MOV R12, R8", "STS [R9], R8"], []),
        ([LAST, "LDS.128 R4, [R0]", "IMAD.WIDE R6, R0, R1, R2", "LDSM.16.M88.4 R6, [R0]"], [3]),
        ([LAST, wait(0), "MOV R8, RZ"], []),
        ([LAST, wait(1), "MOV R8, RZ"], [2]),
        ([WGMMA, wait(0), "MOV R8, RZ"], [2]),  # its group has not ended
        ([LAST, OTHER_GROUP, wait(1), "MOV R8, RZ", "MOV R16, RZ"], [4]),
        ([".L_x_0:", "MOV R9, RZ", LAST, wait(1), "@P0 BRA `(.L_x_0)"], [1]),
        ([".L_x_0:", "MOV R9, RZ", LAST, wait(0), "@P0 BRA `(.L_x_0)"], []),
        ([LAST, "@P0 BRA `(.L_x_0)", wait(0), ".L_x_0:", "MOV R9, RZ"], [4]),
        (["HGMMA.64x64x16.F32.BF16 R24, gdesc[UR4], R24, gsb0", "MOV R8, RZ"], []),
        ([LAST, "FADD R0, R55, R1", "FADD R0, R56, R1", "MOV R24, RZ"], [1, 3]),
        ([LAST, OTHER_GROUP, wait(1), "STS [R0], R24", wait(0), "STS [R0], R24"], [3]),
    ],
)
def test_the_rule(lines, found):
    listing = "".join(
        f"{line}\n" if line.endswith(":") else f"    /*{index:04x}*/  {line} ;\n"
        for index, line in enumerate([*lines, "EXIT"])
    )
    assert hazards_in(listing) == found


@pytest.mark.parametrize(
    ("dtype", "opcode"), [("bfloat16", "HGMMA"), ("int8", "IGMMA"), ("float8e4nv", "QGMMA")]
)
def test_every_kind_of_wgmma_is_looked_at(tmp_path, dtype, opcode):
    (tmp_path / "k.py").write_text(f"""
import triton, triton.language as tl
@triton.jit
def k(x, out):
    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    w = tl.load(x + at).to(tl.{dtype}).T
    tl.store(out + at, tl.dot(tl.dot(w, w).to(tl.float32).to(tl.{dtype}), w))
""")
    job = UserKernelJob(tmp_path / "k.py", "k", ("*fp32:16", "*fp32:16"), (), 4, 1, 90)
    cubin = compile_user_kernels({job: "k"}, 1)[job].cubin
    code, _ = sass._parse(disassemble(cubin))
    assert any(
        instruction.opcode == opcode and instruction.operands[1].startswith("R")
        for instruction in code
    )
    assert has_register_wgmma(cubin)


def test_a_users_kernel_gets_the_newer_assembler_and_needs_its_driver(driver, tmp_path):
    with pytest.warns(AotgemmWarning, match=r"own_int8_product .* needs a driver for CUDA 13"):
        build(ROOT / "tests" / "gpu" / "own.yaml", tmp_path / "out" / "own")
    (cubin,) = (path.read_bytes() for path in tmp_path.glob("out/own/obj/*int8_product*.cubin"))
    assert has_register_wgmma(cubin)
    assert hazards(cubin) == []
    library = driver.open(tmp_path / "out" / "own")
    stream = driver.stream()
    pointer = library.ffi.cast("void *", 256)
    status = library.c.own_int8_product_default(stream, pointer, pointer, pointer, 64)
    assert status == NOT_SUPPORTED
    assert "needs a driver for CUDA 13.0, and this one is for 12.9" in library.last_error()
    assert library.c.own_count_up_default(stream, pointer, 5) == OK


def test_a_cubin_with_the_hazard_fails_the_build(tmp_path, monkeypatch):
    """Here the second try is made with the same assembler, as our own kernels have no other."""
    script = (
        "from aotgemm.user_kernels import compiler as c; from aotgemm.compile import worker;"
        "first = c.compile_source; c.compile_source = lambda *a, **_: first(*a); worker.main()"
    )
    monkeypatch.setattr(pool, "WORKER_COMMAND", (pool.WORKER_COMMAND[0], "-c", script))
    with pytest.raises(AotgemmError, match=r"own_int8_product .*registers that a running wgmma"):
        build(ROOT / "tests" / "gpu" / "own.yaml", tmp_path)
