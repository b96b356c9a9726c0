"""The lists by which a quantizer names modules."""

import re
from collections.abc import Iterable

from aotgemm.starter.source.config import Config

MAX_PATTERNS = 2000  # with wildcards; plain names cost nothing


class Patterns:
    """A plain entry is any run of a name's dotted parts, so `gate` is not `gate_proj`. An entry
    may also have `*`, or be a regular expression. With `anywhere`, it is any piece of text."""

    def __init__(self, config: Config, entries: Iterable[str], anywhere: bool = False) -> None:
        self.plain: set[str] = set()
        expressions = set()
        for entry in entries:
            if entry.startswith("re:"):
                expressions.add(entry[3:])
            elif re.search(r"^\.\*|[\\^$([|+]", entry):
                expressions.add(rf"(?:{entry})(?:(?<=\.)|\.|$)")
            elif anywhere:
                expressions.add(".*" + re.escape(entry).replace(r"\*", ".*"))
            elif "*" in entry:
                text = ".*".join(map(re.escape, re.split(r"\*+", entry.rstrip("."))))
                expressions.add(rf"(?:.*\.)?{text}(?:\.|$)")
            else:
                self.plain.add(entry.strip(".").removesuffix(".weight"))
        if len(expressions) > MAX_PATTERNS:
            raise config.error(f"a list of modules can have at most {MAX_PATTERNS} patterns")
        try:
            self.expressions = [re.compile(each) for each in expressions]
        except (re.error, RecursionError, OverflowError) as error:
            raise config.error(f"a list of modules has a bad regular expression: {error}") from None

    def name_any(self, names: Iterable[str]) -> bool:
        return any(
            not self.plain.isdisjoint(_runs(name)) or any(e.match(name) for e in self.expressions)
            for name in names
        )


def _runs(name: str) -> Iterable[str]:
    parts = name.split(".")
    return (".".join(parts[i:j]) for j in range(len(parts) + 1) for i in range(j))
