"""Defines the command line.

Each command imports its modules when it runs, because a machine that only runs a library may lack
the packages that the other commands need.
"""

import json
import re
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from aotgemm.errors import AotgemmError, AotgemmWarning, InputError
from aotgemm.formats.compression import Compression
from aotgemm.ir.archs import parse_arch, spell_arch
from aotgemm.ir.dtypes import ALIASES, FLOATS
from aotgemm.system.outputs import write_together
from aotgemm.version import __version__

if TYPE_CHECKING:
    from aotgemm.check.selection import Selection

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)
_SIZE = click.IntRange(1, 2**31 - 2**16)
_OP_OPTION = click.option(
    "--op", "ops", multiple=True, help="Only this op; may be a glob, or repeated."
)


def _exit_on_signal(number: int, frame: object) -> None:
    """Exits through an exception, so that the compilers are stopped and their files removed."""
    sys.exit(128 + number)


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    click.echo(f"warning: {message}", err=True)


class _Commands(click.Group):
    """Shows each command's warnings and expected errors as messages, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        signal.signal(signal.SIGTERM, _exit_on_signal)
        warnings.simplefilter("default", AotgemmWarning)
        warnings.showwarning = _show_warning
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click handles this one, and exits without a message.
        except (AotgemmError, OSError) as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(getattr(error, "exit_status", 1))
        except MemoryError:
            click.echo("error: out of memory; `ulimit -v` or a container may limit it", err=True)
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="aotgemm")
def main() -> None:
    """Compiles fused GEMM kernels ahead of time into one small C library."""


@main.command()
@click.argument("spec", type=_FILE)
@click.option("-o", "--output", type=_FOLDER, help="Where to build.  [default: build/NAME]")
@click.option("-j", "--jobs", type=click.IntRange(1, 256), help="Compilers to run at once.")
@click.option(
    "--dry-run", is_flag=True, help="List the variants, estimate size and time, and build nothing."
)
@click.option(
    "--max-variants", type=click.IntRange(1), help="Refuse a spec with more.  [default: 11000]"
)
def build(
    spec: Path, output: Path | None, jobs: int | None, dry_run: bool, max_variants: int | None
) -> None:
    """Build the library that SPEC describes. Needs no GPU."""
    from aotgemm.builder import build as builder

    if dry_run:
        planned = builder.dry_run(spec, jobs, max_variants)
        click.echo("\n".join(planned.lines))
        # Scripts take every line of stdout for a variant.
        click.echo(planned.summary, err=True)
        return
    built = builder.build(spec, output, jobs, max_variants)
    if built.compiled is None:
        click.echo(f"{built.library} is up to date")
    else:
        size = built.library.stat().st_size / 1e6
        click.echo(f"Built {built.library} ({size:.1f} MB, {built.compiled} kernels compiled)")


def _parse_archs(
    context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> list[int]:
    """Each value may list several architectures, with commas or spaces between them."""
    try:
        names = [spell_arch(name) for value in values for name in re.findall(r"[^,\s]+", value)]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return [parse_arch(name) for name in dict.fromkeys(names)]


def _parse_float_type(
    context: click.Context, option: click.Parameter, value: str | None
) -> str | None:
    if value is None:
        return None
    name = ALIASES.get(value.lower(), value.lower())
    if name not in FLOATS:
        raise click.BadParameter(f"choose from: {', '.join(FLOATS)}")
    return name


@main.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("-o", "--output", type=_FILE, help="Write the spec here, instead of printing it.")
@click.option("--tp", type=click.IntRange(1, 1024), default=1, help="GPUs that share each matrix.")
@click.option(
    "--ep", type=click.IntRange(1, 1024), default=1, help="Sets to split the experts into."
)
@click.option("--fuse", is_flag=True, help="Fuse the whole layer, and add its helpers.")
@click.option(
    "--quantize-activations",
    is_flag=True,
    help="Quantize the activations of packed weights, where their format allows. If every --arch "
    "is Blackwell, FP4 weights can get NVFP4, MXFP4 or MXFP8 activations.",
)
@click.option(
    "--dtype", callback=_parse_float_type, help="Of the activations.  [default: the model's]"
)
@click.option(
    "--arch",
    "archs",
    multiple=True,
    callback=_parse_archs,
    help="May be repeated.  [default: sm_80, sm_90]",
)
@click.option("--name", help="The library's name.  [default: the model's type]")
@click.option("--force", is_flag=True, help="Replace the output file, if there is one.")
def init(
    models: tuple[str, ...], output: Path | None, tp: int, ep: int, force: bool, **choices: Any
) -> None:
    """Write a spec for MODEL: a checkpoint's folder, its config.json, a safetensors or GGUF file,
    OWNER/NAME[@REVISION][/FILE] on Hugging Face, or an AOTGEMM_LOG of cuBLAS calls. With several
    models, it writes one spec for all of them."""
    from aotgemm.init.spec import initial_spec

    text = initial_spec(models, tp, expert_sets=ep, **choices)
    if output is None:
        click.echo(text, nl=False)
    elif output.is_file() and not force and output.read_bytes() not in (b"", text.encode()):
        raise InputError(f"{output} is there already; --force replaces it")
    else:
        write_together({output: text})
        # If the spec went to a pipe such as /dev/stdout, this message must not end up in it.
        click.echo(f"Wrote {output}. Next: aotgemm build {output}", err=not output.is_file())


@main.command()
@click.argument("folder", metavar="DIR", type=_FOLDER)
@_OP_OPTION
def inspect(folder: Path, ops: tuple[str, ...]) -> None:
    """List the ops and algos in DIR, with their registers, shared memory and sizes."""
    from aotgemm.builder import inspection

    inspection.inspect(folder, ops)


def _parse_bytes(context: click.Context, option: click.Parameter, value: str | None) -> int | None:
    """A unit is required, because a bare 500 that was meant as megabytes would empty the cache."""
    if value is None:
        return None
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt])(ib|b|)", value.lower())
    if not match:
        raise click.BadParameter("give a number and a unit, such as 500MB, 1.5GB or 2GiB")
    number, prefix, suffix = match.groups()
    base = 1024 if suffix == "ib" else 1000
    exponent = {"k": 1, "m": 2, "g": 3, "t": 4}[prefix]
    return round(float(number) * int(base**exponent))


def _count_and_size(sizes: list[int]) -> str:
    return f"{len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB"


@main.command()
@click.option("--clear", is_flag=True, help="Delete the compiled kernels.")
@click.option(
    "--prune",
    "max_bytes",
    metavar="SIZE",
    callback=_parse_bytes,
    help="Delete the least recently used kernels, down to a size such as 500MB.",
)
def cache(clear: bool, max_bytes: int | None) -> None:
    """Say where compiled kernels are cached, and how much room they take."""
    from aotgemm.compile.cache import Cache

    if clear and max_bytes is not None:
        raise click.UsageError("give either --clear or --prune")
    kernel_cache = Cache()
    if kernel_cache.folder is None:
        click.echo("There is no cache, as there is no home folder; AOTGEMM_CACHE_DIR names one")
        return
    if clear:
        summary = f"deleted {_count_and_size(kernel_cache.clear())}"
    elif max_bytes is not None:
        deleted = kernel_cache.prune(max_bytes)
        kept = kernel_cache.sizes()
        summary = f"deleted {_count_and_size(deleted)}; kept {_count_and_size(kept)}"
    else:
        summary = _count_and_size(kernel_cache.sizes())
    click.echo(f"{kernel_cache.folder}: {summary}")


@main.command()
def schema() -> None:
    """Print the spec's JSON Schema, for an editor."""
    from aotgemm.spec.schema import json_schema

    click.echo(json.dumps(json_schema(), indent=1))


