"""Masks in DICOM: segmentations (SEG) and radiotherapy structure sets (RTSTRUCT)."""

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
from noctule.scans.dicom.headers import frame_count, group, open_dataset, placement
from noctule.scans.dicom.pixels import require_pixels
from noctule.scans.dicom.stacking import SLACK, Placement
from noctule.scans.scan import LPS_TO_RAS, Request, Scan

OFF_SLICE = 0.25  # of a step: a plane that lies further from every slice is on another grid
NOT_LESIONS = "EXTERNAL|SUPPORT|FIXATION|BOLUS|ISOCENTER|REGISTRATION|MARKER"  # by type
BODY = r"(body|external|skin|couch|table|patient)\b.*"  # by name, where the type is left out
ORGANS = "ORGAN|OAR|AVOIDANCE"
TAGS = {"format": "DICOM"}


def read_segments(path: Path, image: Scan, request: Request) -> Scan | None:
    """The union of a SEG's or structure set's segments; None for any other DICOM file.

    Neither has a grid of its own across its slices, so both borrow that of `image`.
    """
    dataset = open_dataset(path)
    if "StructureSetROISequence" in dataset:
        return _structure_set(dataset, image, request)
    return _segmentation(dataset, image, request) if "SegmentSequence" in dataset else None


def _segmentation(dataset: Dataset, image: Scan, request: Request) -> Scan:
    require_pixels(dataset)
    _require_same_space(dataset.get("FrameOfReferenceUID"), image)
    # Number 0 is a label map's background.
    described = [item for item in dataset.SegmentSequence if item.SegmentNumber]
    chosen = request.choose({i.SegmentNumber: str(i.get("SegmentLabel")) for i in described})
    planes = [placement(dataset, index, "") for index in range(frame_count(dataset))]
    slices, affine = _slices_of(planes, image)
    request.check_size(dataset.Rows, dataset.Columns, int(slices.max()) + 1)
    values = np.zeros((slices.max() + 1, dataset.Rows, dataset.Columns), np.float32)
    for index, (at, frame) in enumerate(zip(slices, iter_pixels(dataset), strict=True)):
        number = group(dataset, index, "SegmentIdentificationSequence").get(
            "ReferencedSegmentNumber"
        )
        if dataset.get("SegmentationType") == "LABELMAP":
            frame = np.isin(frame, list(chosen))
        elif number is not None and number not in chosen:
            continue
        elif dataset.get("SegmentationFractionalType") == "PROBABILITY":
            frame = frame > dataset.MaximumFractionalValue / 2
        np.maximum(values[at], frame, out=values[at])
    pixels = values[0] if len(values) == 1 else np.moveaxis(values, 0, 2)
    return Scan(pixels, affine, tags=TAGS, segments=tuple(chosen.values()))


def _slices_of(planes: list[Placement], image: Scan) -> tuple[Array, Array | None]:
    """Each frame's slice in a volume that has the left-out slices too, and that volume's affine."""
    first = planes[0]
    if image.affine is None or not all(p.position and p.orientation and p.spacing for p in planes):
        if image.pixels.ndim == 2 and len({plane.position for plane in planes}) == 1:
            return np.zeros(len(planes), int), None
        raise InputError(
            "it or its image has no positions, so its frames cannot be placed. Convert both files"
        )
    heights = np.array([plane.position for plane in planes]) @ first.normal
    lowest, heights = planes[int(heights.argmin())], heights - heights.min()
    borrowed = max((LPS_TO_RAS @ image.affine)[:3, :3].T, key=lambda v: _cosine(v, first.normal))
    borrowed = borrowed * np.sign(borrowed @ first.normal)
    # Writers copy a stale step, or take the distance between the frames that they kept.
    sizes = [size / (borrowed @ first.normal) for size in (first.step, first.thickness) if size]
    has_own_grid = first.step and image.acquired is None and all(abs(s - 1) > SLACK for s in sizes)
    vectors = [borrowed, first.normal * first.step] if first.step else [borrowed]
    for vector in vectors[::-1] if has_own_grid else vectors:
        slices = heights / (vector @ first.normal)
        if image.acquired is not None or abs(slices - slices.round()).max() < OFF_SLICE:
            return slices.round().astype(int), lowest.affine(vector)
    raise InputError(
        "its frames do not lie on its image's slices. Give the series that it was drawn on"
    )


