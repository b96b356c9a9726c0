"""Builds and runs examples/any_model, and writes the lines of its list."""

import os
import subprocess
from dataclasses import replace
from unittest.mock import patch

from support import C_SOURCES, ROOT, STRICT, cuda_flags, run

EXAMPLE = ROOT / "examples" / "any_model"


def build_cut(folder):
    """Builds specs/any.yaml for sm_90, with only each op's fallback and the program's helpers."""
    # The GPU tests import this module on a machine that lacks the compilers.
    from aotgemm.builder.build import build
    from aotgemm.spec.resolve import read_spec

    path = ROOT / "specs" / "any.yaml"
    spec = read_spec(path)
    ops = [replace(op, archs=(90,), tiles=()) for op in spec.ops]
    helpers = [
        replace(helper, archs=(90,))
        for helper in spec.helpers
        if helper.kind in ("pack", "quantize", "convert")
    ]
    cut = replace(spec, ops=tuple(ops), helpers=tuple(helpers))
    with patch("aotgemm.builder.build.read_spec", return_value=cut):  # no spec can list no tiles
        build(path, folder)
    return folder


def compile_program(library, folder):
    """Links the program statically to the build in `library`, and returns the program's path."""
    program = folder / "any_model"
    sources = sorted(EXAMPLE.glob("*.c"))
    linked = (library / "lib" / "libany.a", "-ldl", "-lpthread")
    run("cc", *STRICT, f"-I{library}/include", *sources, *linked, "-o", program)
    return program


def compile_driver(folder):
    """Returns an environment in which the program finds a stand-in driver."""
    source = C_SOURCES / "standin_with_address_space.c"
    run("cc", *cuda_flags(), "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1", "-ldl")
    return os.environ | {"LD_LIBRARY_PATH": str(folder)}


def line(keyword, keys):
    """A key whose value is None is left out."""
    words = [f"{key}={value}" for key, value in keys.items() if value is not None]
    return " ".join([keyword, *words])


def run_list(program, folder, lines, environment=None):
    """Runs the program in `folder`, to which the list's paths are relative."""
    (folder / "list.txt").write_text("".join(f"{text}\n" for text in lines))
    command = [program, "list.txt"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def ops_found(done):
    """The name of the op that the program found for each product, without `any_`."""
    return [text.split()[1].removeprefix("any_").rstrip(",") for text in done.stdout.splitlines()]
