"""A YAML file as plain data that remembers its lines.

Scalars stay text, and the schema gives them their types. So `no` is a name where a name belongs.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from aotgemm.errors import InputError, warn
from aotgemm.system.text import read_text

MAX_BYTES = 64 << 10
MAX_VALUES = 50_000  # with aliases expanded
MAX_DEPTH = 16

Place = tuple[str | int, ...]


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {}
        self._quoted: set[Place] = set()
        root = self._parse()
        if not isinstance(root, MappingNode):
            raise self.error((), "a spec is a mapping with name, archs, dtypes and epilogues")
        self.data = self._convert(root, ())

    def where(self, place: Sequence[str | int]) -> str:
        """The file and line of `place`, or of the nearest thing around it."""
        known: Place = ()
        for part in place:
            if (*known, part) in self._lines:
                known = (*known, part)
        return f"{self.path}:{self._lines.get(known, 1)}"

    def error(self, place: Sequence[str | int], message: str) -> InputError:
        return InputError(f"{self.where(place)}: {message}")

    def file_named(self, place: Place, name: str, what: str) -> Path:
        """A file that the spec names, relative to itself."""
        path = self.path.parent / name
        if not name.isprintable() or len(name) > 250 or not path.is_file():
            raise self.error(place, f"there is no {what} {str(path)[:400]!r}")
        return path

    def is_quoted(self, place: Place) -> bool:
        return _without_firsts(place) in self._quoted

    def _parse(self) -> Node | None:
        text = read_text(self.path, "a spec", MAX_BYTES, utf16=True)
        # YAML allows tabs everywhere but in indentation, and its parser in fewer places.
        self._text = "".join(
            indentation + rest.replace("\t", " ")
            for indentation, rest in re.findall(r"([ \t]*(?=[^\s#]))?(.*\n?)", text)
        )
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = MAX_DEPTH
        try:
            root: Node | None = yaml.compose(self._text)
        except MaxDepthExceededError:
            raise self.error((), f"values nest deeper than {MAX_DEPTH} levels") from None
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            problem = ", ".join(filter(None, (error.context, error.problem)))
            if "\u00a0" in text:
                problem += "; the file has a no-break space, which YAML does not count as a space"
            raise InputError(f"{self.path}:{mark.line + 1 if mark else 1}: {problem}") from None
        except ReaderError as error:
            line, code = text.count("\n", 0, error.position) + 1, error.character
            problem = f"it has the control character {code:#04x}"
            if 0xDC80 <= code <= 0xDCFF:
                problem = f"not UTF-8 text: it has the byte {code & 0xFF:#04x}; save it as UTF-8"
            raise InputError(f"{self.path}:{line}: {problem}") from None
        except (ValueError, AssertionError, OverflowError) as error:  # escapes, and %YAML lines
            raise self.error((), f"not valid YAML: {error}") from None
        return root

    def _convert(self, node: Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(self._lines) > MAX_VALUES:
            raise self.error(place[:1], f"aliases expand to more than {MAX_VALUES} values")
        if len(place) > MAX_DEPTH:
            raise self.error(place, f"values nest deeper than {MAX_DEPTH} levels")
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python" in str(node.tag):
            raise self.error(place, "a spec cannot have YAML tags")
        if isinstance(node, ScalarNode):
            if node.style:
                self._quoted.add(_without_firsts(place))
            return None if str(node.tag).endswith(":null") else node.value.strip()
        self._check_thousands(node)
        if isinstance(node, MappingNode):
            return self._mapping(node, place)
        return [self._convert(item, (*place, i)) for i, item in enumerate(node.value)]

    def _check_thousands(self, node: Node) -> None:
        """Between brackets, YAML takes the comma of `1,024` for the end of a value."""
        in_mapping = isinstance(node, MappingNode)
        items = [item for pair in node.value for item in pair] if in_mapping else node.value
        glued = [
            (self._text[before.start_mark.index : after.end_mark.index], after.start_mark.line + 1)
            for before, after in pairwise(items)
            if isinstance(before, ScalarNode)
            and isinstance(after, ScalarNode)
            and before.end_mark.index + 1 == after.start_mark.index
        ]
        suspects = [pair for pair in glued if re.fullmatch(r"\d{1,3},\d{3}", pair[0])]
        for text, line in suspects:
            message = (
                f"{self.path}:{line}: {text} is two values, as a comma cannot group digits; write "
                f"{text.replace(',', '')}, or {text.replace(',', ', ')}"
            )
            if in_mapping or ",0" in text:
                raise InputError(message)
            if suspects == glued:  # else this list just has no spaces
                warn(message)

    def _mapping(self, node: MappingNode, place: Place) -> dict[str, Any]:
        mapping = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise InputError(f"{self.path}:{line}: a key must be a name")
            if key.value in mapping:
                raise InputError(f"{self.path}:{line}: the key {key.value[:80]!r} is given twice")
            self._lines[*place, key.value] = line
            mapping[key.value] = self._convert(value, (*place, key.value))
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self.error((*place, "<<"), "only mappings can be merged")
            mapping = other | mapping
        return mapping


def _without_firsts(place: Place) -> Place:
    """The same whether or not a list of one is written with its brackets."""
    return tuple(part for part in place if part != 0)
