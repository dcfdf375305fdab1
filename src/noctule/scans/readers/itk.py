"""NRRD, with Slicer's segmentations, and MetaImage."""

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

DECODERS = {"NRRD": "NrrdImageIO", "MetaImage": "MetaImageIO"}


def read_itk(path: Path, name: str, request: Request) -> Scan:
    """Read a volume in its file's own order, as NIfTI is read, and a 2D file as a picture."""
    reader: Any = SimpleITK.ImageFileReader()
    reader.SetImageIO(DECODERS[name])
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        shape, channels = (*reader.GetSize(), 1, 1)[:3], reader.GetNumberOfComponents()
        order = [1, 0, 2] if reader.GetDimension() == 2 else long_axes_first(shape)
        facts = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
        names = _segment_names(facts) if request.mask else {}
        is_colour = channels == 3 and reader.GetPixelID() == SimpleITK.sitkVectorUInt8
        if np.prod(reader.GetSize()[3:]) > 1 or not (channels == 1 or names or is_colour):
            raise InputError(
                "it is 4D: it holds several time points, echoes or directions. Save the one "
                "volume to use as a file of its own"
            )
        request.check_size(shape[order[0]], shape[order[1]], shape[order[2]] * channels)
        stored = SimpleITK.GetArrayFromImage(reader.Execute())
    except RuntimeError:  # its text is a C++ trace
        raise InputError(
            "it is damaged or cut short, or its data file is missing. Copy or export it again"
        ) from None
    values = stored.reshape(*shape[::-1], channels).transpose(*(2 - axis for axis in order), 3)
    values = values[:, :, 0] if 1 in shape else values
    chosen, rgb = request.choose(names), is_colour and not names
    if names:
        values = _segments(values, chosen, facts)
    affine, steps = _geometry(reader, name, facts, path)
    scan = make_scan(
        values if rgb else values[..., 0],
        {"format": name, "bit depth": str(8 * stored.itemsize)},
        rgb=rgb,
        affine=None if affine is None else affine[:, [*order, 3]],
        steps=steps[order].tolist(),
    )
    return replace(scan, rows_first=reader.GetDimension() == 2, segments=tuple(chosen.values()))


def _geometry(
    reader: Any, name: str, facts: Mapping[str, str], path: Path
) -> tuple[Array | None, Array]:
    """The affine and the three steps, as far as the file states them. ITK makes up the rest."""
    header = _header_text(path)
    units = re.search(r'^(?:space )?units: *"(.*?)"', header, re.MULTILINE)
    unit = np.nan_to_num(millimetres_in(units[1]), nan=1) if units else 1.0
    size, steps, affine = min(reader.GetDimension(), 3), np.full(3, UNKNOWN), np.eye(4)
    if not re.search(r"^(space directions|spacings|Element(Spacing|Size))\b", header, re.MULTILINE):
        return None, steps
    steps[:size] = np.multiply(reader.GetSpacing()[:size], unit)
    if name == "NRRD" and "NRRD_space" not in facts:
        return None, steps
    directions = np.reshape(reader.GetDirection(), (reader.GetDimension(), -1))[:size, :size]
    affine[:size, :size] = directions * steps[:size]
    affine[:size, 3] = np.multiply(reader.GetOrigin()[:size], unit)
    return LPS_TO_RAS @ affine, steps


def _header_text(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(2**16).decode(errors="replace")


def _segment_names(facts: Mapping[str, str]) -> dict[int, str]:
    """Slicer's segments, numbered from 1."""
    matches = (re.fullmatch(r"Segment(\d+)_Name", key) for key in facts)
    return {int(match[1]) + 1: facts[match[0]] for match in matches if match}


def _segments(layers: Array, chosen: Mapping[int, str], facts: Mapping[str, str]) -> Array:
    """The union of segments, in one channel. Overlapping ones lie in separate layers."""
    inside = np.zeros(layers.shape[:-1], bool)
    for index in (number - 1 for number in chosen):
        # Older files give each segment a layer of its own, and say so nowhere.
        layer = layers[..., int(facts.get(f"Segment{index}_Layer", index % layers.shape[-1]))]
        value = facts.get(f"Segment{index}_LabelValue")
        inside |= layer > 0 if value is None else layer == int(value)
    return inside[..., None]
