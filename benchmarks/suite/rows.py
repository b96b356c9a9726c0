"""Selects rows from the results, and reduces them to figures."""

from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from benchmarks.suite.results import Results


class NotMeasured(Exception):
    """A figure needs something that the results do not have."""


@dataclass(frozen=True)
class Rows:
    """Some rows of finished benchmarks. `description` says which, for messages."""

    description: str
    rows: list[dict[str, Any]]

    @classmethod
    def of(cls, results: Results, *benchmarks: str) -> "Rows":
        """A benchmark that stopped early gives no rows, because their mean would mislead."""
        rows = []
        for name in benchmarks:
            run = results.runs.get(name)
            if run is None:
                raise NotMeasured(f"{name} has not run")
            if run.status != "done":
                raise NotMeasured(f"{name} {run.status}: {run.reason}")
            rows += run.rows
        return cls(" and ".join(benchmarks), rows)

    def where(self, **conditions: Any) -> "Rows":
        """Each condition is a field's value, or a range or a tuple of its values."""

        def meets(row: dict[str, Any], field: str, wanted: Any) -> bool:
            choices = wanted if isinstance(wanted, range | tuple) else (wanted,)
            return field in row and row[field] in choices

        rows = [
            row
            for row in self.rows
            if all(meets(row, field, wanted) for field, wanted in conditions.items())
        ]
        return Rows(f"{self.description} with {conditions}", rows)

    def values(self, field: str = "ratio") -> list[Any]:
        if not self.rows:
            raise NotMeasured(f"there is no row of {self.description}")
        if any(field not in row for row in self.rows):
            raise NotMeasured(f"a row of {self.description} has no {field}")
        return [row[field] for row in self.rows]

    def value(self, field: str = "ratio") -> Any:
        """Returns a field in which all the rows agree, as they do if there is only one."""
        (value,) = set(self.values(field))
        return value

    def mean(self, field: str = "ratio") -> float:
        return geometric_mean(self.values(field))

    def least(self, field: str = "ratio") -> float:
        return min(self.values(field))

    def most(self, field: str = "ratio") -> float:
        return max(self.values(field))

    def mean_and_worst(self, field: str = "ratio") -> str:
        return f"{self.mean(field):.3f} ({self.least(field):.3f})"
