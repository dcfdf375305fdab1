"""Summarise each scan in a few kilobytes, so that the audit reads it only once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import find_objects
from xxhash import xxh3_128

from noctule.cohort.case import Case
from noctule.cohort.copies.signatures import Miniature, shrink, to_grey_levels
from noctule.foundation.types import Array
from noctule.scans.marks import find_marks
from noctule.scans.masks.files import Mask
from noctule.scans.masks.lesions import number_lesions
from noctule.scans.orientation import doubt_about_sides, upright
from noctule.scans.readers.pictures import border_of
from noctule.scans.reading import UnreadableError, read_source
from noctule.scans.regions import read_region
from noctule.scans.scan import MAX_VOXELS, MAX_VOXELS_SEARCHED, Request, Scan

THUMBNAIL = 64  # pixels a side; the hashes in stored models depend on it
SLAB_MARGIN = 0.45  # share of the slices dropped at each end, which leaves the central tenth
BLANK_LEVEL = 255 / 32  # darker pixels count as background
BLANK_SHARE = 0.01  # an image with less foreground is blank, even if it has a few bright pixels
SURROUND = 2  # voxels around a lesion's box; a lesion is compared only with nearby tissue


@dataclass(frozen=True)
class MaskSummary:
    """A summary of a mask. `labels` and `sides` are copied from `Mask`.

    Attributes:
        spans, dark: each lesion's widest span in mm, and whether it is dark.
        classes: the numbers of the classes that occur.
    """

    digest: str
    spans: tuple[float, ...]
    dark: tuple[bool, ...]
    classes: tuple[int, ...]
    labels: tuple[str, ...] | None
    sides: str


@dataclass(frozen=True, eq=False)
class Profile:
    """The facts about a scan that the audit needs.

    Attributes:
        digest: a hash of the pixel values, which does not depend on how they are stored.
        thumbnail: the image, or a volume's central slab, as uint8 (64, 64) over the full range.
        miniature: the same image, prepared for finding copies.
        sides: why left and right are uncertain, if they are.
        border: the mean and spread of the outermost pixels, in the file's own values.
        marks: the number of burnt-in marks in each quarter of the image.
        blank: whether the image is almost empty.
        region: a hash of the case's region, if it has one.
        others: the profiles of the case's further images.
    """

    digest: str
    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    affine: tuple[float, ...]
    tags: Mapping[str, str]
    thumbnail: Array
    miniature: Miniature
    sides: str
    border: tuple[float, float]
    marks: tuple[int, ...]
    blank: bool
    mask: MaskSummary | None
    region: str = ""
    others: tuple[Profile, ...] = ()

    @property
    def images(self) -> tuple[Profile, ...]:
        """Return a profile for each of the case's images."""
        return self, *self.others


def profile_case(case: Case, heading: str = "region") -> Profile | UnreadableError:
    """Read a case's files. An error is returned, so that all errors can be listed together.

    `heading` is that of the regions' column.
    """
    max_voxels = MAX_VOXELS_SEARCHED if case.target.mask and not case.target.label else MAX_VOXELS
    first, *others = case.inputs.values()
    try:
        scan = read_source(first, Request(max_voxels)).with_pixel_size(case.pixel_mm)
        mask = case.target.read_mask(scan) if case.target.mask else None
        further = tuple(_profile(read_source(source), None) for source in others)
    except UnreadableError as error:
        return error
    try:
        region = _digest(read_region(case.region, scan)) if case.region else ""
    except UnreadableError as error:
        return UnreadableError(error.path, f"{error.reason} ({case.place(heading)})")
    return replace(_profile(scan, mask), region=region, others=further)


def _digest(inside: Array) -> str:
    return xxh3_128(np.packbits(inside).data).hexdigest()


def _profile(scan: Scan, mask: Mask | None) -> Profile:
    values = upright(scan).apply(scan.pixels)
    digest = xxh3_128(repr(values.shape).encode())
    for plane in values:
        digest.update(np.ascontiguousarray(plane).data)
    margin = int(SLAB_MARGIN * len(values))
    central = values[margin : len(values) - margin]
    picture = central[0] if len(central) == 1 else central.mean(axis=0)
    small = shrink(picture, THUMBNAIL)
    levels = to_grey_levels(small)
    edge = border_of(small)
    level = float(edge.sum()) / edge.size
    return Profile(
        digest.hexdigest(),
        scan.pixels.shape,
        scan.spacing,
        () if scan.affine is None else tuple(scan.affine.ravel().tolist()),
        {**scan.tags, "colour": "grey" if scan.colour is None else "colour"},
        (levels + 0.5).astype(np.uint8),
        Miniature.of(picture),
        doubt_about_sides(scan),
        border=(level, float(abs(edge - level).sum()) / edge.size),
        marks=tuple(np.bincount((find_marks(picture) >= 0.5) @ [2, 1], minlength=4).tolist()),
        blank=bool((levels > BLANK_LEVEL).mean() < BLANK_SHARE),
        mask=None if mask is None else _summarise_mask(mask, scan),
    )


def _summarise_mask(mask: Mask, scan: Scan) -> MaskSummary:
    pixels, spacing = scan.pixels, scan.spacing
    marked = mask.inside
    numbers, spans, dark = number_lesions(marked)[0], [], []
    for number, box in enumerate(find_objects(numbers), 1):
        extent = np.multiply([side.stop - side.start for side in box], spacing or 1)
        spans.append(float(np.max(extent)))
        around = tuple(slice(max(0, side.start - SURROUND), side.stop + SURROUND) for side in box)
        values, near = pixels[around], numbers[around]
        inside, outside = values[near == number], values[near == 0]
        dark.append(bool(outside.size and inside.mean() < outside.mean()))
    classes = mask.classes[marked]
    return MaskSummary(
        _digest(marked) + xxh3_128(classes.data).hexdigest(),
        tuple(spans),
        tuple(dark),
        tuple(np.flatnonzero(np.bincount(classes)).tolist()),
        mask.labels,
        mask.sides,
    )
