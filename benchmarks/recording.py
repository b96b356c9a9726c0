"""Records a benchmark's figures for the suite, beside what the script prints."""

import json
import os
from pathlib import Path

ROWS_VARIABLE = "AOTGEMM_BENCHMARK_ROWS"


def record(**row: object) -> None:
    """Adds one line of JSON to the file that ROWS_VARIABLE names. Without it, this does nothing.

    The line is written at once, so a script that later fails or is killed keeps its earlier rows.
    """
    if path := os.environ.get(ROWS_VARIABLE):
        with Path(path).open("a") as file:
            print(json.dumps(row), file=file)
