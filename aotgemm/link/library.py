"""Links the headers and cubins in a prefix's obj/ into its header, library and manifest."""

from pathlib import Path

from aotgemm.epilogue.program import FIRST_FIELD
from aotgemm.link.directives import read_header
from aotgemm.link.manifest import manifest_text
from aotgemm.link.render import render
from aotgemm.link.tables import numbered, op_tables
from aotgemm.toolchain import C_FLAGS, TEMPLATES, cc


def link(prefix: Path) -> None:
    headers = [read_header(path) for path in sorted((prefix / "obj").glob("*.h"))]
    name, ops = headers[0].op.library, op_tables(headers)
    source = render(
        "library.c.j2",
        name=name,
        ops=ops,
        first_field=FIRST_FIELD,
        images=numbered(kernel.file for op in ops for kernel in op.kernels),
        arg_lists=numbered(launch.args for h in headers for _, launch in h.variant.launches),
    )
    (prefix / "include").mkdir()
    (prefix / "lib").mkdir()
    (prefix / "include" / f"{name}.h").write_text(render("library.h.j2", name=name, ops=ops))
    (prefix / "manifest.json").write_text(manifest_text(name, ops))
    (prefix / "obj" / f"{name}.c").write_text(source)
    cc(
        *C_FLAGS,
        *("-fvisibility=hidden", "-shared", "-iquote", ".", "-iquote", TEMPLATES),
        *(f"obj/{name}.c", "-o", f"lib/lib{name}.so", f"-Wl,-soname,lib{name}.so"),
        # Before glibc 2.34 these two are libraries of their own.
        *("-Wl,--as-needed", "-ldl", "-lpthread"),
        cwd=prefix,
    )
