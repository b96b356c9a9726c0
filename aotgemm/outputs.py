"""Writes files, so that a failure leaves the earlier ones whole."""

import secrets
from collections.abc import Mapping
from pathlib import Path


def write_together(texts: Mapping[Path, str | bytes]) -> None:
    drafts = {path: path.with_name(f".{path.name}.{secrets.token_hex(4)}") for path in texts}
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path].write_bytes(text.encode() if isinstance(text, str) else text)
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()