@main.command("compile")
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("-n", "--kernel-name", required=True, help="The kernel's name in PATH.")
@click.option("-s", "--signature", required=True, help='Such as "*fp32:16, i32, 1024".')
@click.option("-g", "--grid", required=True, help='Such as "cdiv(n, 1024), 1, 1".')
@click.option(
    "-t",
    "--target",
    "archs",
    multiple=True,
    callback=_parse_archs,
    help="Such as cuda:90:32; may be repeated.  [default: sm_80, sm_90, and sm_80's PTX]",
)
@click.option(
    "-w", "--num-warps", type=click.Choice([1, 2, 4, 8, 16, 32]), default=1, show_default=True
)
@click.option("-ns", "--num-stages", type=click.IntRange(0, 64), default=3, show_default=True)
@click.option("-on", "--out-name", help="The C name.  [default: the kernel's]")
@click.option("-o", "--out-path", type=_FILE, help="How the two files' names start.")
def compile_kernel(**request: Any) -> None:
    """Compile a Triton kernel of your own to a .h and a .c file. This runs PATH."""
    from aotgemm.user_kernels.launcher import Request, compile_launcher

    for path in compile_launcher(Request(**request)):
        click.echo(path)


@main.command()
@click.argument("headers", nargs=-1, required=True, type=_FILE)
@click.option(
    "-o", "--out", type=click.Path(path_type=Path), required=True, help="Writes OUT.h and OUT.c."
)
@click.option("--prefix", default="", help="Goes before the names that they define.")
@click.option(
    "--compression",
    type=click.Choice(get_args(Compression)),
    default="default",
    help="How to store the kernels from a build's obj/.",
)
def link(headers: tuple[Path, ...], out: Path, prefix: str, compression: Compression) -> None:
    """Link headers from Triton's compile.py, from `compile`, or from a build's obj/."""
    from aotgemm.link.command import link_sources

    for path in link_sources(headers, out, prefix, compression):
        click.echo(path)


