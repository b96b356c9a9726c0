"""Reads a build's manifest.json, which link/manifest.py writes."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from aotgemm.errors import InputError, unknown

FORMAT = 1


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / "manifest.json"
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        version = manifest["format"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder} is not a build: it has no readable manifest.json") from None
    if version != FORMAT:
        raise InputError(f"{path}: format {version} needs a newer aotgemm")
    if not manifest.keys() >= {"name", "ops", "quantizers", "kernels"}:
        raise InputError(f"{folder} is not a build: its manifest.json is not aotgemm's")
    return manifest


def matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The names that `--op` picks; all, if it was not given."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(unknown("op", pattern, names))
    return [name for name in names if any(fnmatchcase(name, p) for p in patterns or "*")]
