"""Links the headers and cubins of a build into its header, C source, libraries and manifest."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from aotgemm.errors import InputError
from aotgemm.formats.compression import Compression
from aotgemm.formats.directives import Header, read_header
from aotgemm.formats.launch import Arg
from aotgemm.ir.packing import Packing
from aotgemm.kernels.families import work_problem
from aotgemm.link.images import EmbeddedImage, as_embedded, embedded_images
from aotgemm.link.interface import interface_entries
from aotgemm.link.manifest import manifest_text
from aotgemm.link.render import numbered, render, render_library_source
from aotgemm.link.rust_crate import crate_files
from aotgemm.link.tables import FunctionTable, function_tables, user_kernel_tables
from aotgemm.system.toolchain import C_FLAGS, SYSTEM_LIBRARIES, ar, cc
from aotgemm.version import __version__


class LibraryTexts(NamedTuple):
    header: str
    source: str
    manifest: str
    images: list[EmbeddedImage]  # what the source embeds


def link(folder: Path, compression: Compression = "default", version: str | None = None) -> None:
    """Turns the headers and cubins in the folder's obj/ into the rest of a build.

    `version` is the library's own, if its spec gives it one.
    """
    headers = [read_header(path) for path in sorted((folder / "obj").glob("*.h"))]
    name = headers[0].library
    assert name, "a build's headers name their library"
    texts = library_texts(headers, compression=compression)
    files = {
        f"include/{name}.h": texts.header,
        f"obj/{name}.c": texts.source,
        "manifest.json": texts.manifest,
    }
    files |= crate_files(name, texts.header, version or __version__)
    files |= _package_files(name, version)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    for image in texts.images:
        if image.is_fatbin:
            (folder / "obj" / image.file).write_bytes(image.content)

    object_file = f"{name}.o"
    cc(*C_FLAGS, "-fvisibility=hidden", "-c", f"obj/{name}.c", "-o", object_file, cwd=folder)
    _link_shared_library(folder, object_file, _shared_names(name, version))
    ar(f"lib/lib{name}.a", object_file, cwd=folder)
    (folder / object_file).unlink()


class _SharedNames(NamedTuple):
    """The shared library's names. Without a version, all three are the same."""

    plain: str  # what `-lNAME` looks for
    soname: str  # what a linked program looks for
    file: str


def _shared_names(name: str, version: str | None) -> _SharedNames:
    plain = f"lib{name}.so"
    if version is None:
        return _SharedNames(plain=plain, soname=plain, file=plain)
    return _SharedNames(plain=plain, soname=f"{plain}.{_major(version)}", file=f"{plain}.{version}")


def _major(version: str) -> str:
    return version.partition(".")[0]


def _link_shared_library(folder: Path, object_file: str, names: _SharedNames) -> None:
    soname = f"-Wl,-soname,{names.soname}"
    cc("-shared", object_file, "-o", f"lib/{names.file}", soname, *SYSTEM_LIBRARIES, cwd=folder)
    for other_name in {names.plain, names.soname} - {names.file}:
        (folder / "lib" / other_name).unlink(missing_ok=True)
        (folder / "lib" / other_name).symlink_to(names.file)


def _package_files(name: str, version: str | None) -> dict[str, str]:
    """Returns the text of each file for pkg-config and CMake, by its path."""
    if version is None:
        version_check = render("library_version.cmake.j2")
    else:
        version_check = render(
            "library_own_version.cmake.j2", library_version=version, major=_major(version)
        )
    pkg_config = render("library.pc.j2", name=name, library_version=version or __version__)
    cmake_config = render("library.cmake.j2", name=name, shared=_shared_names(name, version))
    return {
        f"lib/pkgconfig/{name}.pc": pkg_config,
        f"lib/cmake/{name}/{name}Config.cmake": cmake_config,
        f"lib/cmake/{name}/{name}ConfigVersion.cmake": version_check,
    }


