"""Links a built library into DIR/cublas: libcublas and libcublasLt, and the library to preload."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from aotgemm.cublas.functions import (
    LIBRARIES,
    Library,
    cublas_functions,
    exported_names,
    preload_functions,
)
from aotgemm.cublas.services import find_services
from aotgemm.formats import call_log
from aotgemm.formats.manifest import Manifest, OpEntry, read_manifest
from aotgemm.kernels.families import parse_name
from aotgemm.link.render import amalgamated, render
from aotgemm.system.toolchain import C_FLAGS, SYSTEM_LIBRARIES, cc

_SOURCES = "obj/cublas"

# What libcublas calls in libcublasLt; see templates/cublas/request.h.
_SHARED_FUNCTIONS = [f"aotgemm_blas_{name}" for name in ("serve", "solve", "refuse", "reject")]

# The preload's symbol version for callers that ask for none.
_UNVERSIONED = "AOTGEMM_PRELOAD"


def link_cublas(folder: Path, versions: Sequence[int]) -> None:
    """Links the cuBLAS stand-in for each major version in `versions`, and the library to preload.

    The kernels go into libcublasLt, which libcublas calls, and into the library to preload.
    """
    manifest = read_manifest(folder)
    (folder / _SOURCES).mkdir()
    (folder / "cublas").mkdir()
    for name, text in _sources(manifest).items():
        (folder / _SOURCES / name).write_text(text)

    objects = []
    for name in ("ops", "services", "cublas_missing", "cublasLt_missing"):
        objects.append(f"{_SOURCES}/{name}.o")
        cc(*C_FLAGS, "-c", f"{_SOURCES}/{name}.c", "-o", objects[-1], cwd=folder)
    kernels = [f"{_SOURCES}/ops.o", f"{_SOURCES}/services.o", f"lib/lib{manifest.name}.a"]

    for major in versions:
        _link_stand_in(folder, major, kernels)
    for library in LIBRARIES:
        _link_plain_name(folder, library, max(versions))
    _link_preload(folder, f"lib{manifest.name}_preload.so", kernels)
    for path in objects:
        (folder / path).unlink()


def _joined(*names: str) -> str:
    return "\n".join(amalgamated(f"cublas/{name}") for name in names)


def _fallback_flags(op: OpEntry) -> list[bool]:
    """Returns whether each algo is a fallback, in the order of their ids."""
    return [parse_name(algo.name).is_fallback for algo in op.algos]


def _sources(manifest: Manifest) -> dict[str, str]:
    """Returns the text of each C file, by the file's name."""
    solvers = [helper.name for helper in manifest.helpers if helper.kind == "triangular_solve"]
    values = {
        "joined": _joined,
        "name": manifest.name,
        "services": find_services((op.name, op.program, op.layouts) for op in manifest.ops),
        "fallback_flags": {op.name: _fallback_flags(op) for op in manifest.ops},
        "solver": solvers[0] if solvers else None,
        "log_format": call_log.FORMAT,
        "unversioned": _UNVERSIONED,
    }
    texts = {
        "ops.c": render("cublas/ops.c.j2", **values),
        "services.c": render("cublas/services.c.j2", **values),
        "cublas.c": render("cublas/cublas.c.j2", functions=cublas_functions(), **values),
        "cublasLt.c": _joined("cublasLt.c"),
        "preload.c": render("cublas/preload.c.j2", functions=preload_functions(), **values),
    }
    for library in LIBRARIES:
        texts[f"{library}_missing.c"] = render(
            "cublas/missing.c.j2", library=library, names=exported_names(library), **values
        )
    return texts


def _link_stand_in(folder: Path, major: int, kernels: list[str]) -> None:
    blas = f"libcublas.so.{major}"
    lt = f"libcublasLt.so.{major}"
    define = f"-DBLAS_MAJOR={major}"
    _link(
        folder,
        name=lt,
        version_script=_version_node(lt, exported_names("cublasLt") + _SHARED_FUNCTIONS),
        inputs=[define, f"{_SOURCES}/cublasLt.c", f"{_SOURCES}/cublasLt_missing.o", *kernels],
    )
    _link(
        folder,
        name=blas,
        version_script=_version_node(blas, exported_names("cublas")),
        inputs=[
            define,
            f"{_SOURCES}/cublas.c",
            f"{_SOURCES}/cublas_missing.o",
            f"cublas/{lt}",
            "-Wl,--enable-new-dtags,-rpath,$ORIGIN",
        ],
    )


def _link_plain_name(folder: Path, library: Library, major: int) -> None:
    """Links the name without a version, for programs that open libcublas.so.

    It is an empty library that depends on the versioned one, whose functions dlsym then finds.
    Unlike a symbolic link, it survives any way of copying.
    """
    cc(
        *C_FLAGS,
        "-shared",
        "-Wl,--no-as-needed,--enable-new-dtags,-rpath,$ORIGIN",
        f"cublas/lib{library}.so.{major}",
        "-o",
        f"cublas/lib{library}.so",
        cwd=folder,
    )


def _link_preload(folder: Path, name: str, kernels: list[str]) -> None:
    """Links the library to preload, whose symbols have only non-default versions.

    That is, each is `name@VERSION`, and never `name@@VERSION`. So dlsym does not see them, and a
    program that asks whether cuBLAS is loaded gets the true answer.

    A linked reference finds the version that it names. One that names no version gets a library's
    first version, even if that is not the default, so _UNVERSIONED has to come first.
    """
    names_by_version: dict[str, list[str]] = {_UNVERSIONED: []}
    for function in preload_functions():
        for version in function.symbol_versions:
            names_by_version.setdefault(version or _UNVERSIONED, []).append(function.name)
    nodes = [_version_node(version, names) for version, names in names_by_version.items()]
    inputs = [f"{_SOURCES}/preload.c", *kernels]
    _link(folder, name=name, version_script="".join(nodes), inputs=inputs)


def _version_node(version: str, names: Iterable[str]) -> str:
    """Returns a node of a version script. It lists each name, as a pattern could match an op."""
    exports = "".join(f"    {name};\n" for name in names)
    return f"{version} {{\n  global:\n{exports}  local: *;\n}};\n"


def _link(folder: Path, name: str, version_script: str, inputs: list[str]) -> None:
    script = f"{_SOURCES}/{name}.map"
    (folder / script).write_text(version_script)
    options = [f"-Wl,-soname,{name}", f"-Wl,--version-script={script}", "-Wl,-z,defs,-Bsymbolic"]
    output = ["-shared", "-o", f"cublas/{name}"]
    cc(*C_FLAGS, *output, *options, *inputs, *SYSTEM_LIBRARIES, cwd=folder)
