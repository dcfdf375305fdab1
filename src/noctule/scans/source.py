"""The location of a scan on disk."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Source:
    """The location of one scan: a file, or a DICOM series in a folder.

    Attributes:
        path: the file or folder, followed by `#name` if it also holds other scans.
        slices: the DICOM files of the scan. It is empty if `path` is the only file.
        frames: for a file with several echoes or complex parts, the frames of this scan.
        series: an identifier shared by the DICOM files of one series, even across folders.
    """

    path: Path
    slices: tuple[Path, ...] = ()
    series: str = ""
    description: str = ""
    frames: tuple[int, ...] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        """Return the files of the scan that are known without listing a folder."""
        return self.slices or (self.path,)


def split_name(path: Path) -> tuple[Path, str]:
    """Split `folder#3` into the folder and "3". A path that exists is not split."""
    positions = [at for at, letter in enumerate(str(path)) if letter == "#"]
    for at in reversed(positions) if positions and not path.exists() else ():
        if at and (base := Path(str(path)[:at])).exists():
            return base, str(path)[at + 1 :]
    return path, ""
