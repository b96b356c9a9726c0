"""A YAML file as plain data that remembers its lines.

Scalars stay text, and the schema gives them their types. So `no` is a name where a name belongs.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from aotgemm.errors import InputError

MAX_BYTES = 64 << 10
MAX_VALUES = 50_000  # with aliases expanded
MAX_DEPTH = 16

Place = tuple[str | int, ...]


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Place, int] = {}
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

    def _parse(self) -> Node | None:
        try:
            with self.path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}") from None
        if len(content) > MAX_BYTES:
            raise self.error((), f"a spec can have at most {MAX_BYTES} bytes")
        yaml = YAML(typ="safe", pure=True)
        yaml.max_depth = MAX_DEPTH
        try:
            root: Node | None = yaml.compose(content)
        except MaxDepthExceededError:
            raise self.error((), f"values nest deeper than {MAX_DEPTH} levels") from None
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            problem = ", ".join(filter(None, (error.context, error.problem)))
            if "\u00a0".encode() in content:
                problem += "; the file has a no-break space, which YAML does not count as a space"
            raise InputError(f"{self.path}:{mark.line + 1 if mark else 1}: {problem}") from None
        except YAMLError as error:
            raise self.error((), f"not UTF-8 text: {str(error).splitlines()[0]}") from None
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
            return None if str(node.tag).endswith(":null") else node.value.strip()
        if isinstance(node, MappingNode):
            return self._mapping(node, place)
        return [self._convert(item, (*place, i)) for i, item in enumerate(node.value)]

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