def _cosine(vector: Array, direction: Array) -> float:
    return float(abs(vector @ direction) / np.linalg.norm(vector))


def _structure_set(dataset: Dataset, image: Scan, request: Request) -> Scan:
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
            _require_same_space(regions[number].get("ReferencedFrameOfReferenceUID"), image)
            points = (np.array(c.ContourData, float).reshape(-1, 3) for c in item.ContourSequence)
            contours = [each @ to_image[:, :3].T + to_image[:, 3] for each in points]
            for where, filled in _fill(contours, inside.shape, image.acquired is None):
                inside[where] |= filled
    pixels = inside.reshape(image.pixels.shape).astype(np.float32)
    return replace(image, pixels=pixels, colour=None, tags=TAGS, segments=tuple(chosen.values()))


def _likely_lesions(dataset: Dataset, names: dict[int, str]) -> dict[int, str]:
    """Without the body's outline and the like, and without organs if there is anything else."""
    items = dataset.get("RTROIObservationsSequence") or ()
    types = {int(i.ReferencedROINumber): str(i.get("RTROIInterpretedType")) for i in items}
    kept = {
        number: name
        for number, name in names.items()
        if not re.fullmatch(NOT_LESIONS, types.get(number, ""))
        and not re.fullmatch(BODY, name, re.IGNORECASE)
    }
    return {
        n: name for n, name in kept.items() if not re.fullmatch(ORGANS, types.get(n, ""))
    } or kept


def _fill(
    contours: list[Array], shape: tuple[int, ...], is_even: bool
) -> Iterator[tuple[tuple[int | slice, ...], Array]]:
    """One structure's contours, given in voxel indices, as an index and the marks of each slice."""
    thickness = np.max([np.ptp(contour, axis=0) for contour in contours], axis=0)
    axis = 2 - int(thickness[::-1].argmin())
    heights = np.array([contour[:, axis].mean() for contour in contours])
    is_between = is_even and thickness.any() and abs(heights - heights.round()).max() > OFF_SLICE
    if thickness[axis] > 2 * OFF_SLICE or is_between:
        raise InputError(
            "its contours do not lie on its image's slices. Give the series that they were drawn on"
        )
    planes = defaultdict(list)
    for height, contour in zip(heights.round(2), contours, strict=True):
        if ((contour.mean(axis=0) < -0.5) | (contour.mean(axis=0) >= np.add(shape, -0.5))).any():
            raise InputError("some contours lie outside its image. Check that they belong to it")
        planes[height].append(np.delete(contour, axis, axis=1))
    for height, outlines in planes.items():
        yield (*[slice(None)] * axis, round(height)), _fill_plane(outlines, np.delete(shape, axis))


def _fill_plane(outlines: list[Array], size: Array) -> Array:
    from skimage.draw import polygon

    filled, areas = np.zeros(size, bool), {}
    for outline in outlines:
        pixels = np.array(polygon(outline[:, 0], outline[:, 1], size) if len(outline) > 2 else [])
        if not pixels.size:  # a point, or an outline between the centres of pixels
            pixels = outline.mean(axis=0).round().astype(int)[:, None]
        areas[pixels.tobytes()] = pixels  # once, if it is repeated
    for pixels in sorted(areas.values(), key=np.size, reverse=True):
        filled[tuple(pixels)] = not filled[tuple(pixels)].all()  # one inside another is a hole
    return filled


def _require_same_space(space: str | None, image: Scan) -> None:
    if space and image.tags.get("FrameOfReferenceUID") not in (None, "", space):
        raise InputError(
            "it was drawn on another study: its FrameOfReferenceUID is not its image's. Give the "
            "series that it was drawn on"
        )
