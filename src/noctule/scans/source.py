"""Where a scan lies."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Source:
    """A file, or a folder's DICOM series.

    Attributes:
        path: ends in `#` and a name where its folder or file holds other scans too.
        slices: the DICOM files, unless `path` is the only one.
        frames: of a file with several echoes or parts, the frames that make this scan.
        series: what DICOM files of one series share, also across folders.
    """

    path: Path
    slices: tuple[Path, ...] = ()
    series: str = ""
    description: str = ""
    frames: tuple[int, ...] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        """Its files, as far as they are known without looking into a folder."""
        return self.slices or (self.path,)


def split_name(path: Path) -> tuple[Path, str]:
    """`folder#3` as the folder and "3". A path that exists is taken whole."""
    places = [at for at, letter in enumerate(str(path)) if letter == "#"]
    for at in reversed(places) if places and not path.exists() else ():
        if at and (whole := Path(str(path)[:at])).exists():
            return whole, str(path)[at + 1 :]
    return path, ""
