"""The structs and tables that the C runtime shares with Python say the same on both sides."""

import re
from dataclasses import fields

import pytest
from support import ROOT, run

from aotgemm.formats.launch import ARG_LAYOUTS
from aotgemm.formats.work import Work
from aotgemm.ir.archs import GPU_ARCHS
from aotgemm.kernels.families import WORK_CLASSES
from aotgemm.link.filters import work_initialisers
from aotgemm.plan.cost import work_row

RUNTIME = ROOT / "templates" / "runtime"


def printed_by(statements, folder):
    """Runs C statements that can use the runtime's types, and returns the lines that they print."""
    includes = '#include "base.h"\n#include "arch_table.c"\n'
    (folder / "main.c").write_text(f"{includes}int main(void) {{ {statements} }}")
    run("cc", f"-I{RUNTIME}", "main.c", cwd=folder)
    return run(folder / "a.out").stdout.splitlines()


@pytest.mark.parametrize("family", WORK_CLASSES)
def test_the_planner_and_the_linker_make_the_same_struct_of_a_work(tmp_path, family):
    """The linker fills it in by name and the planner by position. Each field has its own value."""
    shared = [field.name for field in fields(Work) if field.name not in ("family", "details")]
    detail_names = WORK_CLASSES[family].field_names()
    work = Work(
        **{name: number for number, name in enumerate(shared, start=100)},
        family=family,
        details={name: number for number, name in enumerate(detail_names, start=200)},
    )
    statements = f"""
        static aot_work work = {{{work_initialisers(work)}}};
        printf("%zu\\n", sizeof work.{family} / sizeof(int));
        for (size_t i = 0; i < sizeof work / sizeof(int); i++)
            printf("%d\\n", ((int *)&work)[i]);
    """
    detail_count, *values = map(int, printed_by(statements, tmp_path))
    assert detail_count == len(detail_names)
    assert tuple(values) == work_row(work)


def test_the_runtime_has_the_facts_of_every_architecture(tmp_path):
    statements = r"""
        for (size_t i = 0; i < sizeof aot_archs / sizeof *aot_archs; i++) {
            const aot_arch *arch = &aot_archs[i];
            printf("%d %d %d %d %d %d %d %g\n", arch->number, arch->runs_earlier_cubins,
                   arch->group_mma_rows, arch->fp32_lanes, arch->peak_operations,
                   arch->warp_mma_operations, arch->sms, arch->gigahertz);
        }
    """
    expected = []
    for number, arch in sorted(GPU_ARCHS.items()):
        rate_divisor = 2 if arch.is_geforce else 1
        row = (
            number,
            int(arch.runs_earlier_cubins),
            arch.group_mma_rows,
            arch.fp32_lanes,
            arch.peak_operations // rate_divisor,
            arch.warp_mma_operations // rate_divisor,
            arch.sms,
            arch.gigahertz,
        )
        expected.append(" ".join(map(str, row)))
    assert printed_by(statements, tmp_path) == expected


def test_the_runtime_has_every_kind_of_argument():
    kinds = re.findall(r"AOT_ARG_(\w+)", (RUNTIME / "tables.h").read_text())
    assert [kind.lower() for kind in kinds] == list(ARG_LAYOUTS)
