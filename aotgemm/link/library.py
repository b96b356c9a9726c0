"""Links the headers and cubins of a build into its header, C source, libraries and manifest."""

from collections.abc import Sequence
from pathlib import Path

from aotgemm.epilogue.program import FIRST_FIELD
from aotgemm.errors import InputError
from aotgemm.link.directives import Header, read_header
from aotgemm.link.manifest import manifest_text
from aotgemm.link.render import amalgamated, numbered, render
from aotgemm.link.tables import custom_tables, op_tables
from aotgemm.toolchain import C_FLAGS, ar, cc


def library_texts(
    headers: Sequence[Header], prefix: str = "", self_contained: bool = False
) -> tuple[str, str, str]:
    """The header, the C source and the manifest. Unless it is `self_contained`, the source takes
    the cubins and the manifest from the build's folder when it is compiled."""
    headers = _without_repeats(headers)
    name = f"{prefix}{headers[0].library}"
    ops = op_tables([(h.op, h.variant) for h in headers if h.op and h.variant], prefix)
    kernels = custom_tables([header.kernel for header in headers if header.kernel], prefix)
    manifest = manifest_text(name, ops, kernels)
    values = {"name": name, "ops": ops, "kernels": kernels}
    header = render("library.h.j2", **values)
    files = _image_files(headers)
    source = render(
        "library.c.j2",
        header=header,
        runtime=amalgamated("runtime/runtime.c"),
        first_field=FIRST_FIELD,
        images=numbered(files),
        contents=[manifest.encode(), *map(_read, files.values())] if self_contained else None,
        arg_lists=numbered(each.args for op in ops for v in op.variants for _, each in v.launches),
        **values,
    )
    return header, source, manifest


def _without_repeats(headers: Sequence[Header]) -> list[Header]:
    """Also makes sure that they all mean the same by each name."""
    firsts: dict[str, Header] = {}
    kept: dict[tuple[object, ...], Header] = {}
    for header in headers:
        name, meaning, variant = _identity(header)
        first = firsts.setdefault(name, header)
        if _identity(first)[1] != meaning:
            raise InputError(f"{header.path}:1: its {name} is another build's than {first.path}'s")
        kept.setdefault((name, *variant), header)
    return list(kept.values())


def _identity(header: Header) -> tuple[str, object, tuple[object, ...]]:
    """Its function's name, what that function is, and which of its variants this is."""
    if kernel := header.kernel:
        return kernel.name, kernel.parameters, (kernel.algo, kernel.arch)
    op, variant = header.op, header.variant
    assert op and variant
    return op.name, op, (variant.algo, variant.arch, variant.layout)


def _image_files(headers: Sequence[Header]) -> dict[str, Path]:
    files = {
        kernel.file: header.path.parent / kernel.file
        for header in headers
        if (variant := header.variant or header.kernel)
        for kernel in variant.kernels
    }
    return dict(sorted(files.items()))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; a header needs its cubins beside it") from None


def link(folder: Path) -> None:
    headers = [read_header(path) for path in sorted((folder / "obj").glob("*.h"))]
    name, (header, source, manifest) = headers[0].library, library_texts(headers)
    texts = {
        f"include/{name}.h": header,
        f"obj/{name}.c": source,
        "manifest.json": manifest,
        f"lib/pkgconfig/{name}.pc": render("library.pc.j2", name=name),
        f"lib/cmake/{name}/{name}Config.cmake": render("library.cmake.j2", name=name),
    }
    for path, text in texts.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    cc(*C_FLAGS, "-fvisibility=hidden", "-c", f"obj/{name}.c", "-o", f"{name}.o", cwd=folder)
    cc(
        *("-shared", f"{name}.o", "-o", f"lib/lib{name}.so", f"-Wl,-soname,lib{name}.so"),
        # Before glibc 2.34 these two are libraries of their own.
        *("-Wl,--as-needed", "-ldl", "-lpthread"),
        cwd=folder,
    )
    ar(f"lib/lib{name}.a", f"{name}.o", cwd=folder)
    (folder / f"{name}.o").unlink()
