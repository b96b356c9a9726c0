"""Writes a command's output files, so that a failure leaves the earlier ones whole."""

import os
from collections.abc import Mapping
from pathlib import Path


def write_together(texts: Mapping[Path, str]) -> None:
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}") for path in texts}
    try:
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path].write_text(text)
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()
