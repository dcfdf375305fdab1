"""Finding the files that a sheet names, also when it was written on another computer."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from noctule.scans.finding import is_hidden


def locate(written: Sequence[str], folder: Path) -> list[Path]:
    """The file for each path as written. One that is not found stays as it is, to be reported.

    Letter case and Unicode form may differ. If no path at all leads to a file, the sheet may
    also leave out the extension or leading folders, or hold another computer's absolute paths.
    A file is only taken where it is the one match.
    """
    texts = [text.replace("\\", "/").strip("\"'") for text in written]
    paths = [folder / os.path.expanduser(text) for text in texts]  # noqa: PTH111 - never raises
    missing = [index for index, path in enumerate(paths) if not os.path.lexists(path)]
    if not missing:
        return paths
    whole, tails = _index(folder)
    for index in missing:
        parts = _parts(texts[index])
        matches = whole[parts]
        if not matches and len(missing) == len(paths):
            absolute = re.match(r"/|[A-Za-z]:/", texts[index])
            shortened = (whole[parts[start:]] for start in range(len(parts)))
            matches = next(filter(None, shortened), []) if absolute else tails[parts]
        if len(matches) == 1:
            paths[index] = matches[0]
    return paths


Index = defaultdict[tuple[str, ...], list[Path]]


def _index(folder: Path) -> tuple[Index, Index]:
    """Everything under `folder`, by its whole relative path and by each tail of that."""
    whole: Index = defaultdict(list)
    tails: Index = defaultdict(list)
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_hidden(name)]
        above = _parts(Path(parent).relative_to(folder).as_posix())
        for name in (*folders, *files):
            path, (key,) = Path(parent, name), _parts(name)
            whole[*above, key].append(path)
            for ending in {key, re.sub(r"\.[a-z]+(\.gz)?$", "", key)}:
                for start in range(len(above) + 1):
                    tails[*above[start:], ending].append(path)
    return whole, tails


def _parts(text: str) -> tuple[str, ...]:
    parts = unicodedata.normalize("NFC", text).casefold().split("/")
    return tuple(part for part in parts if part not in ("", "."))
