"""Features kept on disk, by the content of the images and everything that shaped them."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from noctule.foundation.errors import InputError
from noctule.foundation.writing import remove_abandoned

if TYPE_CHECKING:
    from noctule.foundation.checkpoint import State

FOLDER_VARIABLE = "NOCTULE_CACHE"
SIZE_VARIABLE = "NOCTULE_CACHE_GB"


def cache_folder() -> Path:
    """Where features are kept."""
    return Path(
        os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("noctule")
    ).absolute()


def size_limit() -> float:
    """The most bytes that the cache keeps."""
    text = os.environ.get(SIZE_VARIABLE) or "10"
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(
            f"{SIZE_VARIABLE} is {text!r}. Give gigabytes, such as 10, or 0 for no cache."
        )
    return float(text) * 1e9


@dataclass(frozen=True)
class FeatureCache:
    """One file for each scan. Several runs may share it; a damaged entry is a miss."""

    folder: Path

    def entry(self, key: str, content: bytes | memoryview = b"") -> Path:
        """The file for this content under this key."""
        digest = hashlib.sha256(key.encode())
        digest.update(content)
        return self.folder / "features" / f"{digest.hexdigest()}.features"

    def load(self, entry: Path) -> "State | None":
        """The features in an entry, or None."""
        from noctule.foundation.checkpoint import Checkpoint

        if (kept := Checkpoint.load(entry)) is None:
            return None
        with contextlib.suppress(OSError):
            entry.touch()  # the least recently used go first
        return kept.state

    def store(self, entry: Path, features: "State") -> None:
        """Keep features. A cache that cannot be written only costs time."""
        from noctule.foundation.checkpoint import Checkpoint

        with contextlib.suppress(OSError):
            Checkpoint(features).save(entry)

    def trim(self, most_bytes: float) -> tuple[int, int]:
        """Remove the least recently used entries beyond a size. Returns (entries, bytes) left."""
        remove_abandoned(self.folder / "features")
        entries = []
        for file in (self.folder / "features").glob("*.features"):
            with contextlib.suppress(OSError):  # another run may be trimming too
                status = file.stat()
                entries.append((status.st_mtime, status.st_size, file))
        entries.sort(reverse=True)
        total = sum(size for _, size, _ in entries)
        while total > most_bytes:
            _, size, file = entries.pop()
            total -= size
            with contextlib.suppress(OSError):
                file.unlink()
        return len(entries), total


@contextlib.contextmanager
def open_cache() -> Iterator[FeatureCache | None]:
    """The user's cache, trimmed to its limit afterwards; None if that limit is 0."""
    cache, limit = FeatureCache(cache_folder()), size_limit()
    try:
        yield cache if limit else None
    finally:
        if limit:
            cache.trim(limit)
