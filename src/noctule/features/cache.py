"""A disk cache of features, keyed by the images' content and everything that affects the result."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from noctule.foundation.errors import InputError
from noctule.foundation.files import remove_abandoned

if TYPE_CHECKING:
    from noctule.foundation.checkpoint import State

FOLDER_VARIABLE = "NOCTULE_CACHE"
SIZE_VARIABLE = "NOCTULE_CACHE_GB"


def cache_folder() -> Path:
    folder = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("noctule")
    return Path(folder).absolute()


def size_limit() -> float:
    """Return the maximum size of the cache in bytes."""
    text = os.environ.get(SIZE_VARIABLE) or "10"
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(
            f"{SIZE_VARIABLE} is {text!r}. Give gigabytes, such as 10, or 0 for no cache."
        )
    return float(text) * 1e9


@dataclass(frozen=True)
class FeatureCache:
    """A cache with one file per scan, which several runs may share. A damaged entry is a miss."""

    folder: Path

    def entry(self, key: str, content: bytes | memoryview = b"") -> Path:
        """Return the path of the entry for this key and content."""
        digest = hashlib.sha256(key.encode())
        digest.update(content)
        return self.folder / "features" / f"{digest.hexdigest()}.features"

    def load(self, entry: Path) -> State | None:
        """Return the features in an entry, or None if it is missing or damaged."""
        from noctule.foundation.checkpoint import Checkpoint

        if (checkpoint := Checkpoint.load(entry)) is None:
            return None
        with contextlib.suppress(OSError):
            entry.touch()  # so that `trim` sees it as recently used
        return checkpoint.state

    def store(self, entry: Path, features: State) -> None:
        """Save features. Write errors are ignored, because a missing entry only costs time."""
        from noctule.foundation.checkpoint import Checkpoint

        with contextlib.suppress(OSError):
            Checkpoint(features).save(entry)

    def trim(self, most_bytes: float) -> tuple[int, int]:
        """Remove the least recently used entries beyond a size. Return (entries, bytes) left."""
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
    """Yield the user's cache, or None if its size limit is 0, and trim it afterwards."""
    cache, limit = FeatureCache(cache_folder()), size_limit()
    try:
        yield cache if limit else None
    finally:
        if limit:
            cache.trim(limit)
