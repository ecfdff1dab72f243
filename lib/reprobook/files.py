"""Atomic writes, and the folder that holds downloads and trial results."""

import os
import uuid
from pathlib import Path


def cache_folder() -> Path:
    """`$REPROBOOK_CACHE`, or `reprobook` in the user's cache folder."""
    if chosen := os.environ.get("REPROBOOK_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reprobook"


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step: a reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
