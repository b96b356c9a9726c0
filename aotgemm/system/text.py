"""Reads a text file that a user wrote or saved."""

import json
from pathlib import Path

from aotgemm.errors import InputError


def read_text(path: Path, what: str, max_bytes: int, utf16: bool = False) -> str:
    """UTF-8, with or without a BOM. `what` is the kind of file, for an error."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(content) > max_bytes:
        raise InputError(f"{path}:1: {what} can have at most {max_bytes} bytes")
    encoding = json.detect_encoding(content)
    if not encoding.startswith(("utf-8", "utf-16") if utf16 else "utf-8"):
        raise InputError(f"{path}:1: this is {encoding.upper()} text; save it as UTF-8")
    # Bytes that are no UTF-8 become lone surrogates, for the parser to place or to pass over.
    return content.decode(encoding, "surrogateescape" if "8" in encoding else "replace")
