"""What a user stored in each format version still opens. The files in stored/ are never remade."""

import pytest
from support import C_SOURCES, ROOT, STRICT, aotgemm, run

from aotgemm.link.sources import link_sources
from aotgemm.plan.variants import plan
from aotgemm.spec.resolve import read_spec
from aotgemm.tuning import read_tuning

pytestmark = pytest.mark.parametrize("folder", [ROOT / "tests" / "stored" / "1"], ids=["1"])


def test_the_spec_and_the_tuning_file(folder):
    assert {v.tile.name for v in plan(read_spec(folder / "spec.yaml"))} == {"triton_16x16x16_s1_w1"}
    entries = read_tuning(folder / "tuning.jsonl")
    assert [(entry.batch, entry.layout) for entry in entries] == [(2, "mk_kn"), (1, "mk_nk")]


def test_the_manifest(folder):
    status, output = aotgemm("inspect", folder, cwd=folder)
    assert status == 0
    assert output.startswith("old_scaled_fp16(a: fp16, w: fp16, d: fp16, alpha: fp32)")


def test_the_objects(folder, standin_file, tmp_path):
    link_sources(list(folder.glob("*.h")), tmp_path / "old")
    (tmp_path / "main.c").write_text("""
        #include "old.h"
        #include "show.h"
        int main(void) {
            aotgemm_problem p = {sizeof p, 0, 40, 64, 64, 0, {(void *)16, 64, 1, 0},
                {(void *)32, 64, 1, 0}, {(void *)48, 64, 1, 0}, NULL, 0};
            show(old_scaled_fp16_default(standin_stream(0), &p, &(old_scaled_fp16_params){2}));
        }""")
    driver = (standin_file, f"-Wl,-rpath,{standin_file.parent}", "-ldl", "-lpthread")
    run("cc", *STRICT, f"-I{C_SOURCES}", "main.c", "old.c", *driver, cwd=tmp_path)
    assert run(tmp_path / "a.out").stdout == "0 sm_0 12,1,1:\n"