def library_texts(
    headers: Sequence[Header],
    prefix: str = "",
    self_contained: bool = False,
    compression: Compression = "default",
) -> LibraryTexts:
    """Generates a library's header, C source and manifest.

    If it is `self_contained`, the source spells out the images and the manifest. Otherwise it
    takes them from the build's folder when it is compiled.
    """
    headers = [as_embedded(header, compression) for header in _without_duplicates(headers)]
    _check_packed_layouts(headers)
    _check_works(headers)
    name = f"{prefix}{headers[0].library}"
    function_records = [
        (header.function, header.variant)
        for header in headers
        if header.function and header.variant
    ]
    ops, helpers = function_tables(function_records, prefix)
    kernels = user_kernel_tables([header.kernel for header in headers if header.kernel], prefix)

    manifest = manifest_text(name, ops, helpers, kernels)
    header_text = render(
        "library.h.j2",
        name=name,
        ops=ops,
        helpers=helpers,
        kernels=kernels,
        interface=interface_entries(name, ops, helpers, kernels),
    )
    images = embedded_images(headers, compression)
    source = render_library_source(
        name=name,
        ops=ops,
        helpers=helpers,
        kernels=kernels,
        header=header_text,
        self_contained=self_contained,
        manifest=manifest.encode(),
        images={image.file: image.content for image in images.values()},
        image_ids=numbered(images),
        arg_list_ids=numbered(_arg_lists([*ops, *helpers])),
    )
    return LibraryTexts(
        header=header_text, source=source, manifest=manifest, images=list(images.values())
    )


def _check_works(headers: Sequence[Header]) -> None:
    """The names in a family's part of a work become C, and only the family knows the valid ones."""
    for header in headers:
        work = header.variant.work if header.variant else None
        if work and (problem := work_problem(work)):
            raise InputError(f"{header.variant_where}: work: {problem}")


def _arg_lists(functions: Iterable[FunctionTable]) -> Iterator[tuple[Arg, ...]]:
    """Yields the arguments of every launch. Launches with equal ones share one C array."""
    for function in functions:
        for variant in function.variants:
            for _kernel, launch in variant.launches:
                yield launch.args


class _Identity(NamedTuple):
    """What a header is a variant of, and which variant it is."""

    function_name: str
    definition: object  # This has to be equal in all headers with that name.
    variant_key: tuple[object, ...]


def _identity(header: Header) -> _Identity:
    if kernel := header.kernel:
        return _Identity(kernel.name, kernel.parameters, (kernel.algo, kernel.arch))
    function = header.function
    variant = header.variant
    assert function and variant
    return _Identity(function.name, function, (variant.algo, variant.arch, variant.layout))


def _without_duplicates(headers: Sequence[Header]) -> list[Header]:
    """Keeps each variant's first header, and refuses headers that disagree about a function."""
    first_of_function: dict[str, Header] = {}
    first_of_variant: dict[tuple[object, ...], Header] = {}
    for header in headers:
        name, definition, variant_key = _identity(header)
        first = first_of_function.setdefault(name, header)
        if _identity(first).definition != definition:
            raise InputError(f"{header.path}:1: its {name} is another build's than {first.path}'s")
        first_of_variant.setdefault((name, variant_key), header)
    return list(first_of_variant.values())


def _check_packed_layouts(headers: Sequence[Header]) -> None:
    """Refuses headers from releases that lay out the same kind of packed weights differently.

    An op that read another layout than its packer writes would give wrong results, and no error.
    """
    first_uses: dict[Packing, tuple[Header, int]] = {}
    for header in headers:
        function = header.function
        if not function:
            continue
        packings = [operand.packing for operand in function.operands if operand.packing]
        for packing in packings:
            first, revision = first_uses.setdefault(packing, (header, function.packed_revision))
            if revision != function.packed_revision:
                raise InputError(
                    f"{header.path}:1: its packed weights have another layout than {first.path}'s; "
                    "take an op and its packer from the same build"
                )
