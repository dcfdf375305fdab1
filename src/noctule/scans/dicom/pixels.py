"""DICOM files and series to scans."""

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
    group,
    is_mosaic,
    open_dataset,
    placement,
    values_of,
)
from noctule.scans.dicom.stacking import Placement, resample_evenly, stack_planes
from noctule.scans.scan import IDENTIFYING_TAGS, Request, Scan, make_scan

jpeg_plugin.register()

KEPT_TAGS = (
    *("Modality", "Manufacturer", "ManufacturerModelName", "InstitutionName", "StationName"),
    *("MagneticFieldStrength", "ViewPosition", "SeriesDescription", *IDENTIFYING_TAGS),
)
BELOW_WATER = -50  # Hounsfield units that fat and air fall below, and that no other scale has


def read_dicom(paths: Sequence[Path], request: Request, frames: Sequence[int] = ()) -> Scan:
    """Read one file, or the files of one series. Volumes are (row, column, slice).

    `frames` are those to take of a single file, if not all.
    """
    values: Array | None = None
    planes: list[Placement] = []
    for path in paths:
        dataset = open_dataset(path)
        require_pixels(dataset)
        request.check_size(dataset.Rows, dataset.Columns, frame_count(dataset) * len(paths))
        count, slices = _slices(dataset, path.name, frames)
        for pixels, plane in slices:
            if values is None:
                values = np.empty((count * len(paths), *pixels.shape), np.float32)
            if pixels.shape != values.shape[1:] or count * len(paths) != len(values):
                raise InputError(f"its slices differ in size: {path.name} is {pixels.shape}")
            values[len(planes)] = pixels
            planes.append(plane)
    if values is None or len(planes) != len(values):
        raise InputError("it holds fewer frames than its header says. Copy or export it again")
    stack = stack_planes(planes, must_be_placed=len(paths) > 1)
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
    """Stop unless the file holds a picture."""
    if not any(name in dataset for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        kind = getattr(dataset.get("SOPClassUID"), "name", "of unknown kind")
        raise InputError(f"it is a DICOM object ({kind}) without pixels, or is cut short")
    if missing := [name for name in ("Rows", "Columns", "BitsAllocated") if name not in dataset]:
        raise InputError(f"its header lacks {' and '.join(missing)}. Export it again")


def _slices(
    dataset: Dataset, name: str, frames: Sequence[int]
) -> tuple[int, Iterator[tuple[Array, Placement]]]:
    """How many slices a file gives, and each one's values and place."""
    if is_mosaic(dataset):
        tiles = _mosaic_tiles(dataset, name)
        return len(tiles), iter(tiles)
    count = frame_count(dataset)
    wanted = set(frames or range(count))
    return len(wanted), (
        (pixels, placement(dataset, index, name if count == 1 else f"frame {index + 1}"))
        for index, pixels in enumerate(_frames(dataset))
        if index in wanted
    )


def _mosaic_tiles(dataset: Dataset, name: str) -> list[tuple[Array, Placement]]:
    with warnings.catch_warnings(action="ignore"):  # it calls itself experimental
        from nibabel.nicom.dicomwrappers import wrapper_from_data

    try:
        mosaic = wrapper_from_data(dataset)
        count, side, affine = mosaic.n_mosaic, mosaic.mosaic_size, mosaic.affine
    except Exception:
        raise InputError(
            "it is a Siemens mosaic, a volume's slices side by side, whose private header is "
            "missing. Convert the original file with dcm2niix"
        ) from None
    (picture,), plane = _frames(dataset), placement(dataset, 0, name)
    if np.mod(picture.shape, side).any():
        raise InputError("it is a Siemens mosaic that was resized. Use the original file")
    tiles = picture.reshape(side, len(picture) // side, side, -1).swapaxes(1, 2)
    return [
        (tiles[divmod(n, side)], replace(plane, position=tuple(affine[:3] @ (0, 0, n, 1))))
        for n in range(count)
    ]


def _frames(dataset: Dataset) -> Iterator[Array]:
    """Each frame in real units, with NaN for padding, or as red, green and blue."""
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
            # Mirrored within the range that could be stored, so that all slices agree.
            span = 2**dataset.BitsStored
            limits = np.array([0, span - 1]) - span // 2 * dataset.PixelRepresentation
            values = _rescale(limits, dataset, index).sum() - values
        values[_padding(stored, dataset)] = np.nan
        yield values


def _padding(stored: Array, dataset: Dataset) -> Array:
    """Marks the pixels that the file declares to lie outside the picture."""
    names = ("PixelPaddingValue", "PixelPaddingRangeLimit")
    declared = [value for name in names for value in values_of(dataset, name)]
    if not declared or stored.dtype.kind == "f":
        return np.zeros(0, int)
    # The tag is often written signed for unsigned pixels, or the reverse, or left as bytes.
    ends = [int.from_bytes(end, "little") if isinstance(end, bytes) else end for end in declared]
    low, high = np.sort(np.array(ends).astype(stored.dtype))[[0, -1]]
    if stored.min() < low and high < stored.max():  # amid the tissue's values, so declared wrongly
        return np.zeros(0, int)
    return np.asarray((low <= stored) & (stored <= high))


def _rescale(stored: Array, dataset: Dataset, frame: int) -> Array:
    source = group(dataset, frame, "PixelValueTransformationSequence")
    if source.get("ModalityLUTSequence"):
        values = _look_up(stored, source.ModalityLUTSequence[0], dataset)
    else:
        slope = source.get("RescaleSlope") or 1
        intercept = source.get("RescaleIntercept") or 0
        values = stored * np.float32(slope) + np.float32(intercept)
    # A table shapes a radiograph's grey scale. A window is only one viewer's setting.
    if dataset.get("VOILUTSequence") and dataset.get("Modality") != "CT":
        values = _look_up(np.rint(values), dataset.VOILUTSequence[0], dataset)
    return np.asarray(values, np.float32)


def _look_up(values: Array, table: Dataset, dataset: Dataset) -> Array:
    """pydicom's own functions let the index wrap around where the entries have 8 bits."""
    count, first, _ = table.LUTDescriptor
    entries, count = table.LUTData, count % 2**16 or 2**16
    if isinstance(entries, bytes):
        word = "<u2" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        entries = np.frombuffer(entries, word if len(entries) >= 2 * count else "u1")
    indices = values.astype(np.int64) - first
    return np.asarray(np.take(np.atleast_1d(entries)[:count], indices, mode="clip"))


def _is_hounsfield(dataset: Dataset, values: Array) -> bool:
    """Screen captures and exports without their rescaling keep the modality CT too."""
    if dataset.get("Modality") != "CT" or values.ndim == 4:
        return False
    source = group(dataset, 0, "PixelValueTransformationSequence")
    is_rescaled = (source.get("RescaleIntercept") or 0) < BELOW_WATER
    is_declared = source.get("RescaleType") == "HU" and dataset.BitsAllocated > 8
    return bool(is_rescaled or is_declared or (values < BELOW_WATER).any())
