"""The Triton GEMMs that look weights up as e4m3 read no register that their PTX never writes.

LLVM uses such a register where it knows that the value does not matter. But ptxas 12.9 has computed
wrong weights from a prmt that had one, and only a GPU shows that in the results.
"""

import importlib
import re

import fp8_weights
import pytest
from support import write_spec

from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec

REGISTER = re.compile(r"%(?:p|rs|r|rd)\d+")
# An instruction writes its first operand, which can be a list in braces. An address is only read.
DESTINATION = re.compile(r"\b[a-z][\w.:]*[ \t]+(\{[^}]*\}|%[\w|%]+)")


def unwritten_registers(ptx):
    code = re.sub(r"//.*", "", ptx)
    written = REGISTER.findall(" ".join(DESTINATION.findall(code)))
    return set(REGISTER.findall(code)) - set(written)


def test_the_scan_finds_unwritten_registers():
    ptx = """
        ld.global.v2.b16 {%rs1, %rs2}, [%rd1];
        mov.b32 %r1, {%rs1, %rs3};
        @%p1 prmt.b32 %r2, %r1, %r3, 0x3340U;  // mov.b32 %r3, 0;
        st.global.b32 [%rd2], %r2;
    """
    assert unwritten_registers(ptx) == {"%rd1", "%rs3", "%p1", "%r3", "%rd2"}


@pytest.mark.parametrize("weights", ["int4", "mxfp4"])
def test_the_fallback_on_hopper_has_none(tmp_path, monkeypatch, weights):
    dtypes = str([fp8_weights.IDENTITY_DTYPES[weights]])
    variants = plan(read_spec(write_spec(tmp_path, archs="[sm_90]", dtypes=dtypes)))
    (fallback,) = (variant for variant in variants if variant.algo.endswith("fallback"))
    job, _launch = fallback.recipe.launches[0]

    # A compiled job keeps its PTX only for sm_80, but Triton's own cache always has it.
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    importlib.import_module(job.module).compile_job(job)
    (ptx_file,) = tmp_path.glob("triton/*/*.ptx")
    ptx = ptx_file.read_text()
    assert "prmt" in ptx
    assert unwritten_registers(ptx) == set()
