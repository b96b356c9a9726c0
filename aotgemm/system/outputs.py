"""Writes files, so that a failure leaves the earlier ones whole."""

import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path


def write_together(texts: Mapping[Path, str | bytes]) -> None:
    """Writes through a symbolic link, and straight into a pipe or a device."""
    drafts: dict[Path, Path] = {}
    try:
        for path, text in texts.items():
            content = text.encode() if isinstance(text, str) else text
            if path.exists() and not path.is_file():
                path.write_bytes(content)
                continue
            target = path.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            drafts[target] = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
            drafts[target].write_bytes(content)
            if target.exists():
                shutil.copymode(target, drafts[target])
        for target, draft in drafts.items():
            draft.replace(target)
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()
