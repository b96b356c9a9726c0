"""Builds a kernel with Triton's compiler and ours, and links each with both linkers."""

import shutil
import sys
from itertools import product

from support import ROOT, nvidia_folder, run

COMPILERS = {
    "stock": [ROOT / "tests" / "support" / "stock_compile.py"],
    "ours": ["-m", "aotgemm", "compile", "-t", "cuda:90:32"],
}
LINKERS = {"stock": ["-m", "triton.tools.link"], "ours": ["-m", "aotgemm", "link"]}
VARIANTS = ("*fp32:16, *fp32:16, *fp32:16, i32:16, i32", "*fp32, *fp32, *fp32, i32, i32")


def prepare(folder):
    shutil.rmtree(folder, ignore_errors=True)
    for name, compiler in COMPILERS.items():
        (folder / name).mkdir(parents=True)
        for signature, block in product(VARIANTS, (128, 512)):
            options = ("-n", "add", "-s", f"{signature}, {block}", "-o", folder / name / "add")
            grid = ("-g", f"(n + {block - 1}) / {block}, 1, 1")
            run(sys.executable, *compiler, ROOT / "tests" / "user_kernels.py", *options, *grid)
        for linked_by, linker in LINKERS.items():
            (folder / name / linked_by).mkdir()
            headers = sorted((folder / name).glob("*.h"))
            run(sys.executable, *linker, *headers, "-o", folder / name / linked_by / "kernels")
    shutil.copy(nvidia_folder() / "include" / "cuda.h", folder)
