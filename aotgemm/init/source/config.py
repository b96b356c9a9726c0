"""Reads a model's JSON settings, and checks the type of each value as it is asked for."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aotgemm.errors import InputError
from aotgemm.init.source import signatures

MAX_BYTES = 4 << 20
_MAX_SIZE = 1 << 24
_UNKNOWN_KIND = "this is not JSON in UTF-8, and no safetensors file, GGUF file or log of calls"
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class Config:
    """A JSON object, such as a config.json or a section of one.

    A null counts as a key that is left out. A method whose `default` is None requires its key.
    Numbers and flags may be given as strings, such as "4096" or "false".
    """

    def __init__(self, source: str, values: dict[str, Any]) -> None:
        self.source = source  # what errors call the file
        self.values = values

    def error(self, message: str) -> InputError:
        return InputError(f"{self.source}: {message}")

    def wrong_value(self, key: str, wanted: str) -> InputError:
        given = json.dumps(self.values.get(key))[:40]
        return self.error(f"'{key[:80]}' must be {wanted}, not {given}")

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(key)
        return default if value is None else value

    def _required(self, key: str, default: Any) -> Any:
        value = self.get(key, default)
        if value is None:
            raise self.error(f"'{key}' is missing")
        return value

    def size(
        self, key: str, default: int | None = None, least: int = 1, most: int = _MAX_SIZE
    ) -> int:
        value = _integer(self._required(key, default))
        if value is None or not least <= value <= most:
            raise self.wrong_value(key, f"an integer from {least} to {most}")
        return value

    def count(self, key: str) -> int:
        """Reads an integer that may be 0, and that is 0 if it is left out."""
        return self.size(key, 0, least=0)

    def number(self, key: str, default: float | None = None) -> float:
        text = str(self._required(key, default))
        if not re.fullmatch(r"\d+\.?\d*(e[-+]?\d+)?", text) or not 1e-30 < float(text) < 1e30:
            raise self.wrong_value(key, "a positive number")
        return float(text)

    def flag(self, key: str, default: bool = False) -> bool:
        text = str(self.get(key, default)).lower()
        if text not in _FLAGS:
            raise self.wrong_value(key, "true or false")
        return _FLAGS[text]

    def string(self, key: str, default: str | None = None) -> str:
        """Reads a string, and returns it in lower case."""
        value = self._required(key, default)
        if not isinstance(value, str):
            raise self.wrong_value(key, "a string")
        return value.lower()

    def says(self, key: str, wanted: bool | int | str, default: Any = None) -> bool:
        """Whether the value is `wanted`, in any spelling that `flag`, `size` or `string` accepts.
        Unlike those, this refuses no value."""
        text = str(self.get(key, default)).lower()
        if isinstance(wanted, bool):
            return _FLAGS.get(text) == wanted
        if isinstance(wanted, int):
            return _integer(text) == wanted
        return text == wanted

    def one_of(self, key: str, choices: Iterable[str], default: str | None = None) -> str:
        value = self.string(key, default)
        if value not in choices:
            raise self.error(f"aotgemm lacks the {key} {value[:40]!r}; it has {', '.join(choices)}")
        return value

    def strings(self, key: str) -> list[str]:
        """Reads a list of strings, and keeps their case. One string counts as a list of one."""
        values = self.get(key, [])
        if isinstance(values, str):
            return [values]
        if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
            raise self.wrong_value(key, "a list of strings")
        return values

    def integers(self, key: str) -> list[int]:
        values = self.get(key, [])
        if isinstance(values, list):
            numbers = [number for number in map(_integer, values) if number is not None]
            if len(numbers) == len(values):
                return numbers
        raise self.wrong_value(key, "a list of integers")

    def section(self, key: str) -> "Config":
        values = self.get(key, {})
        if not isinstance(values, dict):
            raise self.wrong_value(key, "an object")
        return Config(self.source, values)

    def with_defaults(self, defaults: dict[str, Any]) -> "Config":
        """Returns a copy in which `defaults` fill in the keys that are left out."""
        filled_in = {key: value for key, value in defaults.items() if self.get(key) is None}
        return Config(self.source, self.values | filled_in)


def _integer(value: Any) -> int | None:
    """Accepts 8, 8.0 and "8", and returns None for anything that is no integer."""
    match = re.fullmatch(r"(-?\d{1,12})(\.0)?", str(value))
    return int(match[1]) if match else None


def read_config(path: Path, source: str, max_bytes: int = MAX_BYTES) -> Config:
    """`source` is what errors call the file."""
    with path.open("rb") as file:
        content = file.read(max_bytes + 1)
    if kind := signatures.other_kind(content):
        raise InputError(f"{source}:1: {kind}")
    if b'"aotgemm_log"' in content[: signatures.START_BYTES]:
        raise InputError(f"{source}:1: init reads a log of calls from a file, and not from a pipe")
    if len(content) > max_bytes and content.lstrip().startswith(b"{"):
        raise InputError(f"{source}:1: this file can have at most {max_bytes} bytes")
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        if isinstance(error, UnicodeError) or b"\0" in content or len(content) > max_bytes:
            raise InputError(f"{source}:1: {_UNKNOWN_KIND}") from None
        line = getattr(error, "lineno", 1)
        reason = getattr(error, "msg", "it cannot be read")
        raise InputError(f"{source}:{line}: not JSON: {reason}") from None
    if not isinstance(values, dict):
        raise InputError(f"{source}:1: this file has to hold one object")
    return Config(source, values)
