"""Read TIFF files, including the voxel sizes in ImageJ and OME metadata."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.readers.pictures import palette_labels, picture_to_scan
from noctule.scans.scan import UNKNOWN, Request, Scan, millimetres_in

PAGE_AXES = "YXS"  # rows, columns and samples


def read_tiff(path: Path, request: Request) -> Scan:
    """Read a TIFF file. All its pages form one volume, even if they are in several series."""
    with tifffile.TiffFile(path) as tiff:
        parts = [each for each in tiff.series if not each.keyframe.is_reduced] or tiff.series
        page, pages = parts[0].keyframe, sum(_count_pages(each, parts[0]) for each in parts)
        request.check_size(page.imagelength, page.imagewidth, pages)
        if end := max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))):
            tiff.filehandle.seek(end - 1)
            if not tiff.filehandle.read(1):
                raise InputError("it is cut short. Copy or export it again")
        values = np.concatenate([_decode(each) for each in parts])
        values = values[0] if len(values) == 1 else np.moveaxis(values, 0, 2)
        values = _as_channels(values, page, request)
        orientation = page.tags.valueof("Orientation", 1)
        return picture_to_scan(values, orientation, "TIFF", request, _spacing(tiff))


def _count_pages(series: Any, first: Any) -> int:
    stacks = [
        size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in PAGE_AXES
    ]
    if len(stacks) > 1 or "C" in series.axes:
        raise InputError(f"its axes are {dict(series.sizes)}. Save one channel and one time point")
    if series.keyframe.shape != first.keyframe.shape:
        raise InputError(
            f"its pages differ in size: {first.keyframe.shape} and {series.keyframe.shape}. Save "
            "the ones to use as a file of their own"
        )
    return math.prod(stacks)


def _decode(series: Any) -> Array:
    """Return the values of a series with shape (pages, rows, columns, samples)."""
    values, page = series.asarray(), series.keyframe
    if "S" in series.axes:
        values = np.moveaxis(values, series.axes.find("S"), -1)
    return np.asarray(values.reshape(-1, page.imagelength, page.imagewidth, page.samplesperpixel))


def _as_channels(values: Array, page: Any, request: Request) -> Array:
    """Convert samples to grey or RGB, followed by alpha if that has yet to be applied."""
    extras = list(page.extrasamples)
    count = values.shape[-1] - len(extras)
    if count == 1 and extras == [EXTRASAMPLE.UNSPECIFIED] * 2:
        return values  # RGB that the writer did not declare as such
    # Associated alpha has been applied already, and an unspecified sample is not alpha.
    alpha_indices = [count + n for n, kind in enumerate(extras) if kind == EXTRASAMPLE.UNASSALPHA]
    values, alpha = values[..., :count], values[..., alpha_indices]
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        colours = page.colormap.T[values[..., 0]]
        values = palette_labels(values[..., 0], colours, request) if request.mask else colours
    elif page.photometric == PHOTOMETRIC.MINISWHITE and not request.mask:
        values = (2**page.bitspersample - 1 if values.dtype.kind != "f" else 1) - values
    elif page.photometric == PHOTOMETRIC.SEPARATED:
        values = ~values[..., :3] * (1 - values[..., 3:4] / np.iinfo(values.dtype).max)
    return np.concatenate([values, alpha[..., :1]], axis=-1) if alpha.size else values


def _spacing(tiff: Any) -> list[float]:
    """Return the row, column and page spacing in mm. A plain print resolution is ignored."""
    if tiff.is_ome:
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        sizes = (images[0] if isinstance(images, list) else images)["Pixels"]
        return [
            float(sizes.get(f"PhysicalSize{axis}", UNKNOWN))
            * millimetres_in(sizes.get(f"PhysicalSize{axis}Unit", "um"))
            for axis in "YXZ"
        ]
    imagej = tiff.imagej_metadata or {}
    x_res, y_res = tiff.series[0].keyframe.resolution
    # ImageJ omits a spacing of 1, and time frames have no spacing.
    step = UNKNOWN if "frames" in imagej else imagej.get("spacing", 1 if "slices" in imagej else 0)
    sizes = {"yunit": y_res and 1 / y_res, "unit": x_res and 1 / x_res, "zunit": step}
    unit = imagej.get("unit")
    return [size * millimetres_in(str(imagej.get(key, unit))) for key, size in sizes.items()]
