"""Builds aotgemm's library for llama.cpp, and adds it to a checkout of llama.cpp.

docs/llama-cpp.md is the manual. This script needs aotgemm to be installed, and no GPU.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import click
import hooks

import aotgemm
from aotgemm.errors import AotgemmError, InputError
from aotgemm.ir.archs import spell_arch
from aotgemm.spec.resolve import read_spec
from aotgemm.system.outputs import write_together

HERE = Path(__file__).resolve().parent
DEFAULT_SPEC = HERE / "spec.yaml"
TUNING_FILE = HERE / "spec.tuning.jsonl"
LIBRARY_NAME = "llama_gemm"


def find_cuda_backend(checkout: Path) -> Path:
    """Returns ggml-cuda's folder, in llama.cpp itself or in llama-cpp-python's copy of it."""
    for llama_cpp in (checkout, checkout / "vendor" / "llama.cpp"):
        folder = llama_cpp / "ggml" / "src" / "ggml-cuda"
        if (folder / "ggml-cuda.cu").is_file():
            return folder
    raise InputError(
        f"{checkout} is not the source of llama.cpp or of llama-cpp-python: it has no "
        "ggml/src/ggml-cuda/ggml-cuda.cu, and no vendor/llama.cpp with that file"
    )


def spec_for_archs(archs: list[str], folder: Path) -> Path:
    """Writes a copy of spec.yaml that has these architectures."""
    text = DEFAULT_SPEC.read_text(encoding="utf-8")
    copy = folder / DEFAULT_SPEC.name
    text = re.sub(r"(?m)^archs:.*$", f"archs: [{', '.join(archs)}]", text)
    if "sm_90" in archs:
        shutil.copy(TUNING_FILE, folder)
    else:  # All of the file's entries are for Hopper, so the build would warn that none is used.
        text = re.sub(r"(?m)^tuning:.*$", "", text)
    copy.write_text(text, encoding="utf-8")
    return copy


def build_library(spec: Path, archs: list[str], jobs: int | None) -> dict[str, bytes]:
    """Returns the contents of the header and of the static library, by their names."""
    if read_spec(spec).name != LIBRARY_NAME:
        raise InputError(f"{spec}: the spec's name has to be {LIBRARY_NAME}, which the C++ uses")
    click.echo("Building the library, which takes some minutes the first time.")
    with tempfile.TemporaryDirectory() as folder:
        if archs:
            spec = spec_for_archs(archs, Path(folder))
        build = aotgemm.build(spec, Path(folder) / "build", jobs=jobs)
        files = (build / "include" / f"{LIBRARY_NAME}.h", build / "lib" / f"lib{LIBRARY_NAME}.a")
        return {path.name: path.read_bytes() for path in files}


def hooked_files(backend: Path) -> dict[Path, bytes]:
    """Returns the new contents of the two files of llama.cpp that we change."""
    source = backend / "ggml-cuda.cu"
    cmake_lists = backend / "CMakeLists.txt"
    return {
        source: hooks.hooked_source(source).encode(),
        cmake_lists: hooks.hooked_cmake_lists(cmake_lists).encode(),
    }


def install(checkout: Path, spec: Path, archs: list[str], jobs: int | None) -> Path:
    """Returns the folder that it added. It changes nothing until every file is ready."""
    backend = find_cuda_backend(checkout)
    # The hooks are tried first, so that a checkout which they do not fit is refused at once.
    hooked_files(backend)

    our_folder = backend / "aotgemm"
    contents = {our_folder / path.name: path.read_bytes() for path in (HERE / "source").iterdir()}
    for name, content in build_library(spec, archs, jobs).items():
        contents[our_folder / name] = content
    # The build takes minutes, in which the user may have changed these files, so we read them
    # again. They are written last, so that an interruption leaves no hook without our files.
    contents |= hooked_files(backend)

    # A file that is already right keeps its date, so that llama.cpp's build does not redo it.
    changed = {
        path: content
        for path, content in contents.items()
        if not path.exists() or path.read_bytes() != content
    }
    write_together(changed)
    # CMake compiles every source in our folder, so none from an earlier installation may stay.
    for path in our_folder.glob("*.cpp"):
        if path not in contents:
            path.unlink()
    return our_folder


def parse_archs(
    context: click.Context, option: click.Parameter, names: tuple[str, ...]
) -> list[str]:
    try:
        return sorted({spell_arch(name) for name in names})
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("checkout", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--arch",
    "archs",
    multiple=True,
    callback=parse_archs,
    help="A GPU to build for. May be repeated.  [default: sm_90]",
)
@click.option(
    "--spec",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default=DEFAULT_SPEC,
    help="An edited copy of spec.yaml to build instead.",
)
@click.option("-j", "--jobs", type=click.IntRange(1, 256), help="Compilers to run at once.")
def main(checkout: Path, archs: list[str], spec: Path, jobs: int | None) -> None:
    """Add aotgemm to CHECKOUT, which is the source of llama.cpp or of llama-cpp-python."""
    if archs and spec != DEFAULT_SPEC:
        raise click.UsageError(
            "with --spec, list the architectures in that spec, and not with --arch"
        )
    try:
        our_folder = install(checkout, spec, archs, jobs)
    except (AotgemmError, OSError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(getattr(error, "exit_status", 1))
    click.echo(f"Added {our_folder}. Next, build with -DGGML_CUDA=ON -DGGML_AOTGEMM=ON")


if __name__ == "__main__":
    main()
