"""A model's config.json, from a file, a folder or the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

from aotgemm.errors import AotgemmError, InputError

MAX_BYTES = 4 << 20
_MAX_SIZE = 1 << 24


class Config:
    def __init__(self, source: str, values: dict[str, Any]) -> None:
        self.source, self.values = source, values

    def error(self, message: str) -> InputError:
        return InputError(f"{self.source}: {message}")

    def get(self, key: str, default: Any = None) -> Any:
        """A null counts as left out."""
        value = self.values.get(key)
        return default if value is None else value

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if value is None:
            raise self.error(f"'{key}' is missing")
        if type(value) is not int or not 0 < value <= _MAX_SIZE:
            given = json.dumps(value)[:40]
            raise self.error(f"'{key}' must be an integer from 1 to {_MAX_SIZE}, not {given}")
        return value

    def section(self, key: str) -> "Config":
        values = self.get(key, {})
        if not isinstance(values, dict):
            raise self.error(f"'{key}' must be an object")
        return Config(self.source, values)


def read_config(model: str) -> Config:
    path = Path(model) / "config.json" if Path(model).is_dir() else Path(model)
    if not path.exists() and (path.suffix == ".json" or model.startswith((".", "/", "~"))):
        raise InputError(f"{path}: there is no such file")
    source = str(path) if path.exists() else f"{model}/config.json"
    with (path if path.exists() else _download(model)).open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{source}:1: a config.json can have at most {MAX_BYTES} bytes")
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        line, reason = getattr(error, "lineno", 1), getattr(error, "msg", "it cannot be read")
        raise InputError(f"{source}:{line}: not JSON: {reason}") from None
    if not isinstance(values, dict):
        raise InputError(f"{source}:1: a config.json holds one object")
    return Config(source, values)


def _download(model: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(model, "config.json"))
    except errors.GatedRepoError:
        raise InputError(f"{model} is gated: ask for access, and run `hf auth login`") from None
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise InputError(f"{model!r} is no file, no folder and no model on Hugging Face") from None
    except Exception as error:  # the network's own errors have no common class
        reason = str(error).strip().partition("\n")[0]
        raise AotgemmError(f"cannot fetch {model}/config.json: {reason}") from None
