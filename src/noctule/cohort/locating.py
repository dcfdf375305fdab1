"""Finding the files that a sheet names, also if it was written on another computer."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from noctule.scans.finding import is_hidden


def locate(written: Sequence[str], folder: Path) -> list[Path]:
    """Return the file for each path in a sheet, or the path itself if no single file matches.

    Letter case and Unicode form may differ. If none of the paths exists, they may also omit the
    extension or the leading folders, or be absolute paths from another computer. A path that is
    not found here is reported when its case is read.
    """
    texts = [text.replace("\\", "/").strip("\"'") for text in written]
    paths = [folder / os.path.expanduser(text) for text in texts]  # noqa: PTH111 - never raises
    missing = [index for index, path in enumerate(paths) if not os.path.lexists(path)]
    if not missing:
        return paths
    by_path, by_ending = _index(folder)
    for index in missing:
        parts = _parts(texts[index])
        matches = by_path[parts]
        if not matches and len(missing) == len(paths):
            absolute = re.match(r"/|[A-Za-z]:/", texts[index])
            shortened = (by_path[parts[start:]] for start in range(len(parts)))
            matches = next(filter(None, shortened), []) if absolute else by_ending[parts]
        if len(matches) == 1:
            paths[index] = matches[0]
    return paths


Index = defaultdict[tuple[str, ...], list[Path]]


def _index(folder: Path) -> tuple[Index, Index]:
    """Index everything under `folder` by its full relative path and by each end of that path."""
    by_path: Index = defaultdict(list)
    by_ending: Index = defaultdict(list)
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_hidden(name)]
        above = _parts(Path(parent).relative_to(folder).as_posix())
        for name in (*folders, *files):
            path, (key,) = Path(parent, name), _parts(name)
            by_path[*above, key].append(path)
            for ending in {key, re.sub(r"\.[a-z]+(\.gz)?$", "", key)}:
                for start in range(len(above) + 1):
                    by_ending[*above[start:], ending].append(path)
    return by_path, by_ending


def _parts(text: str) -> tuple[str, ...]:
    parts = unicodedata.normalize("NFC", text).casefold().split("/")
    return tuple(part for part in parts if part not in ("", "."))
