"""Read NRRD (including 3D Slicer segmentations) and MetaImage files with SimpleITK."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.scan import (
    LPS_TO_RAS,
    UNKNOWN,
    Request,
    Scan,
    long_axes_first,
    make_scan,
    millimetres_in,
)

IMAGE_IO = {"NRRD": "NrrdImageIO", "MetaImage": "MetaImageIO"}
HEADER_BYTES = 2**16  # enough to reach the geometry fields without reading all the voxels


def read_itk(path: Path, name: str, request: Request) -> Scan:
    """Read a volume in the file's axis order, as for NIfTI, or a 2D file as (row, column)."""
    reader: Any = SimpleITK.ImageFileReader()
    reader.SetImageIO(IMAGE_IO[name])
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        shape, channels = (*reader.GetSize(), 1, 1)[:3], reader.GetNumberOfComponents()
        order = [1, 0, 2] if reader.GetDimension() == 2 else long_axes_first(shape)
        metadata = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        names = _segment_names(metadata) if request.mask else {}
        is_colour = channels == 3 and reader.GetPixelID() == SimpleITK.sitkVectorUInt8
        if np.prod(reader.GetSize()[3:]) > 1 or not (channels == 1 or names or is_colour):
            raise InputError(
                "it is 4D: it holds several time points, echoes or directions. Save the one "
                "volume to use as a file of its own"
            )
        request.check_size(shape[order[0]], shape[order[1]], shape[order[2]] * channels)
        stored = SimpleITK.GetArrayFromImage(reader.Execute())
    except RuntimeError:  # ITK's message is a C++ trace, which would not help the user
        raise InputError(
            "it is damaged or cut short, or its data file is missing. Copy or export it again"
        ) from None
    values = stored.reshape(*shape[::-1], channels).transpose(*(2 - axis for axis in order), 3)
    values = values[:, :, 0] if 1 in shape else values
    chosen, rgb = request.choose(names), is_colour and not names
    if names:
        values = _merge_segments(values, chosen, metadata)
    affine, spacing = _read_geometry(reader, name, metadata, path)
    scan = make_scan(
        values if rgb else values[..., 0],
        {"format": name, "bit depth": str(8 * stored.itemsize)},
        rgb=rgb,
        affine=None if affine is None else affine[:, [*order, 3]],
        steps=spacing[order].tolist(),
    )
    return replace(scan, rows_first=reader.GetDimension() == 2, segments=tuple(chosen.values()))


def _read_geometry(
    reader: Any, name: str, metadata: Mapping[str, str], path: Path
) -> tuple[Array | None, Array]:
    """Return the affine and spacing that the file states, ignoring ITK's default values."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES).decode(errors="replace")
    units = re.search(r'^(?:space )?units: *"(.*?)"', header, re.MULTILINE)
    unit = np.nan_to_num(millimetres_in(units[1]), nan=1) if units else 1.0
    ndim, spacing, affine = min(reader.GetDimension(), 3), np.full(3, UNKNOWN), np.eye(4)
    if not re.search(r"^(space directions|spacings|Element(Spacing|Size))\b", header, re.MULTILINE):
        return None, spacing
    spacing[:ndim] = np.multiply(reader.GetSpacing()[:ndim], unit)
    if name == "NRRD" and "NRRD_space" not in metadata:
        return None, spacing
    directions = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))[:ndim, :ndim]
    affine[:ndim, :ndim] = directions * spacing[:ndim]
    affine[:ndim, 3] = np.multiply(reader.GetOrigin()[:ndim], unit)
    return LPS_TO_RAS @ affine, spacing


def _segment_names(metadata: Mapping[str, str]) -> dict[int, str]:
    """Return the names of the 3D Slicer segments, numbered from 1."""
    matches = (re.fullmatch(r"Segment(\d+)_Name", key) for key in metadata)
    return {int(match[1]) + 1: metadata[match[0]] for match in matches if match}


def _merge_segments(layers: Array, chosen: Mapping[int, str], metadata: Mapping[str, str]) -> Array:
    """Merge the chosen segments into one channel. Overlapping ones are in separate layers."""
    inside = np.zeros(layers.shape[:-1], bool)
    for index in (number - 1 for number in chosen):
        # Older files have one layer per segment and no `Layer` field.
        layer = layers[..., int(metadata.get(f"Segment{index}_Layer", index % layers.shape[-1]))]
        value = metadata.get(f"Segment{index}_LabelValue")
        inside |= layer > 0 if value is None else layer == int(value)
    return inside[..., None]
