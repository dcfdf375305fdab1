"""DICOM files and series to scans."""

import gzip
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, iter_pixels

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError
from noctule.scans import jpeg_plugin
from noctule.scans.formats import is_gzipped
from noctule.scans.scan import Scan, check_size, make_scan
from noctule.scans.stacking import Placement, stack_planes

jpeg_plugin.register()

KEPT_TAGS = (
    *("PatientID", "Modality", "Manufacturer", "ManufacturerModelName", "InstitutionName"),
    *("StationName", "MagneticFieldStrength", "ViewPosition", "SeriesDescription"),
    "StudyInstanceUID",
)
IMPLIED_SYNTAX = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def open_dataset(path: Path, **options: Any) -> Dataset:
    """Parse a DICOM file, also one without a preamble. `options` go to `dcmread`."""
    with (gzip.open if is_gzipped(path) else open)(path, "rb") as stream:
        dataset = pydicom.dcmread(stream, force=True, **options)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        implicit, little = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = IMPLIED_SYNTAX[bool(implicit), bool(little)]
    return dataset


def read_dicom(paths: Sequence[Path]) -> Scan:
    """Read one file, or the files of one series. Volumes are (row, column, slice)."""
    values: Array | None = None
    planes: list[Placement] = []
    for path in paths:
        dataset = open_dataset(path)
        _require_pixels(dataset)
        frames = int(dataset.get("NumberOfFrames") or 1)
        check_size(dataset.Rows, dataset.Columns, frames * len(paths))
        for index, frame in enumerate(_frames(dataset, frames)):
            if values is None:
                values = np.empty((frames * len(paths), *frame.shape), np.float32)
            if frame.shape != values.shape[1:] or frames * len(paths) != len(values):
                raise InputError(f"its slices differ in size: {path.name} is {frame.shape}")
            values[len(planes)] = frame
            planes.append(
                _plane(dataset, index, path.name if frames == 1 else f"frame {index + 1}")
            )
    if values is None or len(planes) != len(values):
        raise InputError("it holds fewer frames than its header says. Copy or export it again")
    order, affine = stack_planes(planes, must_be_placed=len(paths) > 1)
    if order != sorted(order):
        values = values[::-1] if order == sorted(order, reverse=True) else values[order]
    tags = {name: str(dataset.get(name) or "").strip() for name in KEPT_TAGS}
    return make_scan(
        values[0] if len(values) == 1 else np.moveaxis(values, 0, 2),
        {"format": "DICOM", "bit depth": str(dataset.get("BitsStored", 32)), **tags},
        rgb=values.ndim == 4,
        affine=affine,
        spacing=planes[0].spacing if len(values) == 1 else None,
    )


def _require_pixels(dataset: Dataset) -> None:
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        kind = getattr(dataset.get("SOPClassUID"), "name", "of unknown kind")
        raise InputError(f"it is a DICOM object ({kind}) without pixels, or is cut short")
    if missing := [name for name in ("Rows", "Columns", "BitsAllocated") if name not in dataset]:
        raise InputError(f"its header lacks {' and '.join(missing)}. Export it again")


def _frames(dataset: Dataset, count: int) -> Iterator[Array]:
    """Each frame in real units, or as red, green and blue."""
    interpretation = dataset.get("PhotometricInterpretation", "")
    if not dataset.file_meta.TransferSyntaxUID.is_little_endian:
        for colour in ("Red", "Green", "Blue"):  # pydicom would read these as little-endian
            if table := dataset.get(name := f"{colour}PaletteColorLookupTableData"):
                dataset[name].value = np.frombuffer(table, ">u2").astype("<u2").tobytes()
    for index, stored in enumerate(islice(iter_pixels(dataset), count)):
        if interpretation == "PALETTE COLOR":
            yield apply_color_lut(stored, dataset)[..., :3]
        elif stored.ndim == 3:
            yield stored
        elif interpretation == "MONOCHROME1":
            # Mirrored within the range that could be stored, so that all slices agree.
            span = 2**dataset.BitsStored
            limits = np.array([0, span - 1]) - span // 2 * dataset.PixelRepresentation
            yield _rescale(limits, dataset, index).sum() - _rescale(stored, dataset, index)
        else:
            yield _rescale(stored, dataset, index)


def _rescale(stored: Array, dataset: Dataset, frame: int) -> Array:
    source = _group(dataset, frame, "PixelValueTransformationSequence")
    if source.get("ModalityLUTSequence"):
        values = apply_modality_lut(stored, source)
    else:
        slope = source.get("RescaleSlope") or 1
        intercept = source.get("RescaleIntercept") or 0
        values = stored * np.float32(slope) + np.float32(intercept)
    # A table shapes a radiograph's grey scale. A window is only one viewer's setting.
    if dataset.get("VOILUTSequence") and dataset.get("Modality") != "CT":
        values = apply_voi(np.rint(values).astype(np.int64), dataset)
    return np.asarray(values, np.float32)


def _plane(dataset: Dataset, frame: int, name: str) -> Placement:
    measures = _group(dataset, frame, "PixelMeasuresSequence")
    spacing = _numbers(measures, "PixelSpacing", 2) or _numbers(dataset, "ImagerPixelSpacing", 2)
    return Placement(
        name=name,
        position=_numbers(
            _group(dataset, frame, "PlanePositionSequence"), "ImagePositionPatient", 3
        ),
        orientation=_numbers(
            _group(dataset, frame, "PlaneOrientationSequence"), "ImageOrientationPatient", 6
        ),
        spacing=spacing if spacing and min(spacing) > 0 else None,
    )


def _group(dataset: Dataset, frame: int, sequence: str) -> Dataset:
    """Where a frame's attributes lie: in its own group, the shared one, or the file's top."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for group in [*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])]:
        if group.get(sequence):
            found: Dataset = group[sequence][0]
            return found
    return dataset


def _numbers(dataset: Dataset, keyword: str, count: int) -> tuple[float, ...] | None:
    if keyword not in dataset or count != dataset[keyword].VM:
        return None
    numbers = tuple(float(value or 0) for value in dataset[keyword].value)
    return numbers if np.isfinite(numbers).all() else None
