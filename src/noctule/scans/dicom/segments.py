"""Read masks from DICOM segmentations (SEG) and radiotherapy structure sets (RTSTRUCT)."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import iter_pixels

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.dicom.headers import frame_count, frame_geometry, functional_group, open_dataset
from noctule.scans.dicom.pixels import require_pixels
from noctule.scans.dicom.stacking import STEP_TOLERANCE, SliceGeometry
from noctule.scans.scan import LPS_TO_RAS, Request, Scan

MAX_OFFSET = 0.25  # of the slice spacing; a plane further from every slice is on another grid
NON_LESION_TYPES = "EXTERNAL|SUPPORT|FIXATION|BOLUS|ISOCENTER|REGISTRATION|MARKER"
BODY_NAMES = r"(body|external|skin|couch|table|patient)\b.*"  # in case the type is missing
ORGAN_TYPES = "ORGAN|OAR|AVOIDANCE"
TAGS = {"format": "DICOM"}


def read_segments(path: Path, image: Scan, request: Request) -> Scan | None:
    """Read the union of the segments in a SEG or RTSTRUCT. Return None for other DICOM files.

    Neither format defines a complete slice grid, so the slice grid of `image` is used.
    """
    dataset = open_dataset(path)
    if "StructureSetROISequence" in dataset:
        return _read_rtstruct(dataset, image, request)
    return _read_seg(dataset, image, request) if "SegmentSequence" in dataset else None


def _read_seg(dataset: Dataset, image: Scan, request: Request) -> Scan:
    require_pixels(dataset)
    _require_same_reference(dataset.get("FrameOfReferenceUID"), image)
    # Number 0 is a label map's background.
    segments = [item for item in dataset.SegmentSequence if item.SegmentNumber]
    chosen = request.choose({i.SegmentNumber: str(i.get("SegmentLabel")) for i in segments})
    planes = [frame_geometry(dataset, index, "") for index in range(frame_count(dataset))]
    slices, affine = _slice_indices(planes, image)
    request.check_size(dataset.Rows, dataset.Columns, int(slices.max()) + 1)
    values = np.zeros((slices.max() + 1, dataset.Rows, dataset.Columns), np.float32)
    for index, (slice_index, frame) in enumerate(zip(slices, iter_pixels(dataset), strict=True)):
        identification = functional_group(dataset, index, "SegmentIdentificationSequence")
        number = identification.get("ReferencedSegmentNumber")
        if dataset.get("SegmentationType") == "LABELMAP":
            frame = np.isin(frame, list(chosen))
        elif number is not None and number not in chosen:
            continue
        elif dataset.get("SegmentationFractionalType") == "PROBABILITY":
            frame = frame > dataset.MaximumFractionalValue / 2
        np.maximum(values[slice_index], frame, out=values[slice_index])
    pixels = values[0] if len(values) == 1 else np.moveaxis(values, 0, 2)
    return Scan(pixels, affine, tags=TAGS, segments=tuple(chosen.values()))


def _slice_indices(planes: list[SliceGeometry], image: Scan) -> tuple[Array, Array | None]:
    """Return each frame's slice index, counting omitted slices too, and the volume's affine."""
    first = planes[0]
    if image.affine is None or not all(p.position and p.orientation and p.spacing for p in planes):
        if image.pixels.ndim == 2 and len({plane.position for plane in planes}) == 1:
            return np.zeros(len(planes), int), None
        raise InputError(
            "it or its image has no positions, so its frames cannot be placed. Convert both files"
        )
    offsets = np.array([plane.position for plane in planes]) @ first.normal
    lowest, offsets = planes[int(offsets.argmin())], offsets - offsets.min()
    image_axes = (LPS_TO_RAS @ image.affine)[:3, :3].T
    image_step = max(image_axes, key=lambda v: abs(v @ first.normal) / np.linalg.norm(v))
    image_step = image_step * np.sign(image_step @ first.normal)
    # The stated spacing may be outdated, or be the distance between the frames that were kept.
    ratios = [size / (image_step @ first.normal) for size in (first.step, first.thickness) if size]
    differs = all(abs(ratio - 1) > STEP_TOLERANCE for ratio in ratios)
    has_own_grid = first.step and image.acquired is None and differs
    vectors = [image_step, first.normal * first.step] if first.step else [image_step]
    for vector in vectors[::-1] if has_own_grid else vectors:
        slices = offsets / (vector @ first.normal)
        if image.acquired is not None or abs(slices - slices.round()).max() < MAX_OFFSET:
            return slices.round().astype(int), lowest.affine(vector)
    raise InputError(
        "its frames do not lie on its image's slices. Give the series that it was drawn on"
    )


def _read_rtstruct(dataset: Dataset, image: Scan, request: Request) -> Scan:
    if image.affine is None:
        raise InputError("its image has no positions, so the contours cannot be placed on it")
    regions = {int(item.ROINumber): item for item in dataset.StructureSetROISequence}
    chosen = request.choose({number: str(item.get("ROIName")) for number, item in regions.items()})
    if not request.segment:
        chosen = _likely_lesions(dataset, chosen)
    inside = np.zeros((*image.pixels.shape, 1)[:3], bool)
    to_image = np.linalg.solve(image.affine, LPS_TO_RAS)[:3]
    for item in dataset.get("ROIContourSequence") or ():
        if (number := int(item.ReferencedROINumber)) in chosen and item.get("ContourSequence"):
            _require_same_reference(regions[number].get("ReferencedFrameOfReferenceUID"), image)
            points = (np.array(c.ContourData, float).reshape(-1, 3) for c in item.ContourSequence)
            contours = [each @ to_image[:, :3].T + to_image[:, 3] for each in points]
            for where, filled in _rasterise(contours, inside.shape, image.acquired is None):
                inside[where] |= filled
    pixels = inside.reshape(image.pixels.shape).astype(np.float32)
    return replace(image, pixels=pixels, colour=None, tags=TAGS, segments=tuple(chosen.values()))


def _likely_lesions(dataset: Dataset, names: dict[int, str]) -> dict[int, str]:
    """Drop the body outline and similar structures, and organs too if anything else remains."""
    items = dataset.get("RTROIObservationsSequence") or ()
    types = {int(i.ReferencedROINumber): str(i.get("RTROIInterpretedType")) for i in items}
    kept = {
        number: name
        for number, name in names.items()
        if not re.fullmatch(NON_LESION_TYPES, types.get(number, ""))
        and not re.fullmatch(BODY_NAMES, name, re.IGNORECASE)
    }
    lesions = {n: kept[n] for n in kept if not re.fullmatch(ORGAN_TYPES, types.get(n, ""))}
    return lesions or kept


def _rasterise(
    contours: list[Array], shape: tuple[int, ...], is_even: bool
) -> Iterator[tuple[tuple[int | slice, ...], Array]]:
    """Yield the array index and filled mask of each slice, for contours in voxel indices."""
    extent = np.max([np.ptp(contour, axis=0) for contour in contours], axis=0)
    axis = 2 - int(extent[::-1].argmin())
    offsets = np.array([contour[:, axis].mean() for contour in contours])
    is_between = is_even and extent.any() and abs(offsets - offsets.round()).max() > MAX_OFFSET
    if extent[axis] > 2 * MAX_OFFSET or is_between:
        raise InputError(
            "its contours do not lie on its image's slices. Give the series that they were drawn on"
        )
    planes = defaultdict(list)
    for offset, contour in zip(offsets.round(2), contours, strict=True):
        if ((contour.mean(axis=0) < -0.5) | (contour.mean(axis=0) >= np.add(shape, -0.5))).any():
            raise InputError("some contours lie outside its image. Check that they belong to it")
        planes[offset].append(np.delete(contour, axis, axis=1))
    for offset, outlines in planes.items():
        index = (*[slice(None)] * axis, round(offset))
        yield index, _rasterise_plane(outlines, np.delete(shape, axis))


def _rasterise_plane(outlines: list[Array], size: Array) -> Array:
    from skimage.draw import polygon

    filled, areas = np.zeros(size, bool), {}
    for outline in outlines:
        pixels = np.array(polygon(outline[:, 0], outline[:, 1], size) if len(outline) > 2 else [])
        if not pixels.size:  # a point, or an outline between the centres of pixels
            pixels = outline.mean(axis=0).round().astype(int)[:, None]
        areas[pixels.tobytes()] = pixels  # a repeated contour must count only once
    for pixels in sorted(areas.values(), key=np.size, reverse=True):
        filled[tuple(pixels)] = not filled[tuple(pixels)].all()  # a nested contour is a hole
    return filled


def _require_same_reference(uid: str | None, image: Scan) -> None:
    if uid and image.tags.get("FrameOfReferenceUID") not in (None, "", uid):
        raise InputError(
            "it was drawn on another study: its FrameOfReferenceUID differs from its image's. "
            "Give the series that it was drawn on"
        )
