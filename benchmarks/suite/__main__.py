"""Defines the command line of `python -m benchmarks.suite`."""

import fnmatch
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

import click

from aotgemm.errors import AotgemmError, InputError, unknown
from aotgemm.system.outputs import write_together
from benchmarks.suite import ROOT, manual, measuring
from benchmarks.suite.catalog import BENCHMARKS, LIBRARIES, PATHS, PEERS, Benchmark
from benchmarks.suite.caveats import caveats
from benchmarks.suite.readme import readme_faults
from benchmarks.suite.results import Results, read_results
from benchmarks.suite.rows import NotMeasured
from benchmarks.suite.sentences import SENTENCES
from benchmarks.suite.tables import TABLES

_NAMES = click.argument("patterns", metavar="[BENCHMARK]...", nargs=-1)
_LIBRARIES = click.option(
    "--libraries",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=ROOT / "build" / "benchmarks",
    help="The folder of the built libraries.  [default: build/benchmarks]",
)
_RESULTS = click.option(
    "--results",
    "results_file",
    type=click.Path(dir_okay=False, path_type=Path),
    default=ROOT / "benchmarks" / "results.json",
    help="The results file.  [default: benchmarks/results.json]",
)


def _path_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, given in reversed(PATHS.items()):
        path = click.Path(exists=True, path_type=Path)
        option = click.option(f"--{name.replace('_', '-')}", type=path, help=given.meaning)
        command = option(command)
    return command


def selected(patterns: Sequence[str]) -> dict[str, Benchmark]:
    """Returns the benchmarks that the globs match, in the globs' order. With none, it is all."""
    names = []
    for pattern in patterns or ["*"]:
        matches = fnmatch.filter(BENCHMARKS, pattern)
        if not matches:
            raise InputError(unknown("benchmark", pattern, BENCHMARKS))
        names += matches
    return {name: BENCHMARKS[name] for name in names}


def _print_caveats(results: Results) -> None:
    for caveat in caveats(results):
        click.echo(f"warning: {caveat}")


def _read_results_of(card: str, path: Path) -> Results:
    """Reads a results file. It refuses another card's, as each page of the manual names a card."""
    results = read_results(path)
    if card not in results.card:
        raise InputError(f"{path} is from the card {results.card}, but its page is for an {card}")
    return results


def _fill_page(page: Path, results: Results) -> None:
    click.echo(f"Filling {page.name}")
    filled = manual.fill_tables(page, results)
    write_together({page: filled.text})
    for name, reason in filled.left_alone.items():
        click.echo(f"The table {name} stays as it was, as {reason}")
    _print_caveats(results)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Runs the benchmarks, and puts their figures into the manual. A BENCHMARK may be a glob."""


@main.command("list")
@_NAMES
def list_benchmarks(patterns: Sequence[str]) -> None:
    """Print each benchmark's command, and the modules that it needs."""
    for name, benchmark in selected(patterns).items():
        optional = f" [{benchmark.optional}]" if benchmark.optional else ""
        needs = f"  (needs {', '.join(benchmark.modules)})" if benchmark.modules else ""
        click.echo(f"{name}: {benchmark.command}{optional}{needs}")


@main.command()
@_NAMES
@_LIBRARIES
def build(patterns: Sequence[str], libraries: Path) -> None:
    """Build the libraries that the benchmarks time. Needs no GPU."""
    from benchmarks.suite import building  # A machine that only measures may lack what it imports.

    names = [name for benchmark in selected(patterns).values() for name in benchmark.libraries]
    for name in dict.fromkeys(names):
        click.echo(f"Building {libraries / name}")
        building.build(name, LIBRARIES[name], libraries)


@main.command()
@_NAMES
@_LIBRARIES
@_RESULTS
@click.option("--again", is_flag=True, help="Also run the benchmarks that are done.")
@click.option("--seed", default=1, show_default=True, help="For the commands that have {seed}.")
@click.option("--time-limit", type=click.IntRange(1), help="Seconds for each benchmark.")
@click.option("--budget", type=click.IntRange(1), help="Seconds for all of them together.")
@click.option("--without", type=click.Choice(PEERS), multiple=True, help="A peer to leave out.")
@_path_options
def measure(
    patterns: Sequence[str], results_file: Path, budget: int | None, **choices: Any
) -> None:
    """Run the benchmarks that are not done yet. Needs the GPU, but builds nothing."""
    benchmarks = selected(patterns)
    paths = {name: path for name in PATHS if (path := choices.pop(name))}
    options = measuring.Options(results=results_file, paths=paths, budget=budget or inf, **choices)
    # Being told to end is then the same as Ctrl-C, and stops the running benchmark too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not measuring.measure(benchmarks, options, measuring.this_machine()):
        sys.exit(1)


@main.command()
@_RESULTS
def show(results_file: Path) -> None:
    """Print how each benchmark ended, and every figure that the results can give."""
    results = read_results(results_file)
    click.echo(results.card)
    for name, run in results.runs.items():
        origin = f" ({run.date}, commit {run.commit})" if run.commit else ""
        click.echo(f"{name}: {measuring.describe(run)}{origin}")
    versions = {version for run in results.runs.values() for version in run.versions.items()}
    click.echo(", ".join(f"{package} {number}" for package, number in sorted(versions)))
    _print_caveats(results)
    for name, make_table in TABLES.items():
        with suppress(NotMeasured):
            click.echo(f"\n{name}\n{manual.markdown(make_table(results))}", nl=False)
    for name, make_sentence in SENTENCES.items():
        with suppress(NotMeasured):
            click.echo(f"\n{name}: {make_sentence(results)}")


@main.command()
@_RESULTS
@click.option(
    "--docs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=ROOT / "docs",
    help="The manual's folder.  [default: docs]",
)
def publish(results_file: Path, docs: Path) -> None:
    """Fill the manual's tables, draw its plot, and check the README beside the manual's folder.

    If there is a results_h200.json beside the results file, the H200's page is filled from that.
    """
    results = _read_results_of("H100", results_file)
    _fill_page(docs / "benchmarks.md", results)
    try:
        manual.draw_llama(results, docs / "llama.png")
    except NotMeasured as reason:
        click.echo(f"The plot stays as it was, as {reason}")
    h200_file = results_file.with_name("results_h200.json")
    if h200_file.exists():
        _fill_page(docs / "benchmarks-h200.md", _read_results_of("H200", h200_file))
    else:
        click.echo(f"The H200's page stays as it was, as there is no {h200_file}")
    if faults := readme_faults(docs.resolve().parent / "README.md", results):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    try:
        main(prog_name="python -m benchmarks.suite")
    except (AotgemmError, OSError, subprocess.CalledProcessError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(getattr(error, "exit_status", 1))
