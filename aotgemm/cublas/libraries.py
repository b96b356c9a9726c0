"""Links a built library into DIR/cublas: libcublas and libcublasLt, and the library to preload."""

from collections.abc import Sequence
from pathlib import Path

from aotgemm.cublas.services import find_services
from aotgemm.formats import call_log
from aotgemm.formats.manifest import Manifest, read_manifest
from aotgemm.link.render import amalgamated, render
from aotgemm.system.toolchain import C_FLAGS, TEMPLATES, cc

_SOURCES = "obj/cublas"


def link_cublas(folder: Path, versions: Sequence[int]) -> None:
    """The kernels go into libcublasLt, which libcublas calls, and into the library to preload."""
    manifest = read_manifest(folder)
    for own in (_SOURCES, "cublas"):
        (folder / own).mkdir()
    for name, text in _sources(manifest).items():
        (folder / _SOURCES / name).write_text(text)
    cc(*C_FLAGS, "-c", f"{_SOURCES}/services.c", "-o", "services.o", cwd=folder)
    kernels = ("services.o", f"lib/lib{manifest.name}.a")
    for version in versions:
        blas, lt, major = (
            f"libcublas.so.{version}",
            f"libcublasLt.so.{version}",
            f"-DBLAS_MAJOR={version}",
        )
        exports = f"{lt} {{ global: cublas*; aotgemm_blas_*; local: *; }};"
        _link(folder, lt, exports, ["cublasLt", "cublasLt_missing"], major, *kernels)
        exports = f"{blas} {{ global: cublas*; local: *; }};"
        beside = (f"cublas/{lt}", "-Wl,--enable-new-dtags,-rpath,$ORIGIN")
        _link(folder, blas, exports, ["cublas", "cublas_missing"], major, *beside)
    # With no version of its own, a symbol stands in for that of any version.
    exports = "{ global: cublas*; local: *; };"
    _link(folder, f"lib{manifest.name}_preload.so", exports, ["preload"], *kernels)
    (folder / "services.o").unlink()


def _sources(manifest: Manifest) -> dict[str, str]:
    def joined(*names: str) -> str:
        return "\n".join(amalgamated(f"cublas/{name}") for name in names)

    types = joined("api.h", "request.h")
    texts = {name: joined(name) for name in ("cublas.c", "cublasLt.c", "preload.c")}
    texts["services.c"] = render(
        "cublas/services.c.j2",
        name=manifest.name,
        services=find_services((op.name, op.program, op.layouts) for op in manifest.ops),
        solver=next((h.name for h in manifest.helpers if h.kind == "triangular_solve"), None),
        log_format=call_log.FORMAT,
        before=types,
        service_type=joined("service.h"),
        after=joined("telling.c", "describe.c", "serve.c"),
    )
    for library in ("cublas", "cublasLt"):
        _, names = (TEMPLATES / "cublas" / f"{library}.names").read_text().split("\n", 1)
        values = {"library": library, "names": names.split(), "before": types}
        texts[f"{library}_missing.c"] = render("cublas/missing.c.j2", **values)
    return texts


def _link(folder: Path, name: str, exports: str, sources: list[str], *others: str) -> None:
    script = folder / _SOURCES / f"{name}.map"
    script.write_text(exports + "\n")
    cc(
        *(*C_FLAGS, "-shared", *(f"{_SOURCES}/{each}.c" for each in sources), *others),
        *("-o", f"cublas/{name}", f"-Wl,-soname,{name}"),
        f"-Wl,--version-script={script.relative_to(folder)}",
        *("-Wl,-z,defs,-Bsymbolic,--as-needed", "-ldl", "-lpthread"),
        cwd=folder,
    )
