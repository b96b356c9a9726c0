"""Puts the tables into the manual's page, and draws its plot."""

import re
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

from aotgemm.errors import InputError, unknown
from benchmarks.suite.results import Results
from benchmarks.suite.rows import NotMeasured, Rows
from benchmarks.suite.tables import TABLES, Table

# This matches a table's mark, and the lines after it up to the next empty one.
MARKED_TABLE = re.compile(r"^<!-- table: (?P<name>\w+) -->\n(?P<lines>(?:.+\n)*)", re.MULTILINE)


class FilledPage(NamedTuple):
    text: str
    left_alone: dict[str, str]  # for each table that the results cannot fill, the reason


def markdown(table: Table) -> str:
    heading, *rows = (f"| {' | '.join(row)} |\n" for row in table)
    rule = "|---" * len(table[0]) + "|\n"
    return "".join([heading, rule, *rows])


def fill_tables(page: Path, results: Results) -> FilledPage:
    """Returns the page's text, with each marked table made anew if all its benchmarks are done."""
    text = page.read_text()
    left_alone = {}

    def filled(match: re.Match[str]) -> str:
        name = match["name"]
        if name not in TABLES:
            line = text.count("\n", 0, match.start()) + 1
            raise InputError(f"{page}:{line}: {unknown('table', name, TABLES)}")
        try:
            return f"<!-- table: {name} -->\n{markdown(TABLES[name](results))}"
        except NotMeasured as reason:
            left_alone[name] = str(reason)
            return match[0]

    return FilledPage(MARKED_TABLE.sub(filled, text), left_alone)


def draw_llama(results: Results, path: Path) -> None:
    """Draws what `aotgemm bench --plot` would have drawn for the benchmark `llama`."""
    from aotgemm.measure import bench, display

    rows = Rows.of(results, "llama")
    names = [field.name for field in fields(bench.Row)]
    bench_results = bench.Results(
        gpu=results.card,
        cublaslt=rows.value("cublaslt"),
        static_weights=True,
        batch_invariant=False,
        apart=False,
        rows=[bench.Row(**{name: row[name] for name in names}) for row in rows.rows],
    )
    display.draw(bench_results, path)
