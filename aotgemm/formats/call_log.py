"""The file that AOTGEMM_LOG names: a JSON line for each distinct call of the stand-in for cuBLAS.

Several processes add to one file, so each line carries the format's version.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from aotgemm.errors import InputError
from aotgemm.formats.validation import validated
from aotgemm.ir.program import Layout, Scaling
from aotgemm.system.text import read_text

FORMAT = 1
MAX_BYTES = 64 << 20

Type = Literal["fp16", "bf16", "fp32", "int8", "int32", "e4m3", "e5m2"]
Size = Annotated[int, Field(ge=0)]


@dataclass(frozen=True)
class Scalings:
    a: Scaling = "none"
    w: Scaling = "none"


@dataclass(frozen=True)
class Types:
    """A spec's dtype, with no name."""

    a: Type
    w: Type
    d: Type
    precision: Literal["ieee", "tf32"] = "ieee"
    fast_accum: bool = False
    scaling: Scalings = field(default_factory=Scalings)


@dataclass(frozen=True)
class Step:
    step: Literal["scale", "device_scale", "add_c", "device_add_c", "bias", "relu", "gelu_tanh"]
    dtype: Type | None = None


@dataclass(frozen=True)
class Call:
    """With neither a dtype nor a helper, it is one that no spec can serve."""

    function: Annotated[str, Field(pattern=r"^cublas[A-Za-z0-9_]{1,80}$")]
    served: bool
    helper: Literal["triangular_solve"] | None = None
    dtype: Types | None = None
    steps: tuple[Step, ...] = ()
    layout: Layout = "mk_nk"
    batching: Literal["none", "strided", "pointers"] = "none"
    m: Size = 0
    n: Size = 0
    k: Size = 0
    batch: Size = 1


_CALL = TypeAdapter(Call)


def is_log(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"aotgemm_log"' in file.read(32)


def read_log(path: Path) -> list[Call]:
    calls = []
    for number, line in enumerate(read_text(path, "a log", MAX_BYTES).split("\n"), 1):
        if line := line.removeprefix("\ufeff").strip():
            calls.append(_call(line, f"{path}:{number}"))
    return calls


def _call(line: str, where: str) -> Call:
    try:
        version = json.loads(line)["aotgemm_log"]
    except (ValueError, RecursionError, KeyError, TypeError):
        raise InputError(f"{where}: this is not a whole line of an AOTGEMM_LOG file") from None
    if version != FORMAT:
        raise InputError(f"{where}: this log format needs a newer aotgemm")
    return validated(_CALL, line.encode(errors="replace"), where)
