"""Sorting a folder's DICOM files into scans, by their headers alone."""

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
    is_mosaic,
    open_dataset,
    placement,
    values_of,
)
from noctule.scans.dicom.stacking import SLACK, Placement
from noctule.scans.source import Source

FEWEST_LOOSE_SLICES = 3


@dataclass(frozen=True)
class Frame:
    """One picture in a file. A file that is a scan by itself `stands_alone`."""

    file: Path
    index: int
    stands_alone: bool
    series: str
    number: str
    description: str
    patient: str
    study: str
    part: str
    kind: str
    echo: Echo
    place: Placement


def read_frames(file: Path, *, meant_as_scan: bool) -> list[Frame] | str:
    """A file's frames, or the reason to pass it over."""
    header = open_dataset(file, stop_before_pixels=True)
    kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
    name = getattr(kind, "name", "Image" if meant_as_scan else "")
    if ("Rows" not in header and "Image" not in name) or "Segmentation" in name:
        return "DICOM objects that are not images"
    if "LOCALIZER" in values_of(header, "ImageType"):
        return "DICOM localisers"
    alone = frame_count(header) > 1 or is_mosaic(header) or not header.get("ImagePositionPatient")
    tags = ("SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "PatientID")
    series, number, description, patient = (str(header.get(tag) or "") for tag in tags)
    described = len(header.get("PerFrameFunctionalGroupsSequence") or ()) or 1
    return [
        Frame(
            *(file, index, alone, series, number, description, patient),
            str(header.get("StudyInstanceUID") or ""),
            complex_part(header, index),
            "".join(values_of(header, "ImageType")[2:3]).lower(),
            echo_of(header, index),
            placement(header, index, file.name),
        )
        for index in range(described)
    ]


def sort_frames(
    frames: Sequence[Frame], folder: Path, *, volumes: bool
) -> tuple[list[Source], list[Source]]:
    """The scans in a folder, and the phase images and their like that go with them.

    Without `volumes`, each file is a scan of its own.
    """
    files = _grouped((frame for frame in frames if frame.stands_alone), lambda frame: frame.file)
    series = _series([frame for frame in frames if not frame.stands_alone])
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
            source = Source(
                chosen[0].file,
                (),
                first.series and f"{first.series} {first.patient}",
                first.description,
            )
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


def _series(frames: Sequence[Frame]) -> list[list[Frame]]:
    series = _grouped(frames, lambda f: (f.series, f.number, f.description, f.patient))
    whole = [members for members in series if len(members) > 1]
    # Some anonymisers give each slice a series UID of its own.
    single = (members[0] for members in series if len(members) == 1)
    for loose in _grouped(single, lambda f: (f.number, f.description, f.patient, f.place.spacing)):
        if all(_is_stack(chosen) for _, chosen in _parts_and_echoes(loose)):
            identity = f"{loose[0].study}.{loose[0].number}"
            whole.append([replace(frame, series=identity) for frame in loose])
        else:
            whole += [[frame] for frame in loose]
    return whole


def _is_stack(frames: Sequence[Frame]) -> bool:
    """Whether the slices follow each other mostly at one step. Reading them finds any gap."""
    places = [frame.place for frame in frames]
    if len(places) < FEWEST_LOOSE_SLICES or not all(p.position and p.orientation for p in places):
        return False
    positions = np.array([place.position for place in places])
    moves = np.diff(positions[np.argsort(positions @ places[0].normal)], axis=0)
    usual = np.quantile(moves, 0.5, axis=0, method="nearest")
    alike = np.linalg.norm(moves - usual, axis=1) < SLACK * np.linalg.norm(usual)
    return bool(alike.mean() > 0.5)


def _parts_and_echoes(frames: Sequence[Frame]) -> Iterator[tuple[str, list[Frame]]]:
    """The frames of each scan in a series, with what tells it from the plain magnitude."""
    parts = _grouped(frames, attrgetter("part"))
    for part in parts:
        kinds = _where_repeated(part, "kind")
        for kind in kinds:
            echoes = _where_repeated(kind, "echo")
            for number, chosen in enumerate(echoes, 1):
                names = ((parts, part[0].part), (kinds, kind[0].kind), (echoes, f"echo{number}"))
                yield "-".join(name for rivals, name in names if name and len(rivals) > 1), chosen


def _where_repeated(frames: list[Frame], field: str) -> list[list[Frame]]:
    """Split by a field only if positions repeat: some sequences vary it along the slices."""
    places = {tuple(np.round(frame.place.position or (), 2)) for frame in frames}
    key = attrgetter(field)
    return _grouped(sorted(frames, key=key), key) if len(places) < len(frames) else [frames]


def _grouped(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())
