"""Decode DICOM files and series into scans."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_color_lut, iter_pixels

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.dicom import jpeg_plugin
from noctule.scans.dicom.headers import (
    frame_count,
    frame_geometry,
    functional_group,
    is_mosaic,
    open_dataset,
    values_of,
)
from noctule.scans.dicom.stacking import SliceGeometry, resample_evenly, stack_planes
from noctule.scans.scan import IDENTIFYING_TAGS, Request, Scan, make_scan

jpeg_plugin.register()

KEPT_TAGS = (
    *("Modality", "Manufacturer", "ManufacturerModelName", "InstitutionName", "StationName"),
    *("MagneticFieldStrength", "ViewPosition", "SeriesDescription", "PatientAge", "PatientSex"),
    *IDENTIFYING_TAGS,
)
BELOW_WATER_HU = -50  # in HU; fat and air are lower, but values on other scales are not


def read_dicom(paths: Sequence[Path], request: Request, frames: Sequence[int] = ()) -> Scan:
    """Read one file, or the files of one series. Volumes are indexed (row, column, slice).

    `frames` selects frames of a single file. By default, all frames are read.
    """
    values: Array | None = None
    planes: list[SliceGeometry] = []
    for path in paths:
        dataset = open_dataset(path)
        require_pixels(dataset)
        request.check_size(dataset.Rows, dataset.Columns, frame_count(dataset) * len(paths))
        count, slices = _read_slices(dataset, path.name, frames)
        for pixels, plane in slices:
            if values is None:
                values = np.empty((count * len(paths), *pixels.shape), np.float32)
            if pixels.shape != values.shape[1:] or count * len(paths) != len(values):
                raise InputError(f"its slices differ in size: {path.name} is {pixels.shape}")
            values[len(planes)] = pixels
            planes.append(plane)
    if values is None or len(planes) != len(values):
        raise InputError("it holds fewer frames than its header says. Copy or export it again")
    stack = stack_planes(planes, needs_positions=len(paths) > 1)
    if (order := stack.order) != sorted(order):
        values = values[::-1] if order == sorted(order, reverse=True) else values[order]
    if stack.acquired is not None:
        request.check_size(dataset.Rows, dataset.Columns, round(stack.acquired[-1]) + 1)
        values = resample_evenly(values, stack.acquired)
    tags = {name: str(dataset.get(name) or "").strip() for name in KEPT_TAGS}
    tags["units"] = "Hounsfield" if _is_hounsfield(dataset, values) else ""
    scan = make_scan(
        values[0] if len(values) == 1 else np.moveaxis(values, 0, 2),
        {"format": "DICOM", "bit depth": str(dataset.get("BitsStored", 32)), **tags},
        rgb=values.ndim == 4,
        affine=stack.affine,
        steps=stack.steps,
    )
    return replace(scan, acquired=stack.acquired)


def require_pixels(dataset: Dataset) -> None:
    """Raise InputError unless the dataset has pixel data and the tags that give its size."""
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        kind = getattr(dataset.get("SOPClassUID"), "name", "of unknown kind")
        raise InputError(f"it is a DICOM object ({kind}) without pixels, or is cut short")
    if missing := [name for name in ("Rows", "Columns", "BitsAllocated") if name not in dataset]:
        raise InputError(f"its header lacks {' and '.join(missing)}. Export it again")


def _read_slices(
    dataset: Dataset, name: str, frames: Sequence[int]
) -> tuple[int, Iterator[tuple[Array, SliceGeometry]]]:
    """Return the number of slices in a file, and an iterator of their values and geometry."""
    if is_mosaic(dataset):
        tiles = _mosaic_tiles(dataset, name)
        return len(tiles), iter(tiles)
    count = frame_count(dataset)
    wanted = set(frames or range(count))
    return len(wanted), (
        (pixels, frame_geometry(dataset, index, name if count == 1 else f"frame {index + 1}"))
        for index, pixels in enumerate(_iter_frames(dataset))
        if index in wanted
    )


def _mosaic_tiles(dataset: Dataset, name: str) -> list[tuple[Array, SliceGeometry]]:
    with warnings.catch_warnings(action="ignore"):  # nibabel warns that this is experimental
        from nibabel.nicom.dicomwrappers import wrapper_from_data

    try:
        mosaic = wrapper_from_data(dataset)
        count, per_side, affine = mosaic.n_mosaic, mosaic.mosaic_size, mosaic.affine
    except Exception:
        raise InputError(
            "it is a Siemens mosaic (a volume's slices side by side), but its private header is "
            "missing. Convert the original file with dcm2niix"
        ) from None
    (picture,), plane = _iter_frames(dataset), frame_geometry(dataset, 0, name)
    if np.mod(picture.shape, per_side).any():
        raise InputError("it is a Siemens mosaic that was resized. Use the original file")
    tiles = picture.reshape(per_side, len(picture) // per_side, per_side, -1).swapaxes(1, 2)
    return [
        (tiles[divmod(n, per_side)], replace(plane, position=tuple(affine[:3] @ (0, 0, n, 1))))
        for n in range(count)
    ]


def _iter_frames(dataset: Dataset) -> Iterator[Array]:
    """Yield each frame, either as RGB or as rescaled values with NaN for padding."""
    interpretation = dataset.get("PhotometricInterpretation", "")
    if not dataset.file_meta.TransferSyntaxUID.is_little_endian:
        for colour in ("Red", "Green", "Blue"):  # pydicom would read these as little-endian
            if table := dataset.get(name := f"{colour}PaletteColorLookupTableData"):
                dataset[name].value = np.frombuffer(table, ">u2").astype("<u2").tobytes()
    for index, stored in enumerate(islice(iter_pixels(dataset), frame_count(dataset))):
        if interpretation == "PALETTE COLOR":
            yield apply_color_lut(stored, dataset)[..., :3]
            continue
        if stored.ndim == 3:
            yield stored
            continue
        values = _rescale(stored, dataset, index)
        if interpretation == "MONOCHROME1":
            # Invert over the full storable range, so that all slices get the same scale.
            span = 2**dataset.BitsStored
            limits = np.array([0, span - 1]) - span // 2 * dataset.PixelRepresentation
            values = _rescale(limits, dataset, index).sum() - values
        values[_padding(stored, dataset)] = np.nan
        yield values


def _padding(stored: Array, dataset: Dataset) -> Array:
    """Return an index of the pixels that the file declares as padding."""
    names = ("PixelPaddingValue", "PixelPaddingRangeLimit")
    declared = [value for name in names for value in values_of(dataset, name)]
    if not declared or stored.dtype.kind == "f":
        return np.zeros(0, int)
    # The tag is often written signed for unsigned pixels, or the reverse, or left as bytes.
    limits = [int.from_bytes(v, "little") if isinstance(v, bytes) else v for v in declared]
    low, high = np.sort(np.array(limits).astype(stored.dtype))[[0, -1]]
    if stored.min() < low and high < stored.max():  # within the tissue's range, so the tag is wrong
        return np.zeros(0, int)
    return np.asarray((low <= stored) & (stored <= high))


def _rescale(stored: Array, dataset: Dataset, frame: int) -> Array:
    transform = functional_group(dataset, frame, "PixelValueTransformationSequence")
    if transform.get("ModalityLUTSequence"):
        values = _apply_lut(stored, transform.ModalityLUTSequence[0], dataset)
    else:
        slope = transform.get("RescaleSlope") or 1
        intercept = transform.get("RescaleIntercept") or 0
        values = stored * np.float32(slope) + np.float32(intercept)
    # A VOI LUT defines a radiograph's grey scale. A window is only a display setting, so ignore it.
    if dataset.get("VOILUTSequence") and dataset.get("Modality") != "CT":
        values = _apply_lut(np.rint(values), dataset.VOILUTSequence[0], dataset)
    return np.asarray(values, np.float32)


def _apply_lut(values: Array, table: Dataset, dataset: Dataset) -> Array:
    """Apply a look-up table. pydicom's functions let the index overflow for 8-bit entries."""
    count, first, _ = table.LUTDescriptor
    entries, count = table.LUTData, count % 2**16 or 2**16
    if isinstance(entries, bytes):
        dtype = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        entries = np.frombuffer(entries, dtype if len(entries) >= 2 * count else "u1")
    indices = values.astype(np.int64) - first
    return np.asarray(np.take(np.atleast_1d(entries)[:count], indices, mode="clip"))


def _is_hounsfield(dataset: Dataset, values: Array) -> bool:
    """Return whether the values are HU. Screenshots and unscaled exports are also tagged CT."""
    if dataset.get("Modality") != "CT" or values.ndim == 4:
        return False
    transform = functional_group(dataset, 0, "PixelValueTransformationSequence")
    is_rescaled = (transform.get("RescaleIntercept") or 0) < BELOW_WATER_HU
    is_declared = transform.get("RescaleType") == "HU" and dataset.BitsAllocated > 8
    return bool(is_rescaled or is_declared or (values < BELOW_WATER_HU).any())
