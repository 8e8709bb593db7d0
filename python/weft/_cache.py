"""Folders that the package makes for the program to read, beside the token cache."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

DAY_S = 24 * 3600


def open_cache(kind: str, life_days: int) -> Path:
    """Only its owner can read it. Entries that were not used for so long are removed."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "weft", kind).expanduser().absolute()
    cache.mkdir(0o700, parents=True, exist_ok=True)
    for entry in cache.iterdir():
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > life_days * DAY_S:
                shutil.rmtree(entry)
    return cache


@contextmanager
def draft_in(cache: Path) -> Iterator[Path]:
    with TemporaryDirectory(prefix="draft-", dir=cache) as folder:
        yield Path(folder)


def publish(draft: Path, entry: Path) -> None:
    """In one step. Another process may have made the same entry meanwhile."""
    try:
        draft.rename(entry)
    except OSError:
        os.utime(entry)
