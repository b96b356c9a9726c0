"""The results file, which has every benchmark's rows for one card."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from aotgemm.errors import InputError
from aotgemm.system.outputs import write_together

FORMAT = 1


class Run(BaseModel):
    """A benchmark's last finished run, or else its last attempt with the rows so far.

    reason        why it is not done
    without       the peers that were left out on request
    commit        the commit that its libraries were built from
    libraries     a digest of each of those
    paths         a digest of each file or folder that the user gave it
    versions      those of the driver and of the Python packages that it needs
    failed_rerun  when and why a later attempt did not finish, if there was one
    """

    model_config = ConfigDict(extra="forbid")

    status: Literal["done", "failed", "timed out", "skipped"]
    reason: str = ""
    command: str = ""
    without: list[str] = []
    date: str = ""
    seconds: float = 0
    commit: str = ""
    libraries: dict[str, str] = {}
    paths: dict[str, str] = {}
    versions: dict[str, str] = {}
    failed_rerun: str = ""
    rows: list[dict[str, Any]] = []


class Results(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = FORMAT
    card: str
    runs: dict[str, Run] = {}


def read_results(path: Path) -> Results:
    try:
        content = json.loads(path.read_text())
    except FileNotFoundError:
        raise InputError(f"there is no {path}; the command `measure` writes it") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not a results file of format {FORMAT}")
    try:
        return Results.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def write_results(path: Path, results: Results) -> None:
    write_together({path: results.model_dump_json(indent=1) + "\n"})
