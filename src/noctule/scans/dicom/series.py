"""Group the DICOM files of a folder into scans, using only their headers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

import numpy as np

from noctule.scans.dicom.headers import (
    Echo,
    complex_part,
    echo_of,
    frame_count,
    frame_geometry,
    is_mosaic,
    open_dataset,
    values_of,
)
from noctule.scans.dicom.stacking import STEP_TOLERANCE, SliceGeometry
from noctule.scans.scan import Source

MIN_STACK_SLICES = 3  # two files with different series UIDs may be neighbours by chance
POSITION_DECIMALS = 2  # positions are rounded, so that tiny differences do not hide a repeat


@dataclass(frozen=True)
class Frame:
    """One frame of a DICOM file. `stands_alone` is True if the file is a complete scan."""

    file: Path
    index: int
    stands_alone: bool
    series: str
    number: str
    description: str
    patient: str
    study: str
    part: str
    image_type: str
    echo: Echo
    geometry: SliceGeometry


def read_frames(file: Path, *, meant_as_scan: bool) -> list[Frame] | str:
    """Return the frames of a file, or the reason to skip the file."""
    header = open_dataset(file, stop_before_pixels=True)
    sop_class = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    name = getattr(sop_class, "name", "Image" if meant_as_scan else "")
    if ("Rows" not in header and "Image" not in name) or "Segmentation" in name:
        return "DICOM objects that are not images"
    if "LOCALIZER" in values_of(header, "ImageType"):
        return "DICOM localisers"
    alone = frame_count(header) > 1 or is_mosaic(header) or not header.get("ImagePositionPatient")
    tags = ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "PatientID")
    series, number, description, patient = (str(header.get(tag) or "") for tag in tags)
    count = len(header.get("PerFrameFunctionalGroupsSequence") or ()) or 1
    return [
        Frame(
            *(file, index, alone, series, number, description, patient),
            str(header.get("StudyInstanceUID") or ""),
            complex_part(header, index),
            "".join(values_of(header, "ImageType")[2:3]).lower(),
            echo_of(header, index),
            frame_geometry(header, index, file.name),
        )
        for index in range(count)
    ]


def sort_frames(
    frames: Sequence[Frame], folder: Path, *, volumes: bool
) -> tuple[list[Source], list[Source]]:
    """Group frames into scans. Return the main scans, and their phase, real or imaginary images.

    If `volumes` is False, each file is its own scan.
    """
    files = _group_by((frame for frame in frames if frame.stands_alone), lambda frame: frame.file)
    series = _group_series([frame for frame in frames if not frame.stands_alone])
    numbers = Counter(each[0].number for each in series)
    has_magnitude = any(not frame.part for frame in frames)
    scans: list[Source] = []
    aside: list[Source] = []
    for index, members in enumerate([*series, *files], 1):
        first = members[0]
        name = first.number if first.number and numbers[first.number] == 1 else first.series
        for suffix, chosen in _parts_and_echoes(members):
            is_aside = bool(chosen[0].part) and (
                any(not frame.part for frame in members)
                or (has_magnitude and chosen[0].part == "phase")
            )
            series_id = first.series and f"{first.series} {first.patient}"
            source = Source(chosen[0].file, series=series_id, description=first.description)
            if first.stands_alone and len(chosen) < len(members):
                path = Path(f"{first.file}#{suffix}") if suffix else first.file
                indices = tuple(frame.index for frame in chosen)
                found = [replace(source, path=path, slices=(first.file,), frames=indices)]
            elif first.stands_alone:
                found = [replace(source, series="")]
            elif volumes and len(chosen) > 1:
                label = "-".join(filter(None, (name or f"series{index}", suffix)))
                slices = tuple(frame.file for frame in chosen)
                found = [replace(source, path=Path(f"{folder}#{label}"), slices=slices)]
            else:
                found = [replace(source, path=frame.file) for frame in chosen]
            (aside if is_aside else scans).extend(found)
    return scans, aside


def _group_series(frames: Sequence[Frame]) -> list[list[Frame]]:
    series = _group_by(frames, attrgetter("series", "number", "description", "patient"))
    result = [members for members in series if len(members) > 1]
    # Some anonymisers give each slice a series UID of its own.
    singles = (members[0] for members in series if len(members) == 1)
    key = attrgetter("number", "description", "patient", "geometry.spacing")
    for group in _group_by(singles, key):
        if all(_is_stack(chosen) for _, chosen in _parts_and_echoes(group)):
            identity = f"{group[0].study}.{group[0].number}"
            result.append([replace(frame, series=identity) for frame in group])
        else:
            result += [[frame] for frame in group]
    return result


def _is_stack(frames: Sequence[Frame]) -> bool:
    """Return whether most slices are evenly spaced. Gaps are found later, during reading."""
    planes = [frame.geometry for frame in frames]
    if len(planes) < MIN_STACK_SLICES or not all(p.position and p.orientation for p in planes):
        return False
    positions = np.array([plane.position for plane in planes])
    steps = np.diff(positions[np.argsort(positions @ planes[0].normal)], axis=0)
    median = np.quantile(steps, 0.5, axis=0, method="nearest")
    regular = np.linalg.norm(steps - median, axis=1) < STEP_TOLERANCE * np.linalg.norm(median)
    return bool(regular.mean() > 0.5)


def _parts_and_echoes(frames: Sequence[Frame]) -> Iterator[tuple[str, list[Frame]]]:
    """Yield a name suffix, such as `phase-echo2`, and the frames of each scan in a series."""
    parts = _group_by(frames, attrgetter("part"))
    for part in parts:
        kinds = _split_if_repeated(part, "image_type")
        for kind in kinds:
            echoes = _split_if_repeated(kind, "echo")
            for number, chosen in enumerate(echoes, 1):
                names = (part[0].part, kind[0].image_type, f"echo{number}")
                levels = zip(names, (parts, kinds, echoes), strict=True)
                yield "-".join(name for name, groups in levels if name and len(groups) > 1), chosen


def _split_if_repeated(frames: list[Frame], field: str) -> list[list[Frame]]:
    """Split by `field` only if positions repeat, as some sequences vary it between slices."""
    positions = {tuple(np.round(f.geometry.position or (), POSITION_DECIMALS)) for f in frames}
    key = attrgetter(field)
    return _group_by(sorted(frames, key=key), key) if len(positions) < len(frames) else [frames]


def _group_by(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())