def _selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the argument and the options that choose what a GPU command runs."""
    sizes_help = "Instead of the spec's shapes; may be repeated."
    decorators = (
        click.argument("folder", metavar="DIR", type=_FOLDER),
        _OP_OPTION,
        click.option("-m", "m", type=_SIZE, multiple=True, help=f"An M. {sizes_help}"),
        click.option(
            "--nk", type=(_SIZE, _SIZE), multiple=True, help=f"An N and a K. {sizes_help}"
        ),
        click.option("--batch", type=_SIZE, help="The matrices or groups of a batched op."),
    )
    for decorator in reversed(decorators):
        command = decorator(command)
    return command


def _selection(**choices: Any) -> "Selection":
    """Collects the values of `_selection_options`."""
    from aotgemm.check.selection import Selection

    return Selection(**choices)


@main.command()
@_selection_options
def verify(**choices: Any) -> None:
    """Check every algo in DIR against float64, element by element."""
    from aotgemm.check import verify

    verify.run(_selection(**choices))


@main.command()
@_selection_options
@click.option("-o", "--output", type=_FILE, required=True, help="The tuning file to add to.")
@click.option("--all", "every_algo", is_flag=True, help="Time every algo, not the ten best.")
def tune(output: Path, every_algo: bool, **choices: Any) -> None:
    """Time the algos in DIR, and write the fastest to a tuning file."""
    from aotgemm.measure import tune

    tune.run(_selection(**choices), output, every_algo)


@main.command()
@_selection_options
@click.option("--static-weights", is_flag=True, help="Pass AOTGEMM_STATIC_WEIGHTS.")
@click.option("--batch-invariant", is_flag=True, help="Pass AOTGEMM_BATCH_INVARIANT.")
@click.option("--best-algo", is_flag=True, help="Also find and time our fastest algo.")
@click.option(
    "--apart", is_flag=True, help="Put an empty kernel before each launch, on both sides."
)
@click.option("--json", "json_file", type=_FILE, help="Also write the results here.")
@click.option("--plot", type=_FILE, help="Also draw the ratios, as PNG or SVG.")
def bench(
    static_weights: bool,
    batch_invariant: bool,
    best_algo: bool,
    apart: bool,
    json_file: Path | None,
    plot: Path | None,
    **choices: Any,
) -> None:
    """Time the ops in DIR beside cuBLASLt."""
    from aotgemm.measure import bench, display

    display.check_destinations(json_file, plot)
    results = bench.run(_selection(**choices), static_weights, batch_invariant, best_algo, apart)
    display.publish(results, json_file, plot)


@main.command()
@_selection_options
@click.option("-o", "--output", type=_FILE, help="The report.  [default: NAME.report.txt]")
@click.option(
    "--tuning", type=_FILE, help="The tuning file to add to.  [default: NAME.tuning.jsonl]"
)
def report(output: Path | None, tuning: Path | None, **choices: Any) -> None:
    """Verify, tune and benchmark DIR on this GPU. Writes a report and a tuning file."""
    from aotgemm.measure import report

    report.run(_selection(**choices), output, tuning)
